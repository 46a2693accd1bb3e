"""A rank of frameworks.py: JAX's collectives and a sharded training step, a process to a device."""

from __future__ import annotations

import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from parts import from_rank_0, run_parts, start_rank
from ranks import RANKS

AXIS = "ranks"
WIDTH, HIDDEN, BATCH, STEPS = 512, 2048, 256, 3
# The elements that each rank has, and their type. Sums of two are exact in both types.
CASES = [(6, jnp.bfloat16), (1_000_002, jnp.float32)]


def shard_rows(mesh: Mesh, array: Any) -> Any:
    sharding = NamedSharding(mesh, PartitionSpec(AXIS))
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def own_shard(array: Any) -> Any:
    return np.asarray(array.addressable_data(0))


def check(
    mesh: Mesh, collective: Callable[[Any], Any], expect: Callable[[Any, int], Any]
) -> Iterator[Any]:
    """`expect` gets a row of input for each rank, and the rank whose output it is to return."""
    rows = PartitionSpec(AXIS)
    run = jax.jit(jax.shard_map(collective, mesh=mesh, in_specs=rows, out_specs=rows))
    for count, dtype in CASES:
        inputs = np.stack([np.arange(count) % 61 + 10 * rank for rank in range(RANKS)])
        result = own_shard(run(shard_rows(mesh, inputs.astype(dtype).ravel())))
        np.testing.assert_array_equal(result.astype(float), expect(inputs, jax.process_index()))
        yield result


def psum(mesh: Mesh) -> Iterator[Any]:
    return check(mesh, lambda x: lax.psum(x, AXIS), lambda inputs, rank: inputs.sum(0))


def psum_scatter(mesh: Mesh) -> Iterator[Any]:
    return check(
        mesh,
        lambda x: lax.psum_scatter(x, AXIS, tiled=True),
        lambda inputs, rank: np.split(inputs.sum(0), RANKS)[rank],
    )


def all_gather(mesh: Mesh) -> Iterator[Any]:
    return check(
        mesh, lambda x: lax.all_gather(x, AXIS, tiled=True), lambda inputs, rank: inputs.ravel()
    )


def all_to_all(mesh: Mesh) -> Iterator[Any]:
    return check(
        mesh,
        lambda x: lax.all_to_all(x, AXIS, 0, 0, tiled=True),
        lambda inputs, rank: np.split(inputs, RANKS, axis=1)[rank].ravel(),
    )


def ppermute(mesh: Mesh) -> Iterator[Any]:
    ring = [(rank, (rank + 1) % RANKS) for rank in range(RANKS)]
    return check(mesh, lambda x: lax.ppermute(x, AXIS, ring), lambda inputs, rank: inputs[rank - 1])


def sharded_training(mesh: Mesh) -> Iterator[Any]:
    """The batch and the weights are both sharded, and XLA chooses the collectives."""

    def compute_loss(weights: list[Any], batch: Any) -> Any:
        return jnp.mean((jax.nn.gelu(batch @ weights[0]) @ weights[1] - batch) ** 2)

    def step(weights: list[Any], batch: Any) -> tuple[Any, list[Any]]:
        loss, gradients = jax.value_and_grad(compute_loss)(weights, batch)
        return loss, [weight - 0.5 * gradient for weight, gradient in zip(weights, gradients)]

    random = np.random.default_rng(0)
    batch = shard_rows(mesh, random.standard_normal((BATCH, WIDTH), np.float32))
    weights = [
        shard_rows(mesh, random.standard_normal(shape, np.float32) / 40)
        for shape in ((WIDTH, HIDDEN), (HIDDEN, WIDTH))
    ]
    run = jax.jit(step, out_shardings=(NamedSharding(mesh, PartitionSpec()), batch.sharding))
    losses = []
    for _ in range(STEPS):
        loss, weights = run(weights, batch)
        losses.append(own_shard(loss))
    assert losses[-1] < losses[0], f"the steps did not train: {losses}"
    yield from [*losses, *map(own_shard, weights)]


def join(rank: int, folder: Path) -> None:
    # A socket that is bound but does not listen keeps the port free for the coordinator.
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = from_rank_0(rank, folder / "port", lambda: b"%d" % holder.getsockname()[1])
        address = f"127.0.0.1:{int(port)}"
        jax.config.update("jax_enable_preemption_service", False)  # it would catch SIGTERM
        jax.distributed.initialize(
            address,
            RANKS,
            rank,
            local_device_ids=[0],
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )


def main() -> None:
    join(*start_rank())
    parts = [psum, psum_scatter, all_gather, all_to_all, ppermute, sharded_training]
    status = run_parts(parts, Mesh(np.array(jax.devices()), (AXIS,)))
    jax.distributed.shutdown()
    sys.exit(status)


if __name__ == "__main__":
    main()
