"""A rank of frameworks.py: PyTorch's tensor, pipeline and FSDP2 parallelism, and CUDA graphs."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from parts import run_parts, start_rank
from ranks import RANKS
from torch import nn
from torch.distributed import pipelining
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WIDTH, HIDDEN, BATCH, STEPS = 512, 2048, 256, 3
MICROBATCHES = 4


def make_blocks(mesh: DeviceMesh, count: int) -> Any:
    """Returns the same model at every rank."""
    torch.manual_seed(0)
    blocks = [
        nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, WIDTH))
        for _ in range(count)
    ]
    return nn.Sequential(*blocks).to(mesh.device_type)


def make_batch(mesh: DeviceMesh, seed: int) -> Any:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(BATCH, WIDTH, generator=generator).to(mesh.device_type)


def to_numpy(tensor: Any) -> Any:
    local = tensor.to_local() if isinstance(tensor, DTensor) else tensor
    assert bool(local.isfinite().all()), "a result is not finite"
    return local.detach().float().cpu().numpy()


def train(model: Any, compute_gradients: Callable[[], Any]) -> Iterator[Any]:
    """Yields what each step returns, and then the rank's parameters."""
    optimizer = torch.optim.SGD(model.parameters(), 0.5, foreach=False)
    before = [to_numpy(parameter).copy() for parameter in model.parameters()]
    for _ in range(STEPS):
        optimizer.zero_grad()
        yield to_numpy(compute_gradients())
        optimizer.step()
    for parameter, old in zip(map(to_numpy, model.parameters()), before):
        assert (parameter != old).any(), "a parameter got no gradient"
        yield parameter


def backpropagate(model: Any, batch: Any) -> Any:
    loss = (model(batch) - batch).square().mean()
    loss.backward()
    return loss.detach()


def split_tensors(mesh: DeviceMesh, by_sequence: bool) -> Any:
    model = make_blocks(mesh, 2)
    layout = Shard(0) if by_sequence else None
    for block in model:
        first, last = ColwiseParallel(input_layouts=layout), RowwiseParallel(output_layouts=layout)
        parallelize_module(block, mesh, {"0": first, "2": last})
    return model


def tensor_parallel(mesh: DeviceMesh) -> Iterator[Any]:
    """The weights are scattered from rank 0, and the activations are all-reduced."""
    model, batch = split_tensors(mesh, by_sequence=False), make_batch(mesh, 1)
    with torch.no_grad():
        torch.testing.assert_close(model(batch) + 0, make_blocks(mesh, 2)(batch))
    yield from train(model, lambda: backpropagate(model, batch))


def sequence_parallel(mesh: DeviceMesh) -> Iterator[Any]:
    """The activations are all-gathered and reduce-scattered."""
    model, batch = split_tensors(mesh, by_sequence=True), make_batch(mesh, 1 + mesh.get_rank())
    yield from train(model, lambda: backpropagate(model, batch))


def train_pipeline(mesh: DeviceMesh, stages_per_rank: int) -> Iterator[Any]:
    rank, count, batch = mesh.get_rank(), stages_per_rank * RANKS, make_batch(mesh, 1)
    own = make_blocks(mesh, count)[rank::RANKS]
    stages = [
        pipelining.PipelineStage(block, rank + RANKS * i, count, batch.device)
        for i, block in enumerate(own)
    ]
    if stages_per_rank == 1:
        schedule = pipelining.Schedule1F1B(stages[0], MICROBATCHES, nn.MSELoss())
    else:
        schedule = pipelining.ScheduleInterleaved1F1B(stages, MICROBATCHES, nn.MSELoss())

    def step() -> Any:
        losses: list[Any] = []
        if rank == 0:
            schedule.step(batch)
        else:
            schedule.step(target=batch, losses=losses)
        return torch.tensor([loss.item() for loss in losses])

    yield from train(own, step)


def pipeline(mesh: DeviceMesh) -> Iterator[Any]:
    return train_pipeline(mesh, 1)


