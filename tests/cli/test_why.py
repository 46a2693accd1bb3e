"""`weft why`, on jobs that are really held up, and on their dumps."""

import errno
import os
import signal
import socket
import struct
import time
from pathlib import Path

from common import BIN, UNTIMED
from drill import Drill

STORED = Path(__file__).with_name("dumps-v1")


class Culprits(Drill):
    def skip_stop_and_kill(self, calls):
        self.run_all("rr")
        self.assertIn("Nothing is held up", self.weft("why").stdout)
        self.begin(calls, but=[5])
        self.eventually(self.culprits, [("absent", 5, 7)])
        text = self.why("--trace")
        self.ranks[5].send_signal(signal.SIGSTOP)
        self.eventually(self.culprits, [("stopped", 5, 7)])
        self.assertIn(f"rank 5 (pid {self.ranks[5].pid} on ", self.why())
        self.assertIn("Saved 8 traces", self.weft("why", "--save", self.folder / "saved").stdout)
        self.ranks[5].kill()
        self.eventually(self.culprits, [("dead", 5, 7)])
        self.assertEqual(self.culprits(self.folder / "saved"), [("stopped", 5, 7)])
        next((self.folder / "saved").glob(f"*.{self.ranks[5].pid}.*")).unlink()
        self.assertIn("has left no trace here. That holds up 7", self.why(self.folder / "saved"))
        return text

    def test_among_eight_ranks_of_the_library(self):
        self.start("library", 8)
        text = self.skip_stop_and_kill("r")
        self.assertIn("never made the call. That holds up 7 more.\n  It has begun 2 coll", text)
        self.assertRegex(text, r"waited [\d.]+ s for rank 5 in collective 3, AllReduce\(1000 float")
        self.assertEqual(text.count("    2: AllReduce(1000 float, sum)\n"), 8)
        self.assertEqual(self.results(but=[5]), [6] * 7)
        for process in self.ranks:
            process.kill()
            process.wait()
        self.assertEqual(self.culprits(), [("dead", 5, 7)])
        self.start("library", 2)
        self.assertIn("1 other job was not judged", self.weft("why").stdout)

    def test_among_eight_ranks_that_have_only_the_plugin(self):
        self.start("plugin", 8)
        text = self.skip_stop_and_kill("rr")
        self.assertIn("    2: 262144 bytes (tag 9), done\n    3: a receive of up to 262144", text)
        self.assertRegex(text, r"rank 6 has waited .* rank 5: a receive .* for the peer to send")
        self.assertIn("a send of 262144 bytes (tag 9) waits for the peer to post its rec", text)

    def test_one_that_skips_a_call_and_makes_the_next(self):
        self.start("library", 8, WEFT_DUMP_DIR=str(self.folder / "dumps"))
        self.run_all("r")
        self.begin("r", but=[2])
        self.eventually(self.culprits, [("absent", 2, 7)])
        self.begin("b", only=[2])
        self.assertEqual(self.results(), [5] * 8)
        self.eventually(lambda: self.culprits(self.folder / "dumps"), [("disagrees", 2, 7)])
        self.assertIn("2 is Broadcast(7 float, root 0), and the others' is AllReduce", self.why())

    def test_one_that_is_cut_off(self):
        bridge, prefixes = self.bridged_hosts(4)
        settings = dict(NCCL_SOCKET_IFNAME="eth0", NCCL_SHM_DISABLE="1", WEFT_STALL_MS="200")
        self.start("library", 4, prefixes, NCCL_COMM_ID="10.8.0.1:7000", **settings)
        self.run_all("r")
        self.ip(bridge, "link set port2 nomaster")
        self.begin("r")
        self.eventually(self.culprits, [("cut_off", 2, 3)])
        lost = [c for c in self.connections() if c["state"] == "no_path"]
        self.assertTrue(lost and all(c["why"] and not c["lanes"][0]["up"] for c in lost), lost)
        self.eventually(
            lambda: any(lane["retries"] for c in self.connections() for lane in c["lanes"])
        )
        self.ip(bridge, "link set port2 master br0")
        self.assertEqual(self.results(), [0] * 4)
        self.eventually(self.culprits, [])

    def test_one_that_fails_before_its_communicator_has_an_id(self):
        with socket.create_server(("127.0.0.1", 0)) as taken:
            address = f"127.0.0.1:{taken.getsockname()[1]}"
            self.weft("bench", "reduce", status=1, RANK="0", WORLD_SIZE="2", NCCL_COMM_ID=address)
        self.assertEqual(self.culprits(), [("failed", 0, 0)])
        self.assertRegex(self.why(), "It says: .* Address already in use")

    def test_a_deadlock_between_communicators(self):
        self.start("library", 2)
        self.run_all("src")
        self.begin("r", only=[0])
        self.begin("c", only=[1])
        self.eventually(lambda: [culprit[0] for culprit in self.culprits()], ["deadlock"])
        self.assertEqual(self.why().count("is held up in communicator"), 2)

    def test_a_circle_of_waits_with_an_undelivered_send_is_no_deadlock(self):
        bridge, prefixes = self.bridged_hosts(2)
        self.start("plugin", 2, prefixes, NCCL_SOCKET_IFNAME="eth0", WEFT_STALL_MS="60000")
        self.run_all("r")
        self.begin("r", only=[1])
        self.eventually(self.culprits, [("absent", 0, 1)])
        self.ip(bridge, "link set port1 nomaster")
        self.begin("r", only=[0])
        self.eventually(lambda: [culprit[0] for culprit in self.culprits()], ["undelivered"])
        self.assertRegex(self.why(), r"rank 0 .* has sent data that is not delivered.*\n.* eth0 ")

    def test_a_rank_that_waits_only_for_the_plugin_is_found_slow(self):
        self.start("plugin", 3)

        def steps():
            for _ in range(5):
                self.begin("r", but=[1])
                time.sleep(0.1)
                self.begin("r", only=[1])
                self.results()
            return self.culprits()

        self.eventually(steps, [("slow_rank", 1, 2)])
        self.assertIn("A peer waits for its calls", self.why())


