"""The recorder and `weft replay`. Forged files follow docs/replay.md, and no code of Weft's."""

import json
import os
import shutil
import signal
import socket
import struct
import subprocess
from collections import Counter

from common import BIN, LIB, PATIENCE, SOURCE, Case

JOB = BIN / "test-recorded-job"
FIXTURE = SOURCE / "tests/cli/recording-v1/job.rec"
FIELDS = (
    "call result items comm stream graph send recv bias count type op root peer rank ranks color "
    "key flags memory bytes handle residence state id gpu device blocking max_ctas pid token"
)
PROCESS, RETURN, MADE, ALL_REDUCE, SEND, RECV, ALL_TO_ALL_V = 1, 2, 3, 4, 12, 13, 15
GROUP_START, GROUP_END, INIT_RANK, SPLIT = 17, 18, 21, 23

# The rows that a replay of the scene "everything" gives, as (call, ranks, bytes, in place): count.
ROWS = {
    ("AllReduce", 2, 456, True): 1,
    ("AllReduce", 2, 460, True): 1,
    ("AllReduce", 3, 400, False): 1,
    ("AllReduce", 3, 400, True): 3,
    ("AllReduce", 3, 444, True): 1,
    ("AllReduceWithBias", 3, 404, False): 1,
    ("Broadcast", 3, 102, False): 1,
    ("Broadcast", 3, 103, True): 1,
    ("Reduce", 3, 208, False): 1,
    ("AllGather", 3, 1260, True): 1,
    ("ReduceScatter", 3, 1272, True): 1,
    ("AlltoAll", 3, 1284, False): 1,
    ("Gather", 3, 1296, False): 1,
    ("Scatter", 3, 1308, False): 1,
    ("Send", 3, 440, False): 3,
    ("Recv", 3, 440, False): 3,
    ("AllToAllv", 3, 24, False): 1,
    ("AllGatherv", 3, 12, False): 1,
}
RANK_2 = """CommInitRank MemAlloc CommRegister CommWindowRegister AllReduce AllReduce AllReduce
    AllReduce AllReduceWithBias Broadcast Broadcast Reduce AllGather ReduceScatter AlltoAll Gather
    Scatter AllReduce AllToAllv AllGatherv GroupStart Send GroupStart Recv GroupEnd GroupEnd
    RedOpCreatePreMulSum AllReduce RedOpDestroy GroupStart AllReduce GroupSimulateEnd Broadcast
    CommCount CommUserRank CommCuDevice CommSplit AllReduce CommDestroy CommShrink AllReduce
    CommRevoke CommAbort CommWindowDeregister CommDeregister CommFinalize CommDestroy MemFree"""


def rows(report):
    return {
        (r["call"], r["ranks"], r["bytes"], r["in_place"]): r["count"] for r in report["results"]
    }


def notes(report):
    return "\n".join(note["text"] for note in report["notes"])


def calls_of(document, rank):
    """Returns the calls of the process that had this rank in its first communicator."""
    first = next(c for c in document["calls"] if c["call"] == "CommInitRank" and c["rank"] == rank)
    return [call for call in document["calls"] if call["process"] == first["process"]]


class Forged:
    """One rank's file, which starts with communicator 1."""

    def __init__(self, rank, ranks=2, host=b"node"):
        self.rank, self.ranks = rank, ranks
        self.data = b"WEFTREC\n" + struct.pack("<Q", 1)
        self.add(PROCESS, host, items=len(host), pid=100 + rank, token=rank)
        self.make(1)

    def add(self, kind, tail=b"", later=(), thread=1, **fields):
        """`later` are the values of fields that this release does not know."""
        words = {FIELDS.split().index(name): value for name, value in fields.items()}
        words.update(enumerate(later, 50))
        body = b"".join(struct.pack("<Q", words[bit] % 2**64) for bit in sorted(words)) + tail
        body += bytes(-len(body) % 8)
        offset, present = len(self.data), sum(1 << bit for bit in words)
        rest = struct.pack("<IIIQQ", 32 + len(body), kind, thread, 1000 + offset, present) + body
        check = 2166136261  # FNV-1a
        for byte in rest:
            check = (check ^ byte) * 16777619 % 2**32
        self.data += struct.pack("<I", check) + rest
        return offset

    def call(self, kind, *tail, comm=1, **fields):
        self.add(RETURN, call=self.add(kind, *tail, comm=comm, **fields))
        return self

    def make(self, handle, kind=INIT_RANK, **fields):
        call, after = self.add(kind, **fields), (self.rank + 1) % self.ranks
        made = dict(comm=handle, id=handle, rank=self.rank, ranks=self.ranks)
        self.add(MADE, call=call, token=after, pid=100 + after, **made)
        self.add(RETURN, call=call)
        return self

    def reduce(self, count=8, **fields):
        return self.call(ALL_REDUCE, count=count, send=4096, recv=4096, **fields)


