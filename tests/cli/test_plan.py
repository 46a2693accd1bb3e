"""`weft plan`: proving schedules, and explaining choices."""

from common import SOURCE, Case

OWN = SOURCE / "tests/data"
PUBLIC = SOURCE.parent / "shared/data"

SWAP = """<algo name="swap" coll="allgather" ngpus="2" nchannels="1" nchunksperloop="2" inplace="0">
<gpu id="0"><tb id="0" send="1" recv="1" chan="0">
  <step s="0" type="cpy" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1"/>
  <step s="1" type="s" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1"/>
  <step s="2" type="r" srcbuf="i" srcoff="0" dstbuf="o" dstoff="1" cnt="1"/>
</tb></gpu>
<gpu id="1"><tb id="0" send="0" recv="0" chan="0">
  <step s="0" type="cpy" srcbuf="i" srcoff="0" dstbuf="o" dstoff="1" cnt="1"/>
  <step s="1" type="r" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1"/>
  <step s="2" type="s" srcbuf="i" srcoff="0" dstbuf="o" dstoff="1" cnt="1"/>
</tb></gpu>
</algo>
"""
GPU_AND_NIC = """<pci busid="0000:{0}0:00.0">
  <pci busid="0000:{0}1:00.0"><gpu rank="0" sm="90">
    <nvlink target="0000:ff:00.0" count="18" tclass="0x068000"/></gpu></pci>
  <pci busid="0000:{0}2:00.0"><nic><net name="nic&quot;{0}" dev="{0}" speed="400000"/></nic></pci>
</pci>"""
DEVICES = GPU_AND_NIC.format(1) + GPU_AND_NIC.format(2)
HOST = f'<system version="1"><cpu numaid="0">{DEVICES}</cpu></system>'


class PlanCase(Case):
    def file(self, text):
        path = self.folder / "file.xml"
        path.write_bytes(text.encode())
        return path


class Check(PlanCase):
    def refusal(self, text):
        return self.weft("plan", "check", self.file(text), status=1).stderr

    def test_a_right_schedule_is_described_however_it_was_saved(self):
        for text in (SWAP, "\ufeff<!-- mine -->\r\n" + SWAP.replace("\n", "\r\n")):
            said = self.weft("plan", "check", self.file(text)).stdout
            self.assertIn("is right: AllGather of 2 ranks, out of place, in 2 chunks", said)

    def test_faults_name_their_rank_and_step_or_their_line(self):
        stuck = SWAP.replace('s="1" type="s"', 's="1" type="r"', 1)
        stuck = stuck.replace('s="2" type="r"', 's="2" type="s"', 1)
        self.assertRegex(self.refusal(stuck), r"rank 0, block 0, step 1 \(line 4\) waits for ever")
        wrong = SWAP.replace('dstoff="1"', 'dstoff="0"', 1)
        self.assertRegex(self.refusal(wrong), r"rank 0.* step 2")
        self.assertIn("line 5", self.refusal(SWAP[: SWAP.index(' s="2"')]))
        self.assertIn("DOCTYPE", self.refusal('<!DOCTYPE algo [<!ENTITY a "b">]>' + SWAP))

    def test_one_bad_file_of_several_fails_and_all_are_read(self):
        result = self.weft("plan", "check", self.folder / "none", self.file(SWAP), status=1)
        self.assertIn("cannot open", result.stderr)
        self.assertIn("is right", result.stdout)
        self.weft("plan", "check", status=2)