class OneSided(Drill):
    """Each rank's target is the next."""

    def start_ranks(self, count, **settings):
        self.start("rma", count, program=BIN / "test-drill-one-sided", **settings)
        self.run_all("pf")

    def stop(self, rank):
        self.ranks[rank].send_signal(signal.SIGSTOP)
        os.waitpid(self.ranks[rank].pid, os.WUNTRACED)

    def test_a_stopped_or_dead_target_and_one_that_lacks_a_region(self):
        self.start_ranks(3)
        self.run_all("w")
        self.begin("w", only=[2])  # Rank 2 polls for a signal, and rank 1 makes no call.
        self.assertIn("Nothing is held up", self.weft("why").stdout)
        self.begin("np", only=[0])
        self.eventually(self.culprits, [("unregistered", 1, 1)])
        text = self.why("--trace")
        self.assertRegex(text, r"rank 1 .* has not registered a region.*\n.* its region 2,")
        self.assertRegex(text, r"rank 0 has waited .* 262144 bytes waits .* register region 2")
        self.assertRegex(
            text, r"one-sided, to pid .*\n(.*\n)?.* a record, done\n.* a put of 262144 bytes"
        )
        self.assertRegex(self.weft("top").stdout, r" 0 -> .* up, one-sided, [\d.]+ s for region 2")
        connections = self.connections()
        self.assertTrue(all(c["one_sided"] and c["state"] == "up" for c in connections))
        [oldest] = [c["oldest"] for c in connections if c["oldest"]]
        self.assertEqual((oldest["awaits"], oldest["tag"]), ("credit", 2))
        self.assertIn('"send",one_sided="true"', self.weft("stats", "--prometheus").stdout)
        self.begin("n", only=[1])
        self.assertEqual([*self.results(but=[2]), *self.results(but=[1, 2])], [0, 0, 0])
        self.eventually(self.culprits, [])

        self.stop(1)
        self.assertEqual(self.culprits(), [("stopped", 1, 0)])
        self.begin("p", only=[0])
        self.eventually(self.culprits, [("stopped", 1, 1)])
        self.assertIn("a put of 262144 bytes waits to be delivered", self.why())
        self.weft("why", "--save", self.folder / "saved")
        self.ranks[1].kill()
        self.assertEqual(self.results(but=[1, 2]), [-errno.ENOTCONN])
        self.eventually(lambda: [culprit[:2] for culprit in self.culprits()], [("dead", 1)])

        # Had the target been running, the same wait would have been the network's doing.
        dump = next((self.folder / "saved").glob(f"*.{self.ranks[1].pid}.*"))
        content = dump.read_bytes()
        dump.write_bytes(content[:20] + struct.pack("<I", 0) + content[24:])
        text = self.weft("why", self.folder / "saved").stdout
        self.assertIn("But 1 one-sided connections wait on targets that are running", text)

    def test_a_target_that_was_stopped_before_the_first_operation(self):
        self.start("rma", 2, program=BIN / "test-drill-one-sided")
        self.stop(1)
        self.begin("f", only=[0])
        self.eventually(lambda: [c["state"] for c in self.connections()], ["connecting"])
        own = next((self.folder / "live").glob(f"{self.ranks[0].pid}.*"))
        self.assertIn("1 one-sided connections have had no answer", self.weft("why", own).stdout)
        self.ranks[1].send_signal(signal.SIGCONT)
        self.assertEqual(self.results(but=[1]), [0])
        self.assertNotIn("But", self.weft("why").stdout)

    def test_an_origin_that_has_closed_or_exited_is_no_longer_listed(self):
        self.start_ranks(3)
        closes, exits, stays = self.ranks

        def origins_of(process):
            [own] = [p["connections"] for p in self.processes() if p["pid"] == process.pid]
            return {c["peer_pid"] for c in own if c["direction"] == "receive"}

        closes.stdin.close()
        self.eventually(lambda: origins_of(stays), {exits.pid})
        self.assertNotIn("But", self.weft("why").stdout)
        exits.kill()
        self.eventually(lambda: origins_of(stays), set())
        notes = self.weft("why").stdout.splitlines()[2:]
        self.assertEqual(len(notes), 1)
        self.assertRegex(notes[0], f"pid {stays.pid} .* no more signals from pid {exits.pid} ")

    def test_a_get_over_rdma_from_a_stopped_target(self):
        self.start_ranks(2, WEFT_TRANSPORTS=None, **self.simulate("p"))
        lanes = [lane for c in self.connections() for lane in c["lanes"] if lane["bytes"] > 1 << 17]
        self.assertEqual([lane["transport"] for lane in lanes], ["ib"] * 4)
        self.stop(1)
        self.begin("g", only=[0])
        self.eventually(self.culprits, [("stopped", 1, 1)])
        self.assertIn("a get of 262144 bytes waits for its answer", self.why())
        self.ranks[1].send_signal(signal.SIGCONT)
        self.assertEqual(self.results(but=[1]), [0])
        self.eventually(lambda: [c["oldest"] for c in self.connections()], [None] * 4)