class ReplayCase(Case):
    def environment(self, **settings):
        return super().environment(**{"WEFT_DEVICE": "cpu", "RCCL_REPLAY_FILE": None, **settings})

    def record(self, scene, program=JOB, **settings):
        self.run_program(program, scene, WEFT_RECORD=self.folder / "job.rec", **settings)
        return self.folder / "job.rec"

    def files(self):
        return sorted(self.folder.glob("job.*"))

    def forge(self, *files):
        for index, file in enumerate(files):
            (self.folder / f"job.{100 + index}.node.rec").write_bytes(getattr(file, "data", file))
        return self.folder / "job.rec"

    def convert(self, recording, form="json"):
        return json.loads(self.weft("replay", recording, "--convert", form).stdout.encode())

    def replay(self, *arguments, **options):
        return self.weft_json("replay", *arguments, **options)

    def check_everything(self, recording):
        calls = calls_of(self.convert(recording), 2)
        self.assertEqual([call["call"] for call in calls], RANK_2.split())
        first = {call["call"]: call for call in reversed(calls)}
        for name, wanted in {
            "AllReduce": dict(count=100, type="float", op="sum", graph=0, result=0),
            "Reduce": dict(count=104, type="half", op="avg", root=0, recv="0x0"),
            "Send": dict(peer=0, send=first["MemAlloc"]["handle"]),
            "AllReduceWithBias": dict(bias=hex(int(first["MemAlloc"]["handle"], 16) + 2000)),
            "AllToAllv": dict(send_counts=[0, 1, 2], send_displacements=[20, 10, 0]),
            "AllGatherv": dict(recv_counts=[0, 1, 2], recv_displacements=[20, 10, 0]),
            "CommSplit": dict(color=5, key=-2, comm=first["CommInitRank"]["made"][0]["comm"]),
            "CommShrink": dict(excluded=[1]),
            "CommRegister": dict(bytes=4096, handle=first["CommDeregister"]["handle"]),
            "RedOpDestroy": dict(op="premulsum", handle=first["RedOpCreatePreMulSum"]["handle"]),
        }.items():
            self.assertEqual({key: first[name][key] for key in wanted}, wanted, name)
        self.assertEqual(first["AllToAllv"]["recv_displacements"], [0, 4, 8])
        self.assertEqual([(m["rank"], m["ranks"]) for m in first["CommSplit"]["made"]], [(0, 2)])
        self.assertNotEqual(first["AllReduce"]["stream"], "0x0")
        self.assertEqual([call["root"] for call in calls if call["result"]], [7])
        report = self.replay(recording)
        self.assertEqual((rows(report), report["recorded"], report["replayed"]), (ROWS, 67, 61))
        return report


