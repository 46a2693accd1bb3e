"""`weft topo`: files, this host, pictures and refusals."""

import json
import os
import random
import shutil
from xml.etree import ElementTree

from common import BIN, LIB, SIMULATED, SOURCE, Case

OWN = SOURCE / "tests/data/topo"
PUBLIC = SOURCE.parent / "shared/data/topo"
ODD_NAME = 'a"];\\N <b>&amp; é'

HOST = """<system version="1">
<cpu numaid="0" affinity="00000001,0000000f">
  <pci busid="0000:01:00.0" link_speed="16 GT/s" link_width="16">
    <pci busid="0000:11:00.0">
      <gpu rank="1" sm="80"><nvlink target="0000:10:00.0" count="4"/></gpu>
    </pci>
    <pci busid="0000:21:00.0"><nic><net name="near" dev="0" speed="200000"/></nic></pci>
  </pci>
</cpu>
<cpu numaid="1">
  <pci busid="0000:10:00.0"><gpu rank="0" sm="80"/></pci>
  <pci busid="0000:12:00.0"><gpu sm="80"/></pci>
  <nic><net name="a&quot;];\\N &lt;b>&amp;amp; é" dev="1" speed="200000"/></nic>
</cpu>
</system>"""

SKELETON = """<system version="1"><cpu numaid="0">
<pci busid="ffff:ff:01.0">
  <pci busid="0001:00:00.0" class="0x030200"/><pci busid="0102:00:00.0" class="0x020700"/>
</pci>
<pci busid="0101:00:00.0" class="0x020700"/><pci busid="0200:00:00.0"/>
</cpu></system>"""


def classes(paths):
    return " ".join(path["class"] for path in paths)


class TopoCase(Case):
    def file(self, text):
        path = self.folder / "topo.xml"
        path.write_text(text, encoding="utf-8")
        return path


class Files(TopoCase):
    def test_the_text_has_the_tree_the_paths_and_each_gpus_nic(self):
        text = self.weft("topo", self.file(HOST)).stdout
        self.assertIn("  CPU 0: processors 0-3,32\n    switch 0000:01:00.0: PCIe 24 GB/s\n", text)
        self.assertIn("\n      GPU1 0000:11:00.0: sm_80, rank 1, NVLink x4\n", text)
        self.assertIn("GPU 0000:12:00.0: sm_80, left out: it has no rank", text)
        self.assertRegex(text, r"GPU0 +- +NVL +PHB +SYS\nGPU1 +NVL +- +SYS +PIX\n")
        self.assertIn("GPU1 uses NIC1 near (PIX)", text)

    def test_json_has_a_version_and_keeps_names(self):
        topo = self.weft_json("topo", self.file(HOST))
        self.assertEqual((topo["format"], topo["version"]), ("weft-topo", 1))
        self.assertEqual([nic["name"] for nic in topo["hosts"][0]["nics"]], [ODD_NAME, "near"])
        self.assertEqual([gpu["nics"] for gpu in topo["gpus"]], [[0], [1]])
        self.assertEqual(topo["gpus"][0]["paths_to_gpus"][1], {"class": "NVL", "gb_per_s": 80})
        gpu = next(item for item in topo["tree"] if item["bus"] == "0000:11:00.0")
        self.assertEqual(topo["tree"][gpu["parent"]]["bus"], "0000:01:00.0")

    def test_a_skeleton_is_shown_as_far_as_it_goes(self):
        text = self.weft("topo", self.file(SKELETON)).stdout
        self.assertIn("GPU0 0001:00:00.0: presumed", text)
        self.assertIn("device 0200:00:00.0", text)
        self.assertIn("GPU0 uses NIC1 0102:00:00.0 (PIX)", text)
        self.assertIn("NCCL_TOPO_FILE=FILE weft topo completes it", text)
        self.assertNotIn("<gpu", self.weft("topo", self.file(SKELETON), "--xml").stdout)

    def test_only_the_hosts_of_a_clique_reach_each_other_by_nvlink(self):
        hosts = "".join(
            f'<cpu host_hash="{host}"><pci busid="0:1:0.0"><gpu rank="0" clique="{clique}">'
            '<nvlink tclass="0x068000" count="18"/></gpu></pci></cpu>'
            for host, clique in ((1, 7), (2, 7), (3, 8))
        )
        gpus = self.weft_json("topo", self.file(f'<system version="1">{hosts}</system>'))["gpus"]
        self.assertEqual([gpu["host"] for gpu in gpus], [0, 1, 2])
        self.assertEqual(classes(gpus[0]["paths_to_gpus"]), "LOC NVL NET")

    def test_a_picture_shows_names_as_they_are(self):
        if not shutil.which("dot"):
            self.skipTest("Graphviz is not installed")
        picture = self.folder / "it's $(a) picture.SVG"
        self.weft("topo", self.file(HOST), "--picture", picture)
        texts = list(ElementTree.parse(picture).getroot().itertext())
        self.assertIn(f"NIC0 {ODD_NAME}", texts)
        self.assertIn("gpu0--gpu1", texts)
        self.assertIn("gpu1--nic0_1", texts)

    def test_without_graphviz_there_is_still_its_language(self):
        path, bare = self.file(HOST), {"PATH": str(self.folder)}
        refusal = self.weft("topo", path, "--picture", self.folder / "a.png", status=1, **bare)
        self.assertIn("install Graphviz, or use --dot", refusal.stderr)
        self.assertIn("gpu0 -- gpu1", self.weft("topo", path, "--dot", **bare).stdout)

    def test_mistakes_are_named(self):
        for arguments, status, cause in (
            ([self.file(HOST[:150])], 1, "topo.xml, line 4: this is not whole"),
            ([self.folder / "none.xml"], 1, "none.xml: No such file"),
            (["--picture", "a.bmp"], 2, "must end in .svg, .png or .pdf"),
            (["--json", "--dot"], 2, "choose one"),
            (["a", "b"], 2, "unexpected argument 'b'"),
        ):
            self.assertIn(cause, self.weft("topo", *arguments, status=status).stderr)
        self.assertIn("Example: weft topo", self.weft("topo", "--help").stdout)

    def check_file(self, path, nics, paths):
        """Check each GPU's NIC and the first GPU's paths, also written back in another order."""
        topo = self.weft_json("topo", path)
        self.assertEqual([gpu["nics"] for gpu in topo["gpus"]], [[nic] for nic in nics])
        self.assertRegex(classes(topo["gpus"][0]["paths_to_gpus"]), f"^{paths}")
        written = self.weft("topo", path, "--xml").stdout
        root, order = ElementTree.fromstring(written), random.Random(1)
        for element in list(root.iter()):
            element[:] = order.sample(list(element), len(element))
        shuffled = self.file(ElementTree.tostring(root, encoding="unicode"))
        self.assertEqual(self.weft_json("topo", shuffled), topo)

    def test_own_files_load_and_read_the_same_written_back_and_shuffled(self):
        for name, nics, paths in (
            ("nvswitch-8gpu", list(range(8)), "LOC" + " NVL" * 7),
            ("nvlink-cube-8gpu", [0, 0, 1, 1, 2, 2, 3, 3], "LOC" + " NVL" * 4 + " NVB" * 3),
            ("pcie-4gpu", [0] * 4, "LOC PIX SYS SYS"),
            ("vm-skeleton-4gpu", list(range(4)), "LOC PHB SYS SYS"),
            ("xgmi-hives-8gpu", [0] * 4 + [1] * 4, "LOC" + " NVL" * 3 + " SYS" * 4),
            ("xgmi-mesh-8gpu", list(range(8)), "LOC" + " NVL" * 7),
        ):
            with self.subTest(name):
                self.check_file(OWN / f"{name}.xml", nics, paths)

    def test_public_files_load_and_read_the_same_written_back_and_shuffled(self):
        if not PUBLIC.is_dir():
            self.skipTest(f"the public data is absent: there is no {PUBLIC}")
        for name, nics, paths in (
            ("ncv4-topo", [0] * 4, "LOC SYS SYS SYS"),
            ("ndv5-topo", list(range(8)), "LOC PHB PHB PHB SYS"),
            ("topo_16p1h", sorted(list(range(8)) * 2), "LOC NVL PXB PXB NVL NVB NVB SYS"),
            ("topo_8p_940", [0] * 8, "LOC" + " NVL" * 7),
            ("topo_collnet_n4", [0, 0, 1, 1, 2, 2, 3, 3], "LOC NVL NVL NVL SYS"),
        ):
            with self.subTest(name):
                self.check_file(PUBLIC / f"{name}.xml", nics, paths)


