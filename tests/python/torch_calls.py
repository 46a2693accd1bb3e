"""The calls of torch.distributed on the backend "weft", beside Gloo's."""

import functools
import itertools
import os
import socket
from datetime import timedelta

from jobs import FORK, die
from pytorch import TorchCase, dist, torch
from torch.distributed import ReduceOp
from torch.testing import assert_close

import weft

RANKS = 3
DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
OPS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
    ReduceOp.AVG: lambda a, b: a + b,
}
LONG = 1 << 20  # elements; no FIFO holds so many
MOMENT = timedelta(seconds=0.1)


def values(rank, dtype=torch.float32, rows=2 * RANKS):
    numbers = (torch.arange(rows * 2).reshape(rows, 2) + rank * rank) % 3 * 3
    return (numbers * (1 + 2j) if dtype.is_complex else numbers).to(dtype)


def strided(tensor):
    """Returns an equal tensor that is not contiguous."""
    return torch.stack([tensor, tensor], -1)[..., 0]


def blanks(count, like):
    return [torch.zeros_like(like) for _ in range(count)]


def calls(rank, group, dtype, lay_out, **options):
    """Makes each collective, and yields its name, its work and its outputs."""
    own, rows, options = values(rank, dtype), 2 * RANKS, {"group": group, **options}

    def fresh(tensor=own):
        return lay_out(tensor.clone())

    def parts(count=RANKS, like=own):
        return [fresh(part) for part in blanks(count, like)]

    out = fresh()
    yield "broadcast", dist.broadcast(out, 1, **options), out
    out = fresh()
    yield "all_reduce", dist.all_reduce(out, ReduceOp.MAX, **options), out
    out = fresh()
    yield "reduce", dist.reduce(out, 2, ReduceOp.MAX, **options), out if rank == 2 else []
    out = [fresh(), fresh(own[1:])]
    yield "all_reduce_coalesced", dist.all_reduce_coalesced(out, ReduceOp.MAX, **options), out
    out = parts()
    yield "all_gather", dist.all_gather(out, fresh(), **options), out
    out = fresh(own.new_zeros(RANKS * rows, 2))
    yield "all_gather_into_tensor", dist.all_gather_into_tensor(out, fresh(), **options), out
    out = [[fresh(), fresh(own[1:])] for _ in range(RANKS)]
    work = dist.all_gather_coalesced(out, [fresh(), fresh(own[:-1])], **options)
    yield "all_gather_coalesced", work, out
    out = parts() if rank == 1 else []
    yield "gather", dist.gather(fresh(), out or None, 1, **options), out
    out, given = fresh(), [fresh(own.roll(r + 1)) for r in range(RANKS)]
    yield "scatter", dist.scatter(out, given if rank == 2 else None, 2, **options), out
    out = fresh(own[:2])
    work = dist.reduce_scatter_tensor(out, fresh(), **options)
    yield "reduce_scatter_tensor", work, out
    out = fresh()
    yield "all_to_all_single", dist.all_to_all_single(out, fresh(), **options), out
    out = fresh(own.new_zeros(RANKS * 2 * rank, 2))
    work = dist.all_to_all_single(out, fresh(), [2 * rank] * RANKS, [0, 2, 4], **options)
    yield "uneven all_to_all_single", work, out
    yield "barrier", dist.barrier(**options), []


def outputs_of(pending):
    results = {}
    for name, work, out in list(pending):
        if work is not None:
            work.wait()
        results[name] = out
    return results