class Recorder(ReplayCase):
    def test_one_sided_calls_are_recorded_and_a_replay_says_that_it_leaves_them_out(self):
        recording = self.record("puts")
        calls = calls_of(self.convert(recording), 0)[2:]
        names = (
            "CommWindowRegister GroupStart PutSignal Signal Signal GroupEnd WaitSignal AllReduce"
        )
        self.assertEqual([call["call"] for call in calls[:8]], names.split())
        wanted = dict(count=5, type="float", peer=1, offset=128, handle=calls[0]["handle"])
        self.assertEqual({key: calls[2][key] for key in wanted}, wanted)
        self.assertEqual(calls[6]["descriptors"], [2, 1, 0, 0, 1, 0, 0, 0])
        report = self.replay(recording)
        self.assertEqual(rows(report), {("AllReduce", 2, 32, True): 1})
        self.assertIn("puts, signals or waits (4), which are left out", notes(report))

    def test_every_call_is_recorded_in_private_files_without_data(self):
        report = self.check_everything(self.record("everything"))
        for row in report["results"]:
            share = {"AllReduce": 2 - 2 / row["ranks"], "AllGather": 2 / 3, "Send": 1}
            if row["call"] in share:
                rate = row["bytes"] * share[row["call"]] / row["microseconds"] / 1e3
                self.assertAlmostEqual(row["bus_gbyte_per_s"] / rate, 1, 4)
        self.assertEqual(len(self.files()), 3)
        for file in self.files():
            self.assertEqual(file.name.split(".", 2)[2], f"{socket.gethostname()}.rec")
            self.assertEqual(file.stat().st_mode & 0o777, 0o600)
            self.assertNotIn(b"buffers hold", file.read_bytes())

    def test_a_grow_and_a_config_are_replayed_and_a_suspension_is_passed_over(self):
        recording = self.record("growth")
        last = {call["call"]: call for call in self.convert(recording)["calls"]}
        self.assertLessEqual({"CommGetUniqueId", "CommSuspend", "CommResume"}, last.keys())
        self.assertEqual([(m["rank"], m["ranks"]) for m in last["CommGrow"]["made"]], [(2, 3)])
        reduce = last["AllReduce"]
        self.assertEqual((reduce["alg_selection"], reduce["max_ctas"]), ("halving", 3))
        log = self.folder / "log"
        report = self.replay(
            recording, NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="NET", NCCL_DEBUG_FILE=log
        )
        self.assertEqual(rows(report), {("AllReduce", 3, 256, True): 1})
        self.assertIn("calls that never ran (1)", notes(report))
        self.assertIn("rank 2 plans AllReduce by Halving", log.read_text())

    def test_threads_are_ranks(self):
        recording = self.record("threads")
        calls = [c for c in self.convert(recording)["calls"] if c["call"] == "AllReduce"]
        self.assertEqual([*Counter((c["thread"], c["comm"]) for c in calls).values()], [20] * 3)
        self.assertEqual(rows(self.replay(recording)), {("AllReduce", 3, 256, True): 20})

    def test_non_blocking_communicators_pass_between_threads_under_a_watchdog(self):
        recording = self.record("trainer")
        calls = calls_of(self.convert(recording), 1)
        polls = [call for call in calls if call["call"] == "CommGetAsyncError"]
        self.assertTrue(0 < len(polls) < 50, "of over 1000, only new answers are kept")
        wanted = {("AllReduce", 2, 1024, True): 10, ("Broadcast", 2, 8, True): 2}
        self.assertEqual(rows(self.replay(recording)), wanted)

    def test_a_forked_child_has_a_file_of_its_own_if_it_makes_a_call(self):
        (self.folder / "a.b").mkdir()
        self.run_program(JOB, "forks", RCCL_REPLAY_FILE=self.folder / "a.b/job")
        document = self.convert(self.folder / "a.b/job")
        lists = [
            [call["call"] for call in document["calls"] if call["process"] == index]
            for index in range(len(document["processes"]))
        ]
        self.assertEqual(sorted(lists), [["GroupStart", "GroupEnd", "CommDestroy"], ["MemFree"]])
        for process in document["processes"]:
            self.assertTrue(process["file"].endswith(f"/job.{process['pid']}.{process['host']}"))

    def test_nothing_is_written_or_said_unless_it_is_asked_for(self):
        result = self.run_program("env", "-C", self.folder, JOB, "forks")
        self.assertEqual((result.stderr, [*self.folder.iterdir()]), ("", []))

    def test_a_recorder_that_cannot_write_warns_once_and_the_job_goes_on(self):
        result = self.run_program(JOB, "threads", WEFT_RECORD=self.folder / "none/job.rec")
        self.assertEqual(result.stderr.count("cannot record to"), 1)
        recording = self.folder / "job.rec"
        result = self.run_program(JOB, "full", WEFT_RECORD=recording)
        self.assertEqual(result.stderr.count("File too large"), 1)
        self.assertEqual(self.files()[0].stat().st_size, 700)
        self.assertGreater(len(self.convert(recording)["calls"]), 3)

    def test_a_killed_job_keeps_the_call_that_hung_and_replays_up_to_it(self):
        recording = self.folder / "job.rec"

        def results():
            """Counts the all-reduces by their results, once both files have their first records."""
            if sum(file.stat().st_size > 100 for file in self.files()) < 2:
                return None
            calls = self.convert(recording)["calls"]
            return Counter(call["result"] for call in calls if call["call"] == "AllReduce")

        env = self.environment(WEFT_RECORD=recording)
        job = subprocess.Popen([JOB, "hang"], env=env, start_new_session=True)
        try:
            self.eventually(results, {0: 6, None: 1})
        finally:
            os.killpg(job.pid, signal.SIGKILL)
            job.wait()
        text = self.weft("replay", recording).stdout
        self.assertRegex(text, r"\n  AllReduce +2 +32 +float +yes +3 +[\d.]+ +[\d.]+\n")
        self.assertIn("Replayed 6 of 7 calls, as far as all ranks go", text)
        self.assertRegex(text, r"rank 1 \(.*\) does not get as far as collective 4 ")
        self.assertIn("ends before AllReduce returns", text)
        slices = [e for e in self.convert(recording, "perfetto")["traceEvents"] if e["ph"] == "X"]
        (hung,) = (e for e in slices if e["args"]["result"] is None)
        self.assertAlmostEqual(hung["ts"] + hung["dur"], max(e["ts"] + e["dur"] for e in slices), 2)