class ThisHost(TopoCase):
    def environment(self, **settings):
        return super().environment(WEFT_TRANSPORTS="tcp", NCCL_IB_DISABLE="1", **settings)

    def test_detection_completes_the_file_that_a_job_would_use(self):
        path = self.file(HOST.replace('"near"', '"lo"'))
        text = self.weft("topo", NCCL_TOPO_FILE=str(path), WEFT_DEVICE="cpu").stdout
        self.assertIn("      card 0000:21:00.0\n        NIC0 lo: 200 Gbit/s\n", text)
        self.assertIn("No GPU: WEFT_DEVICE is cpu", text)
        self.assertNotIn("0000:11:00.0", text)

    def test_gpus_are_discovered_by_the_runtime_and_nvml(self):
        if not (SIMULATED / "weft/gpu-cuda.so").exists():
            self.skipTest("the simulated GPU is built only with the CUDA toolkit")
        (self.folder / "bin").mkdir()
        weft = shutil.copy(BIN / "weft", self.folder / "bin")
        lib = self.folder / os.path.relpath(LIB, BIN.parent)
        lib.parent.mkdir(exist_ok=True)
        lib.symlink_to(SIMULATED)
        libraries = f"{SIMULATED}:{SIMULATED / 'nvml'}"
        output = self.run_program(weft, "topo", "--json", SIM_HOPPER="1", LD_LIBRARY_PATH=libraries)
        topo = json.loads(output.stdout)
        first, second = topo["gpus"][:2]
        self.assertEqual((first["architecture"], second["bus"]), ("sm_90", "0000:01:00.0"))
        self.assertTrue(first["multicast"] and first["fabric_memory"] and first["clique"])
        self.assertEqual(first["clique"], second["clique"])
        self.assertEqual(first["paths_to_gpus"][1], {"class": "NVL", "gb_per_s": 82.4})
        self.assertIn("NVLink x6 with NVSwitch, C2C 90 GB/s", output.stdout)