class Results(TorchCase):
    def check_collectives(self, rank, gloo):
        for dtype in (torch.float32, torch.int64, torch.uint8):
            expected = outputs_of(calls(rank, gloo, dtype, torch.clone))
            for lay_out, is_async in itertools.product((torch.clone, strided), (False, True)):
                results = outputs_of(calls(rank, None, dtype, lay_out, async_op=is_async))
                assert_close(results, expected, rtol=0, atol=0)
        results = outputs_of(calls(rank, None, torch.int16, strided, async_op=True))
        assert_close(results, expected, rtol=0, atol=0, check_dtype=False)

    def check_reductions(self, rank, gloo):
        """What PyTorch can compute must be right, and all that Gloo takes must be taken."""
        for dtype, (op, fold) in itertools.product(DTYPES, OPS.items()):
            own, part = values(rank, dtype), values(rank, dtype, 2)
            try:
                dist.all_reduce(own, op)
            except (ValueError, TypeError) as error:
                self.assertIn(op.name, str(error))
                with self.assertRaises((RuntimeError, ValueError), msg=f"{op} of {dtype}"):
                    dist.all_reduce(own, op, gloo)
                continue
            expected = functools.reduce(fold, (values(r, dtype) for r in range(RANKS)))
            expected = (expected / RANKS).to(dtype) if op == ReduceOp.AVG else expected
            dist.reduce_scatter(part, list(values(rank, dtype).chunk(RANKS)), op)
            wanted = [expected, expected.chunk(RANKS)[rank]]
            assert_close([own, part], wanted, rtol=0, atol=0, msg=f"{op} of {dtype}")

    def check_other_forms(self, rank, gloo):
        sparse = [values(rank, rows=4).mul(rank).to_sparse(1) for _ in range(2)]
        dist.all_reduce(sparse[0])
        dist.all_reduce(sparse[1], group=gloo)
        assert_close(sparse[0].to_dense(), sparse[1].to_dense())
        got = [torch.zeros(rank + 1) for _ in range(RANKS)]
        dist.all_to_all(got, [torch.full((r + 1,), float(rank)) for r in range(RANKS)])
        self.assertEqual([g.tolist() for g in got], [[r] * (rank + 1) for r in range(RANKS)])
        objects, one = [None] * RANKS, [None]
        dist.all_gather_object(objects, "x" * rank)
        self.assertEqual(objects, ["", "x", "xx"])
        dist.scatter_object_list(one, objects, src=1)
        dist.gather_object(one, objects if rank == 0 else None)
        dist.broadcast_object_list(objects)
        self.assertEqual(objects, [[""], ["x"], ["xx"]])
        with dist._coalescing_manager(device=torch.device("cpu"), async_ops=True) as manager:
            for tensor in got:
                dist.all_reduce(tensor[:1])
        manager.wait()
        self.assertEqual([g[0] for g in got], [r * RANKS for r in range(RANKS)])
        with torch.inference_mode():
            inferred = strided(torch.ones(2))
        learned = torch.nn.Parameter(strided(torch.ones(2)))
        conjugate = torch.tensor([1 + 1j]).conj()
        for tensor in (inferred, learned, conjugate):
            dist.group.WORLD.allreduce(tensor).wait()
        self.assertEqual([inferred[1], learned[1], conjugate[0]], [3, 3, 3 - 3j])

    def check_futures(self, rank):
        """A callback may wait for a collective of its own, as PowerSGD's do."""

        def again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        tensors = [torch.ones(n) for n in range(1, 30)]
        futures = [dist.all_reduce(t, async_op=True).get_future().then(again) for t in tensors]
        self.assertEqual([f.wait().sum() for f in futures], [9 * n for n in range(1, 30)])

    def check_messages(self, rank):
        right, left = (rank + 1) % RANKS, (rank - 1) % RANKS
        own, got = torch.full((LONG,), float(rank)), blanks(2, torch.zeros(LONG))
        ops = [dist.P2POp(dist.isend, own, right), dist.P2POp(dist.isend, own, left)]
        ops += [dist.P2POp(dist.irecv, got[0], left), dist.P2POp(dist.irecv, got[1], right)]
        works = dist.batch_isend_irecv(ops)
        dist.barrier()
        self.assertTrue(all(work.wait() for work in works))
        self.assertEqual([g.unique().tolist() for g in got], [[left], [right]])

        sends = [dist.isend(strided(own + tag), right, tag=tag) for tag in (1, 2)]
        sends.append(dist.isend(torch.zeros(0), right))
        dist.recv(torch.zeros(0), left)
        for tag in (2, 1):
            dist.recv(got := strided(own), left, tag=tag)
            self.assertEqual(got.unique().tolist(), [left + tag])
        self.assertTrue(all(work.wait() and work.is_completed() for work in sends))

        small = torch.tensor(rank)
        if rank == 0:
            sources = [(dist.recv(small, tag=7), int(small)) for _ in range(RANKS - 1)]
            self.assertEqual(sorted(sources), [(1, 1), (2, 2)])
            dist.send(torch.ones(2), 1)
            dist.send_object_list([{"a": 1}], 1)
        else:
            dist.send(small, 0, tag=7)
        if rank == 1:
            self.assertRaisesRegex(weft.Error, "8 bytes, .* only 4", dist.recv, torch.ones(1), 0)
            dist.recv_object_list(objects := [None], 0)
            self.assertEqual(objects, [{"a": 1}])

    def check_subgroups(self, rank):
        pair, total = dist.new_group([0, 2]), torch.tensor([rank])
        if rank != 1:
            dist.all_reduce(total, group=pair)
            self.assertEqual(total, 2)
            work = dist.isend(total + rank, 2 - rank, pair)
            self.assertEqual((dist.recv(total, group=pair), total), (2 - rank, 4 - rank))
            work.wait()
            dist.destroy_process_group(pair)

    def check_refusals(self, rank):
        six = torch.zeros(6)
        for text, call in (
            ("cpu:weft,cuda:nccl", lambda: dist.all_reduce(six.to("meta"))),
            ("only dense CPU", lambda: dist.isend(six.to_sparse(), (rank + 1) % RANKS)),
            ("only dense", lambda: dist.broadcast(six.to_sparse(), 0)),
            ("2 tensors, and the group 3", lambda: dist.all_gather(blanks(2, six), six)),
            ("must have 5", lambda: dist.all_gather(blanks(3, six), six[1:])),
            ("must have 18", lambda: dist.all_gather_into_tensor(six, six, async_op=True).wait()),
            ("5 rows", lambda: dist.all_to_all_single(six[1:], six[1:])),
            ("must be from 0 to 2", lambda: dist.isend(six, 3)),
        ):
            self.assertRaisesRegex(ValueError, text, call)

    def test_every_call_gives_what_gloo_gives(self):
        def body(rank):
            self.assertEqual(dist.get_backend(), "weft")
            gloo = dist.new_group(backend="gloo")
            self.check_refusals(rank)
            self.check_collectives(rank, gloo)
            self.check_reductions(rank, gloo)
            self.check_other_forms(rank, gloo)
            self.check_futures(rank)
            self.check_messages(rank)
            self.check_subgroups(rank)
            dist.barrier()

        self.in_group(RANKS, body)

    def test_a_send_succeeds_though_its_receiver_ends_at_once(self):
        """Between hosts a long send ends only with the receiver's acknowledgement."""

        def own_host(rank):
            os.environ["NCCL_HOSTID"] = f"host{rank}"

        def body(rank):
            for length in (1, LONG) * 4:
                group, data = dist.new_group(), torch.full((length,), rank + 1.0)
                (dist.recv if rank else dist.send)(data, 1 - rank, group)
                dist.destroy_process_group(group)
                self.assertTrue(data.eq(1).all())

        self.in_group(2, body, prepare=own_host, WEFT_TRANSPORTS="tcp")