class Replay(ReplayCase):
    def test_a_recording_of_version_1_still_opens(self):
        self.check_everything(FIXTURE)

    def test_the_replay_makes_the_recorded_calls_in_their_groups_and_places(self):
        def comparable(calls):
            def in_place_offset(call):
                distance = int(call.get("recv", "0"), 16) - int(call.get("send", "0"), 16)
                return distance if abs(distance) in (0, 840, 848) else None

            keys = ("call", "count", "type", "op", "root", "peer", "color", "key", "excluded")
            return [
                (
                    *map(c.get, keys),
                    c.get("send_counts"),
                    c.get("recv_displacements"),
                    in_place_offset(c),
                )
                for c in calls
                if ("type" in c and c.get("count") not in (0, 112, 113) and not c["result"])
                or c["call"] in ("CommSplit", "CommShrink")
            ]

        self.replay(FIXTURE, WEFT_RECORD=self.folder / "again.rec")
        again = calls_of(self.convert(self.folder / "again.rec"), 2)
        again = [call for call in again if call["thread"] != again[0]["thread"]]
        self.assertEqual(comparable(again), comparable(calls_of(self.convert(FIXTURE), 2)))
        names = " ".join(call["call"] for call in again)
        self.assertIn("GroupStart Send Recv GroupEnd", names)
        self.assertIn("MemAlloc CommRegister", names)

    def test_it_does_not_record_into_what_it_replays(self):
        recording = self.forge(Forged(0, 1).reduce())
        self.replay(recording, WEFT_RECORD=recording, RCCL_REPLAY_FILE=recording)
        self.assertEqual(len(self.files()), 1)

    def test_under_a_launcher(self):
        launcher = dict(WORLD_SIZE="3", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(os.getpid()))
        ranks = [
            subprocess.Popen(
                [BIN / "weft", "replay", FIXTURE, "--json"],
                env=self.environment(RANK=rank, **launcher),
                stdout=subprocess.PIPE,
            )
            for rank in "012"
        ]
        outputs = [rank.communicate(timeout=PATIENCE)[0] for rank in ranks]
        self.assertEqual([rank.returncode for rank in ranks], [0] * 3)
        self.assertEqual((rows(json.loads(outputs[0])), outputs[1:]), (ROWS, [b"", b""]))
        launcher.update(RANK="0", WORLD_SIZE="1")
        self.assertIn("needs 3 proc", self.weft("replay", FIXTURE, status=2, **launcher).stderr)

    def test_on_the_simulated_gpu_with_a_captured_call(self):
        simulated = LIB.parent / "tests/gpu/simulated"
        if not (simulated / "libweft.so").exists():
            self.skipTest("the simulated GPU needs CUDA's headers")
        settings = dict(LD_LIBRARY_PATH=simulated, WEFT_DEVICE=None)
        recording = self.record("graph", BIN / "test-recorded-job-simulated", **settings)
        calls = calls_of(self.convert(recording), 1)
        self.assertEqual([c["graph"] > 0 for c in calls if "graph" in c], [False, True])
        self.assertEqual([(m["gpu"], m["device"]) for m in calls[0]["made"]], [(1, 1)])
        (self.folder / "bin").mkdir()  # the command opens the modules that are beside it
        (self.folder / LIB.name).symlink_to(simulated)
        weft = shutil.copy(BIN / "weft", self.folder / "bin")
        again = self.folder / "again.rec"
        command = [weft, "replay", "--gpu", "--json", recording]
        report = json.loads(self.run_program(*command, WEFT_RECORD=again, **settings).stdout)
        self.assertEqual((report["memory"], report["replayed"]), ("gpu", 4))
        made = [m for call in calls_of(self.convert(again), 1) for m in call.get("made", ())]
        self.assertEqual([(m["gpu"], m["device"]) for m in made], [(0, 0), (1, 1)])

    def test_calls_that_returned_at_once_on_a_gpu_do_not_hang_on_host_memory(self):
        files = [Forged(rank).make(2) for rank in (0, 1)]
        for rank, file in enumerate(files):
            file.reduce(comm=1 + rank).reduce(comm=2 - rank)
            file.call(SEND, count=1 << 22, peer=1 - rank)
            file.call(SEND, count=1, peer=1 - rank, comm=1 + rank)  # nobody receives it
            file.call(RECV, count=1 << 22, peer=1 - rank)
        report = self.replay(self.forge(*files))
        self.assertEqual((report["replayed"], report["recorded"]), (8, 10))

    def test_ranks_that_wait_for_each_other_or_disagree_are_named(self):
        stuck = Forged(0).reduce().call(RECV, peer=1).reduce()
        report = self.replay(self.forge(stuck, Forged(1).reduce().reduce().call(SEND, peer=0)))
        self.assertEqual(report["replayed"], 2)
        self.assertIn("100.node.rec stops at a call of Recv whose partners wait", notes(report))
        report = self.replay(self.forge(Forged(0).reduce().reduce(5), Forged(1).reduce().reduce(6)))
        self.assertEqual(report["replayed"], 2)
        self.assertRegex(notes(report), "0's AllReduce of 5 .* 1's AllReduce of 6 .* collective 2")

    def test_a_message_may_have_the_same_bytes_under_two_types_and_a_reduction_may_not(self):
        floats = Forged(0).call(SEND, peer=1, count=2, type=7).reduce(2, type=7)
        octets = Forged(1).call(RECV, peer=0, count=8, type=0).reduce(8, type=0)
        report = self.replay(self.forge(floats, octets))
        self.assertEqual(rows(report), {("Send", 2, 8, False): 1, ("Recv", 2, 8, False): 1})
        self.assertRegex(notes(report), "0's AllReduce of 2 float .* 1's AllReduce of 8 ")

    def test_a_cut_in_a_group_or_in_a_split_takes_what_needs_them(self):
        ahead = Forged(0).reduce().call(GROUP_START).reduce().call(GROUP_END)
        report = self.replay(self.forge(ahead, Forged(1).reduce().call(GROUP_START).reduce()))
        self.assertEqual((report["replayed"], report["recorded"]), (2, 4))
        ahead, behind = Forged(0).reduce().make(2, SPLIT, comm=1).reduce(comm=2), Forged(1).reduce()
        behind.add(SPLIT, comm=1)
        report = self.replay(self.forge(ahead, behind))
        self.assertEqual((report["replayed"], report["recorded"]), (2, 3))
        self.assertIn("101.node.rec ends before CommSplit returns", notes(report))

    def test_a_file_cut_at_any_byte_opens_up_to_its_last_whole_record(self):
        whole, start = Forged(1).reduce().reduce().data, len(Forged(1).reduce().data)
        cuts = range(start, len(whole))
        document = self.convert(self.forge(*(whole[:cut] for cut in cuts)))
        counts = Counter(call["process"] for call in document["calls"])
        found = [(counts[i], p["torn_bytes"]) for i, p in enumerate(document["processes"])]
        self.assertEqual(found, [(2, n) for n in range(64)] + [(3, n) for n in range(40)])
        for file in self.files():
            file.unlink()
        report = self.replay(self.forge(Forged(0).reduce().reduce(), whole[: start + 50]))
        self.assertEqual((report["replayed"], report["recorded"]), (2, 3))
        self.assertIn("cut off 50 bytes into a record", notes(report))

    def test_unknown_kinds_and_longer_records_are_skipped(self):
        file = Forged(0, 1).call(999, b"anything")
        file.call(ALL_REDUCE, b"more", later=(1, 2), count=3)
        file.call(ALL_TO_ALL_V, struct.pack("<5Q", 7, 0, 7, 0, 99), later=(1,), items=1, send=512)
        report = self.replay(self.forge(file))
        self.assertEqual([row["bytes"] for row in report["results"]], [3, 7])
        self.assertIn("records that only a later Weft knows (1)", notes(report))

    def test_odd_characters_leave_json_valid(self):
        path = os.fsencode(self.folder) + b'/"\\\n\xff\xc3\xa9.rec'
        with open(path, "wb") as file:
            file.write(Forged(0, 1, host=b'a"\\\t\xfe\xc3\xbc').reduce().data[:-1])
        name = '"\\\n\ufffd\xe9.rec'
        (process,) = self.convert(path)["processes"]
        self.assertEqual(process["host"], 'a"\\\t\ufffd\xfc')
        self.assertEqual(process["file"], f"{self.folder}/{name}")
        self.assertEqual(self.convert(path, "Perfetto")["traceEvents"][0]["args"]["name"], name)
        self.assertIn(name, notes(self.replay(path)))


