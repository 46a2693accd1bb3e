"""Running a test's ranks as forked processes, which need not import anything again."""

import faulthandler
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import time
import traceback

sys.path.append(os.path.join(os.path.dirname(__file__), "../cli"))
from common import LIB, PATIENCE, SIMULATED, SOURCE, Case  # noqa: E402, F401

PACKAGES = LIB / "weft/python"
sys.path.insert(0, str(PACKAGES))
FORK = multiprocessing.get_context("fork")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class JobCase(Case):
    def run_ranks(self, size, body, killed=(), **settings):
        """Returns what body(rank) has returned on each rank. Those in `killed` must call die()."""
        env = self.environment(**{"GLOO_SOCKET_IFNAME": "lo", "NCCL_DEBUG": "NONE", **settings})

        def run(rank, pipe):
            faulthandler.dump_traceback_later(PATIENCE * 0.9)  # to show where a rank hangs
            os.environ.clear()
            os.environ.update(env)
            try:
                pipe.send((body(rank), ""))
            except BaseException:
                pipe.send((None, traceback.format_exc()))

        running, results = {}, [None] * size
        for rank in range(size):
            reader, writer = FORK.Pipe(duplex=False)
            process = FORK.Process(target=run, args=(rank, writer))
            process.start()
            writer.close()
            running[reader] = rank
            self.addCleanup(reader.close)
            self.addCleanup(process.join)
            self.addCleanup(process.kill)
        deadline = time.monotonic() + PATIENCE
        while running:
            ready = multiprocessing.connection.wait(running, deadline - time.monotonic())
            self.assertTrue(ready, f"ranks {sorted(running.values())} hang")
            for reader in ready:
                rank = running.pop(reader)
                try:
                    results[rank], failure = reader.recv()
                except EOFError:
                    self.assertIn(rank, killed, "it has crashed")
                else:
                    if failure:
                        self.fail(f"on rank {rank}:\n{failure}")
        return results

    def run_python(self, *arguments, **settings):
        return self.run_program(sys.executable, *arguments, PYTHONPATH=PACKAGES, **settings)