class Failures(TorchCase):
    def test_a_rank_that_dies_is_named_by_every_wait(self):
        def body(rank):
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
            pair, data = dist.new_group([0, 2]), torch.ones(2)
            loss = model(data).sum()
            all_are_ready.wait()
            if rank == 2:
                die()
            if rank == 0:
                self.assertRaisesRegex(weft.Error, r"rank 1 .*\[0, 2\]", dist.barrier, pair)
            self.assertRaisesRegex(RuntimeError, "rank 2 .*exited", loss.backward)
            self.assertRaisesRegex(weft.Error, "rank 2 .*exited", dist.all_reduce, data)
            self.assertRaisesRegex(weft.Error, "with rank 2, .*exited", dist.recv, data, 2)
            self.assertRaisesRegex(weft.Error, "with rank 2, .*exited", dist.send, data, 2)
            both_know.wait()

        all_are_ready, both_know = FORK.Barrier(RANKS), FORK.Barrier(2)
        self.in_group(RANKS, body, killed=[2])

    def test_waits_end_by_timeouts_and_by_the_end_of_the_group(self):
        def on_rank_0(groups):
            data = torch.ones(2)
            work = dist.all_reduce(data, group=groups[0], async_op=True)
            self.assertRaisesRegex(weft.Error, "timed out", work.wait, MOMENT)
            self.assertFalse(work.is_completed())
            queued = [work, dist.barrier(groups[0], async_op=True), dist.irecv(data, 1, groups[0])]
            groups[0].abort()
            queued += [dist.irecv(data, 1, groups[1]), dist.isend(data, 1, groups[1])]
            groups[1].shutdown()
            for work in queued:
                self.assertRaisesRegex(weft.Error, "aborted|closed", work.wait)
            self.assertRaisesRegex(weft.Error, "closed", dist.barrier, groups[1], async_op=True)
            for group in groups[2:]:
                group.set_timeout(MOMENT)
            with self.assertRaisesRegex(weft.Error, "0.1 s of waiting for rank 1"):
                dist.all_reduce(data, group=groups[2])
            with self.assertRaisesRegex(weft.Error, "0.1 s of waiting for a receive from rank 1"):
                dist.recv(data, 1, groups[3])

        def body(rank):
            groups = [dist.new_group() for _ in range(4)]
            if rank == 0:
                on_rank_0(groups)
            dist.barrier()

        self.in_group(2, body)

    def test_the_timeout_of_init_process_group_applies(self):
        def body(_):
            store = (self.folder / "store").as_uri()
            with self.assertRaisesRegex(weft.Error, "timed out after 0.1 s"):
                dist.init_process_group("weft", store, MOMENT, 2, 0)

        self.run_ranks(1, body)


class Starting(TorchCase):
    def test_one_store_serves_groups_and_communicators_in_turn(self):
        """torchrun's store outlives a process group, and keeps its keys."""
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        port, is_done = listener.getsockname()[1], FORK.Barrier(3)

        def body(rank):
            if rank == 2:
                options = {"wait_for_workers": False, "master_listen_fd": os.dup(listener.fileno())}
                store = dist.TCPStore("127.0.0.1", port, is_master=True, **options)
                is_done.wait()
                return store.num_keys() > 0
            os.environ.update(RANK=str(rank), MASTER_PORT=str(port))
            total = torch.ones(1)
            for _ in range(2):
                dist.init_process_group("cpu:weft,cuda:nccl")
                dist.all_reduce(total, async_op=True)
                dist.destroy_process_group()
                with weft.init() as comm:
                    comm.all_reduce(total)
                    self.assertRaisesRegex(ValueError, "contig", comm.send, strided(values(0)), 0)
            is_done.wait()
            return float(total)

        torchrun = {"RUN_ID": "x", "RESTART_COUNT": "0", "USE_AGENT_STORE": "True"}
        settings = {f"TORCHELASTIC_{name}": value for name, value in torchrun.items()}
        results = self.run_ranks(3, body, WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", **settings)
        self.assertEqual(results, [16, 16, True])