def interleaved_pipeline(mesh: DeviceMesh) -> Iterator[Any]:
    return train_pipeline(mesh, 2)


def fsdp2(mesh: DeviceMesh) -> Iterator[Any]:
    """FSDP2 uses one communicator on two streams."""
    for policy in (MixedPrecisionPolicy(), MixedPrecisionPolicy(torch.bfloat16, torch.float32)):
        yield from train_sharded(mesh, policy)


def train_sharded(mesh: DeviceMesh, policy: Any) -> Iterator[Any]:
    model, batch = make_blocks(mesh, 3), make_batch(mesh, 1 + mesh.get_rank())
    for module in (*model, model):
        fully_shard(module, mesh=mesh, mp_policy=policy)
    yield from train(model, lambda: backpropagate(model, batch))


def capture(work: Callable[[], Any]) -> tuple[Any, Any]:
    """Returns the graph of the work, and what the work returned. The work also runs, once."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        result = work()
    return graph, result


def graph_of_collectives(mesh: DeviceMesh) -> Iterator[Any]:
    """Each replay has new data, and an eager call comes between the replays."""
    rank, peer = mesh.get_rank(), 1 - mesh.get_rank()
    base = (torch.arange(600_002, device=mesh.device_type) % 1021).float()
    data = base.clone()

    def communicate() -> list[Any]:
        summed, gathered = data.clone(), torch.cat([data, data])
        half, swapped, got = data.chunk(2)[0].clone(), data.clone(), data.clone()
        dist.all_reduce(summed)
        dist.all_gather_into_tensor(gathered, data)
        dist.reduce_scatter_tensor(half, data)
        dist.all_to_all_single(swapped, data)
        calls = [dist.P2POp(dist.isend, data, peer), dist.P2POp(dist.irecv, got, peer)]
        for work in dist.batch_isend_irecv(calls):
            work.wait()
        return [summed, gathered, half, swapped, got]

    graph, results = capture(communicate)
    for step in range(STEPS):
        inputs = [base + step + 10 * r for r in range(RANKS)]
        data.copy_(inputs[rank])
        graph.replay()
        dist.all_reduce(data)
        total, halves = inputs[0] + inputs[1], [each.chunk(2)[rank] for each in inputs]
        wanted = [total, torch.cat(inputs), total.chunk(2)[rank], torch.cat(halves), inputs[peer]]
        torch.testing.assert_close([*results, data], [*wanted, total], rtol=0, atol=0)
        yield from map(to_numpy, results)


def graph_of_training(mesh: DeviceMesh) -> Iterator[Any]:
    """The graph holds a whole step of the tensor-parallel model, with its update."""
    model, batch = split_tensors(mesh, by_sequence=True), make_batch(mesh, 1 + mesh.get_rank())
    optimizer = torch.optim.SGD(model.parameters(), 0.5, foreach=False)

    def step() -> Any:
        loss = backpropagate(model, batch)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    graph, loss = capture(step)
    losses = []
    for _ in range(STEPS):
        graph.replay()
        losses.append(loss.item())
    assert losses[-1] < losses[0], f"the replays did not train: {losses}"
    yield from map(to_numpy, [loss, *model.parameters()])


EAGER_PARTS = [tensor_parallel, sequence_parallel, pipeline, interleaved_pipeline, fsdp2]
GRAPH_PARTS = [graph_of_collectives, graph_of_training]


def main() -> None:
    rank, folder = start_rank()
    store, device = f"file://{folder}/store", torch.device("cuda:0")
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", store, rank=rank, world_size=RANKS, device_id=device)
    status = run_parts(EAGER_PARTS + GRAPH_PARTS, init_device_mesh("cuda", (RANKS,)))
    expandable = any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    wanted = "expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    assert expandable or not wanted, "PyTorch made no expandable segments"
    gc.collect()  # NCCL does not destroy a communicator while a graph uses it
    dist.destroy_process_group()
    sys.exit(status)


if __name__ == "__main__":
    main()
