"""The Python package's communicators, on NumPy arrays."""

import contextlib
import os
import pickle
import shutil
import signal
import socket
import sys
import threading

import numpy as np
from jobs import FORK, PACKAGES, SIMULATED, SOURCE, JobCase, die
from numpy.testing import assert_array_equal

import weft
from weft._handle import _handles

RANKS = 3
OPS = {"sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min, "avg": np.mean}


def array_of(rank, dtype, length=2 * RANKS):
    """Every sum, product and mean of these is exact, in every dtype."""
    values = 3 * ((np.arange(length) + rank * rank) % 2)
    return (values * (1 + 2j if np.dtype(dtype).kind == "c" else 1) + (rank == 0) * 3).astype(dtype)


class CommunicatorCase(JobCase):
    def with_communicators(self, size, body, timeout=None, **options):
        """Runs body(comm) on each rank."""
        ids = FORK.SimpleQueue()

        def run(rank):
            if rank == 0:
                made = weft.unique_id()
                for _ in range(size):
                    ids.put(made)
            with weft.Communicator(ids.get(), rank, size, timeout=timeout) as comm:
                return body(comm)

        return self.run_ranks(size, run, **options)


class Results(CommunicatorCase):
    def check_reductions(self, comm):
        for dtype in ["i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]:
            for op in ("sum", "avg") if dtype[0] == "c" else OPS:
                own = array_of(comm.rank, dtype)
                expected = OPS[op]([array_of(r, dtype) for r in range(RANKS)], 0).astype(dtype)
                out, part, at_root = np.zeros_like(own), np.zeros(2, dtype), own.copy()
                comm.all_reduce(own, out, op=op)
                comm.reduce_scatter(own, part, op=op)
                comm.reduce(at_root, root=1, op=op)
                assert_array_equal(at_root, expected if comm.rank == 1 else own)
                comm.all_reduce(own, op=op)
                assert_array_equal([own, out], [expected] * 2, f"{op} of {dtype}")
                assert_array_equal(part, expected.reshape(RANKS, 2)[comm.rank])

    def check_moves(self, comm, dtype):
        rank = comm.rank
        table = (np.arange(RANKS * RANKS * 2) % 5).astype(dtype).reshape(RANKS, RANKS, 2)
        own, whole, part = table[rank].copy(), np.zeros_like(table), np.zeros(2, dtype)
        comm.all_gather(own, whole)
        assert_array_equal(whole, table)
        whole = np.zeros_like(table)
        whole[rank] = own
        comm.all_gather(whole[rank], whole)
        assert_array_equal(whole, table)
        whole = np.zeros_like(table) if rank == 2 else None
        comm.gather(own, whole, root=2)
        assert_array_equal(whole, table if rank == 2 else None)
        comm.scatter(own if rank == 1 else None, part, root=1)
        assert_array_equal(part, table[1, rank])
        comm.all_to_all(own)
        assert_array_equal(own, table[:, rank])
        comm.broadcast(own, root=2)
        assert_array_equal(own, table[:, 2])

    def check_uneven_parts_and_groups(self, comm):
        rank, counts = comm.rank, list(range(RANKS))  # Every rank sends r elements to rank r.
        out = np.zeros(RANKS * rank, np.int16)
        comm.all_to_all_v(np.full(sum(counts), rank, np.int16), out, counts, [rank] * RANKS)
        assert_array_equal(out, np.repeat(range(RANKS), rank))
        long = np.zeros(1 << 20)
        with comm.group():
            comm.send(np.full(1 << 20, rank + 1.0), (rank + 1) % RANKS)  # Only the group keeps it.
            np.full(1 << 20, -1.0)
            comm.recv(long, (rank - 1) % RANKS)
        self.assertTrue((long == (rank - 1) % RANKS + 1).all())
        with self.assertRaises(KeyError), comm.group():
            comm.recv(long, (rank - 1) % RANKS)
            raise KeyError
        with comm.split(rank % 2, -rank) as child:
            self.assertEqual((child.rank, child.size), [(1, 2), (0, 1), (0, 2)][rank])
            total = np.array(rank)
            child.all_reduce(total)
            self.assertEqual(total, [2, 1, 2][rank])
        comm.all_reduce(np.zeros((0, 3)))
        comm.barrier()

    def test_every_call_gives_what_numpy_computes(self):
        def body(comm):
            self.check_reductions(comm)
            for dtype in ("f4", "?", "i2", ">i4", "c16"):
                self.check_moves(comm, dtype)
            self.check_uneven_parts_and_groups(comm)

        self.with_communicators(RANKS, body)

    def test_no_setting_makes_it_non_blocking(self):
        def body(comm):
            with comm.split(0) as child:
                data = np.ones(1 << 20)
                child.all_reduce(data)
                self.assertEqual(data.min(), 2)

        self.with_communicators(2, body, NCCL_COMM_BLOCKING="0")

    def test_the_device_is_the_programs_choice_on_a_host_with_a_gpu(self):
        if not (SIMULATED / "libweft.so").exists():
            self.skipTest("the simulated GPU needs CUDA's headers")
        script = """if True:
            import sys, weft
            weft._library.library_path = lambda: sys.argv[1]
            with weft.Communicator(weft.unique_id(), 0, 1, device=sys.argv[2]):
                print("gpu-cuda.so" in open("/proc/self/maps").read())"""
        for device, setting, uses_gpu in (("cpu", "auto", False), ("cuda:0", "cpu", True)):
            arguments = "-c", script, SIMULATED / "libweft.so", device
            run = self.run_python(*arguments, WEFT_DEVICE=setting, LD_LIBRARY_PATH=SIMULATED)
            self.assertEqual(run.stdout, f"{uses_gpu}\n")


class Refusals(CommunicatorCase):
    def test_bad_arguments_are_named_and_do_no_harm(self):
        def body(comm):
            six, three, fixed = np.zeros(6), np.zeros(3), np.zeros(6)
            fixed.flags.writeable = False
            unaligned = np.zeros(17, np.uint8)[1:].view(np.float64)
            id = weft.unique_id()
            for kind, text, call in (
                (TypeError, "array or a tensor, not list", lambda: comm.all_reduce([1])),
                (TypeError, "out must be", lambda: comm.gather(six, root=comm.rank)),
                (ValueError, "data is not contiguous", lambda: comm.all_reduce(six[::2])),
                (ValueError, "not contiguous", lambda: comm.send(six.reshape(2, 3).T, 0)),
                (ValueError, "and aligned", lambda: comm.all_reduce(unaligned)),
                (ValueError, "data is read-only", lambda: comm.all_reduce(fixed)),
                (ValueError, "out is read-only", lambda: comm.all_gather(three, fixed)),
                (ValueError, "read-only", lambda: comm.broadcast(fixed, root=1 - comm.rank)),
                (TypeError, "Python objects", lambda: comm.broadcast(np.array([{}]))),
                (TypeError, "int16 cannot be", lambda: comm.all_reduce(six.astype("i2"))),
                (TypeError, ">f8 cannot be", lambda: comm.all_reduce(six.astype(">f8"))),
                (TypeError, "not by max", lambda: comm.all_reduce(six + 0j, op="max")),
                (TypeError, "out int64", lambda: comm.all_reduce(six, six.astype("i8"))),
                (ValueError, "op is 'mean'", lambda: comm.all_reduce(six, op="mean")),
                (ValueError, "3 elements, and must have 6", lambda: comm.all_reduce(six, three)),
                (ValueError, "must have 12", lambda: comm.all_gather(six, six)),
                (ValueError, "2 ranks cannot share", lambda: comm.all_to_all(three)),
                (ValueError, "overlap", lambda: comm.all_reduce(six[1:], six[:5])),
                (ValueError, "overlap", lambda: comm.reduce_scatter(six, six[1:4])),
                (ValueError, "add up to 6", lambda: comm.all_to_all_v(six, three, [7, -1], [1, 2])),
                (ValueError, "root is 4294967296", lambda: comm.broadcast(six, root=1 << 32)),
                (ValueError, "peer is -1", lambda: comm.recv(six, -1)),
                (weft.Error, "sends to itself", lambda: comm.send(six, comm.rank)),
                (TypeError, "pickled", lambda: pickle.dumps(comm)),
                (ValueError, "128 bytes", lambda: weft.Communicator(b"x", 0, 1)),
                (ValueError, "unique id", lambda: weft.Communicator(bytes(128), 0, 1)),
                (ValueError, "rank is 2", lambda: weft.Communicator(id, 2, 2)),
                (ValueError, "device is 'gpu'", lambda: weft.Communicator(id, 0, 1, device="gpu")),
                (Exception, "GPU|device", lambda: weft.Communicator(id, 0, 1, device="cuda:99")),
                (ValueError, "timeout is 0", lambda: weft.Communicator(id, 0, 1, timeout=0)),
            ):
                self.assertRaisesRegex(kind, text, call)
            with comm.split(0) as other, comm.group():
                self.assertRaisesRegex(weft.Error, "inside a group", comm.barrier)
                self.assertRaisesRegex(weft.Error, "a group takes only", other.all_reduce, six)
            comm.all_reduce(fixed + 1, six)
            self.assertEqual(six.tolist(), [2] * 6)
            comm.close()
            self.assertRaisesRegex(weft.Error, "has been closed", comm.barrier)

        self.with_communicators(2, body)

    def test_a_forked_child_is_refused_and_leaves_its_parent_working(self):
        def in_child(comm):
            self.assertRaisesRegex(weft.Error, "a forked process", comm.barrier)
            comm.close()

        def body(comm):
            child = FORK.Process(target=in_child, args=(comm,))
            child.start()
            child.join()
            self.assertEqual(child.exitcode, 0)
            comm.barrier()

        self.with_communicators(2, body)


class Waits(CommunicatorCase):
    def while_rank_1_idles(self, wait, **options):
        done = FORK.Event()

        def body(comm):
            if comm.rank == 0:
                wait(comm)
                done.set()
            done.wait()

        self.with_communicators(2, body, **options)

    def once_it_waits(self, action, *arguments):
        """Has another thread act once a call has waited in the library."""

        def watch():
            self.eventually(lambda: any(h._is_calling and h._waiting_since for h in _handles))
            action(*arguments)

        threading.Thread(target=watch).start()

    def test_ctrl_c_ends_a_call_and_an_init(self):
        def wait(comm):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for call in (comm.barrier, lambda: weft.Communicator(weft.unique_id(), 0, 2)):
                self.once_it_waits(os.kill, os.getpid(), signal.SIGINT)
                self.assertRaises(KeyboardInterrupt, call)
            self.assertRaisesRegex(weft.Error, "aborted after KeyboardInterrupt", comm.barrier)

        self.while_rank_1_idles(wait)

    def test_a_handler_that_returns_lets_the_call_go_on(self):
        handled = FORK.Event()

        def handler(comm):
            self.assertRaisesRegex(weft.Error, "a signal handler", comm.barrier)
            handled.set()

        def body(comm):
            if comm.rank == 0:
                signal.signal(signal.SIGUSR1, lambda *_: handler(comm))
                self.once_it_waits(os.kill, os.getpid(), signal.SIGUSR1)
            else:
                handled.wait()
            data = np.ones(1)
            comm.all_reduce(data)
            self.assertEqual(data, 2)

        self.with_communicators(2, body)

    def test_another_thread_can_abort_a_call(self):
        def wait(comm):
            self.once_it_waits(comm.abort)
            self.assertRaisesRegex(weft.Error, "has been aborted", comm.barrier)

        self.while_rank_1_idles(wait)

    def test_a_timeout_names_the_rank(self):
        def wait(comm):
            comm._handle.timeout = 0.1  # Set-up may take longer than this on a busy machine.
            self.assertRaisesRegex(weft.Error, "0.1 s of waiting for rank 1", comm.barrier)
            with self.assertRaisesRegex(weft.Error, "timed out after 0.1 s"):
                weft.Communicator(weft.unique_id(), 0, 2, timeout=0.1)

        self.while_rank_1_idles(wait)

    def test_a_rank_that_dies_is_named(self):
        both_are_ready = FORK.Barrier(2)

        def body(comm):
            both_are_ready.wait()
            if comm.rank == 1:
                die()
            self.assertRaisesRegex(weft.Error, "rank 1 .*exited", comm.barrier)
            comm.abort()

        self.with_communicators(2, body, killed=[1])


class Starting(JobCase):
    def test_the_example_prints_what_the_manual_shows(self):
        lines = self.run_python(SOURCE / "examples/all_reduce.py").stdout
        self.assertEqual(lines, "".join(f"rank {r} has [ 6. 10. 14. 18.]\n" for r in range(4)))
        self.assertIn(lines, (SOURCE / "docs/python.md").read_text())

    def test_the_import_loads_nothing_large(self):
        script = "import sys, weft; print(*sys.modules, open('/proc/self/maps').read())"
        self.assertNotRegex(self.run_python("-c", script).stdout, r"libweft|\bnumpy\b|\btorch\b")

    def reserve_port(self):
        """A socket that is bound and does not listen keeps the port from other programs."""
        holder = socket.socket()
        self.addCleanup(holder.close)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def test_init_follows_mpirun(self):
        if not shutil.which("mpirun"):
            self.skipTest("there is no mpirun")
        script = "import weft\nwith weft.init() as comm: comm.barrier(); print(comm)"
        mpirun = "mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 2"
        command = [*mpirun.split(), sys.executable, "-c", script]
        output = self.run_program(*command, PYTHONPATH=PACKAGES, NCCL_COMM_ID=self.reserve_port())
        for rank in range(2):
            self.assertIn(f"<weft.Communicator: rank {rank} of 2 on cpu>", output.stdout)

    def test_init_follows_srun_and_says_what_it_lacks(self):
        address = self.reserve_port()

        def body(rank):
            self.assertRaisesRegex(weft.Error, "needs torchrun, mpirun or srun", weft.init)
            os.environ.update(SLURM_PROCID=str(rank), SLURM_STEP_NUM_TASKS="2")
            self.assertRaisesRegex(weft.Error, "set NCCL_COMM_ID", weft.init)
            os.environ["NCCL_COMM_ID"] = address
            with contextlib.closing(weft.init()) as comm:
                comm.barrier()
                return comm.rank, comm.size

        self.assertEqual(self.run_ranks(2, body), [(0, 2), (1, 2)])
