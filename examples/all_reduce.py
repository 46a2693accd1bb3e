"""Four processes add up their arrays. This needs only Weft and NumPy:  python all_reduce.py"""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

import weft

RANKS = 4


def run_rank(unique_id: bytes, rank: int) -> str:
    with weft.Communicator(unique_id, rank, RANKS, timeout=60) as comm:
        data = np.arange(4.0) + rank
        comm.all_reduce(data)
    return f"rank {rank} has {data}"


if __name__ == "__main__":
    unique_id = weft.unique_id()
    with ProcessPoolExecutor(RANKS) as pool:
        for line in pool.map(run_rank, [unique_id] * RANKS, range(RANKS)):
            print(line)