class Show(PlanCase):
    def show(self, *arguments, **options):
        return self.weft_json("plan", "show", *arguments, "--topo", self.file(HOST), **options)

    def test_the_choice_is_the_least_time_and_the_loads_are_even(self):
        plan = self.show("all_gather", "--hosts", "4", "--size", "8M", NCCL_ALGO="Ring")
        self.assertEqual((plan["format"], plan["ranks"], plan["crossing"]), ("weft-plan", 8, 0))
        each = {"sent": 7 << 19, "received": 7 << 19}
        self.assertEqual(plan["rails"], [{"nic": 'nic"1', **each}, {"nic": 'nic"2', **each}])
        self.assertEqual([ring["ranks"] for ring in plan["rings"]], [[0, 1], [1, 0]])
        small, large = (self.show("all_reduce", "--hosts=64", "--size", s) for s in ("8", "4G"))
        self.assertNotEqual(small["algorithm"], large["algorithm"])
        for plan in (small, large):
            times = plan["microseconds"]
            self.assertEqual(plan["algorithm"], min(times, key=times.get))

    def test_it_follows_nccl_algo_for_each_collective(self) -> None:
        for collective, algorithm in (("all_reduce", "Tree"), ("all_gather", "Ring")):
            plan = self.show(collective, NCCL_ALGO="NVLS,ring;allreduce:tree")
            self.assertEqual(list(plan["microseconds"]), [algorithm])

    def test_it_follows_the_settings_for_rails_and_channels(self):
        self.assertGreater(self.show("alltoall")["relayed"], 0)
        self.assertGreater(self.show("alltoall", NCCL_PXN_DISABLE="1")["crossing"], 0)
        for setting, count in (("NCCL_MIN_NCHANNELS", 6), ("NCCL_MAX_NCHANNELS", 1)):
            plan = self.show("all_reduce", NCCL_ALGO="Ring", **{setting: str(count)})
            self.assertEqual(len(plan["rings"]), count)

    def test_the_text_has_times_rings_and_loads(self):
        show = ("plan", "show", "All-Gather", "--topo", self.file(HOST))
        text = self.weft(*show, NCCL_ALGO="Ring").stdout
        self.assertRegex(text, r"Ring +[\d.]+ us on +\d+ blocks  chosen\n")
        self.assertIn(' 0  nic"1 > 0 1 > nic"2\n', text)
        self.assertRegex(text, r'nic"2 +25165824 +25165824\n0 bytes cross')

    def test_blocks_follow_the_size_the_gpu_and_the_limit_on_channels(self):
        def show(machine, size, **settings):
            options = ("--topo", OWN / f"topo/{machine}-8gpu.xml", "--hosts=1", "--size", size)
            return self.weft_json("plan", "show", "all_reduce", *options, **settings)

        large, limited = show("nvswitch", "1G"), show("nvswitch", "1G", NCCL_MAX_NCHANNELS="4")
        self.assertEqual((large["blocks"], large["max_blocks"], limited["blocks"]), (32, 32, 4))
        self.assertEqual(show("nvswitch", "8")["blocks"], 1)
        self.assertEqual(show("xgmi-mesh", "1G")["max_blocks"], 72)
        self.assertGreater(
            min(limited["microseconds"].values()), 2 * limited["microseconds_without_blocks"]
        )

    def check_4096_ranks(self, folder):
        paths = sorted(folder.glob("topo/*.xml"))
        self.assertTrue(paths)
        for path in paths:
            options = ("--topo", path, "--per-host=4", "--hosts=1024", "--size=1")
            self.assertEqual(self.weft_json("plan", "show", "all_reduce", *options)["ranks"], 4096)

    def test_every_own_machine_is_planned_for_4096_ranks(self):
        self.check_4096_ranks(OWN)

    def test_every_public_machine_is_planned_for_4096_ranks(self):
        if not PUBLIC.is_dir():
            self.skipTest(f"the public data is absent: there is no {PUBLIC}")
        self.check_4096_ranks(PUBLIC)

    def test_bad_usage_says_what_to_change(self):
        for arguments, clue in (
            (["allsum"], "reduce_scatter"),
            (["reduce", "--per-host=3"], "a host has 2 GPUs"),
            (["reduce", "--hosts=65536"], "2 to 65536 ranks"),
        ):
            result = self.weft("plan", "show", *arguments, "--topo", self.file(HOST), status=2)
            self.assertIn(clue, result.stderr)