class BadInput(ReplayCase):
    def refused(self, *arguments, status=1):
        result = self.weft("replay", *arguments, status=status)
        self.assertEqual(result.stdout, "")
        return result.stderr

    def test_each_kind_of_bad_file_is_named_with_its_cure(self):
        good = Forged(0, 1).reduce().data
        rccl = struct.pack("<4idQ2i", 4242, 4242, 0, 0, 1.5, 0, 0, 18).ljust(160, b"\0")
        for file, wanted in (
            (b"", "ends before its first record. Copy it again"),
            (b'{"calls": []}', "is not a recording of Weft's.*WEFT_RECORD"),
            (rccl * 2, "RCCL's own recording.*WEFT_RECORD"),
            (good[:8] + b"\2" + good[9:], "version 2.*Use a later Weft"),
            (good[:-50] + b"\xff" + good[-49:], f"fails its check.*truncate -s {len(good) - 104}"),
            (good + b"\xff" * 64, f"byte {len(good)} has an impossible size"),
            (Forged(0, 1).call(ALL_TO_ALL_V, items=2**61), "too short for its fields and lists"),
            (Forged(0, 2**40), "there is no rank 0 of 1099511627776"),
            (Forged(0, 1).reduce(2**60), "AllReduce has a count.*--convert json"),
            (Forged(0, 1).reduce(type=77), "AllReduce has a count, type"),
            (Forged(0, 1).reduce(2**44, type=8), "need 131072 GiB.*more hosts"),
        ):
            with self.subTest(wanted):
                self.assertRegex(self.refused(self.forge(file)), wanted)

    def test_files_that_are_missing_repeated_or_of_another_run(self):
        first, second, third = sorted(FIXTURE.parent.iterdir())
        missing = f"rank 1 of 3 is missing: that was process {second.name.split('.')[1]} on node"
        self.assertIn(missing, self.refused(first, third))
        self.assertIn("Name each process's file once", self.refused(FIXTURE, first))
        self.assertIn("/no.PID.HOST.rec", self.refused(self.folder / "no.rec"))
        self.assertIn("not a plain file", self.refused("/dev/null"))
        self.assertIn("2 jobs", notes(self.replay(FIXTURE, self.forge(Forged(0, 1)))))

    def test_usage(self):
        self.assertIn("Example: WEFT_RECORD=", self.weft("replay", "--help").stdout)
        self.assertIn("name a recording", self.refused(status=2))
        self.assertIn("json perfetto", self.refused(FIXTURE, "--convert=csv", status=2))
        self.assertIn("--gpu", self.refused(FIXTURE, "--convert=json", "--gpu", status=2))
