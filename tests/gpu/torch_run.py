"""Two ranks that check collectives and train, started as a user would start them:

  weft run [--library] -- torchrun --nproc-per-node 2 torch_run.py

Each rank acts as a host of its own, so that the data takes the network and one GPU is enough.
"""

import os

from torch_check import collectives, train


def main() -> None:
    rank = int(os.environ["RANK"])
    os.environ["NCCL_HOSTID"] = f"host{rank}"
    import torch
    import torch.distributed as dist

    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("nccl")
    collectives(rank)
    first, last = float(train(rank, steps=1)), float(train(rank))
    assert last < first, f"the loss went from {first} to {last}"
    dist.destroy_process_group()
    print(f"rank {rank}: the loss fell from {first} to {last}")


if __name__ == "__main__":
    main()