class DeadlineDumps(Drill):
    """A call that is not held up must end within ten times WEFT_STALL_MS, or it too is dumped."""

    def test_a_stall_dumps_both_who_waits_and_who_is_waited_for(self):
        dumps = self.folder / "dumps"
        self.start("library", 2, WEFT_DUMP_DIR=str(dumps), WEFT_STALL_MS="400" if UNTIMED else "40")
        self.run_all("r")
        self.assertFalse(dumps.exists())
        self.begin("r", only=[0])
        self.eventually(lambda: self.culprits(dumps), [("absent", 1, 1)])
        for process in self.ranks:
            process.kill()
            process.wait()
        self.assertIn("never made the call, and has ended since", self.why())


class Dumps(Drill):
    def test_a_stall_under_the_plugin_and_an_abort_dump(self):
        self.start("plugin", 2, WEFT_DUMP_DIR=str(self.folder / "a"), WEFT_STALL_MS="100")
        self.begin("r", only=[1])
        self.eventually(lambda: len([*self.folder.glob("a/*.dump")]), 1)
        self.start("library", 2, WEFT_DUMP_DIR=str(self.folder / "b"))
        self.run_all("r")
        self.begin("a", only=[1])
        self.begin("r", only=[0])
        self.assertEqual(self.results(), [6, 0])
        self.eventually(lambda: self.culprits(self.folder / "b"), [("aborted", 1, 1)])

    def test_version_1_opens(self):
        text = self.why("--trace", STORED)
        self.assertIn("rank 1 (pid 1001 on node1) is stopped. That holds up 1 more.", text)
        self.assertRegex(text, r"waited [\d.]+ s for rank 1 in collective 2, AllReduce\(1000 float")
        sent, received = self.weft_json("stats", STORED)["processes"][0]["connections"]
        self.assertEqual((sent["direction"], sent["peer_host"]), ("send", "node1"))
        self.assertEqual((received["oldest"]["awaits"], received["bytes"]), ("data", 4064))
        self.assertEqual([lane["rail"] for lane in sent["lanes"]], ["lo"])

    def test_files_that_are_no_dumps_are_refused_with_the_cause(self):
        good, path = min(STORED.iterdir()).read_bytes(), self.folder / "x.dump"
        for content, clue in (
            (b"", "not a trace"),
            (good[:1000], "cut off"),
            (good[:8] + struct.pack("<I", 2) + good[12:], "a later release"),
            (good + bytes(16 << 20), "over 16 MiB"),
        ):
            path.write_bytes(content)
            self.assertIn(clue, self.weft("why", path, status=1).stderr)
        self.assertIn("WEFT_TRACE_DIR", self.weft("why", status=1).stderr)
        self.assertIn("No such", self.weft("why", self.folder / "none", status=1).stderr)
        self.assertIn("cannot save", self.weft("why", STORED, "--save", path, status=1).stderr)
        self.weft("why", "--json", "--trace", status=2)
