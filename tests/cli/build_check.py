"""The libraries as a loader sees them, the install rules, and the optional parts."""

import json
import os
import re
import shutil
import sys

from common import BIN, LIB, SOURCE, Case

TABLES = {f"ncclNetPlugin_v{version}" for version in range(6, 13)}


class Libraries(Case):
    def test_they_export_only_the_tables_and_need_only_libc(self):
        for name in ("libnccl-net-weft.so", "librccl-net-weft.so"):
            symbols = self.run_program("nm", "-D", "--defined-only", LIB / name).stdout
            self.assertEqual({line.split()[2] for line in symbols.splitlines()}, TABLES)
            needed = re.findall(
                r"NEEDED +(\S+)", self.run_program("objdump", "-p", LIB / name).stdout
            )
            self.assertEqual([n for n in needed if not re.match(r"lib(c|dl|pthread)\.|ld-", n)], [])

    def test_they_are_found_again_by_an_nccl_that_forgot_their_name(self):
        for host in ("nccl", "rccl"):
            script = (
                "import ctypes, _ctypes\n"
                f"_ctypes.dlclose(ctypes.CDLL('{LIB}/lib{host}-net-weft.so')._handle)\n"
                f"again = ctypes.CDLL('lib{host}-net.so')\n"
                "print(ctypes.c_char_p.in_dll(again, 'ncclNetPlugin_v11').value)"
            )
            self.assertEqual(self.run_program(sys.executable, "-c", script).stdout, "b'Weft'\n")

    def test_without_rdma_core_tcp_is_offered_and_the_reason_given(self):
        (self.folder / "libibverbs.so.1").touch()  # found first, and unloadable
        info = self.weft_json("info", LD_LIBRARY_PATH=self.folder)
        self.assertEqual([device["transport"] for device in info["devices"]], ["tcp"])
        self.assertRegex(str(info["passed_over"]), "did not load .*libibverbs.so.1.*rdma-core")


class Build(Case):
    def test_an_installed_tree_works_after_it_is_moved(self):
        self.run_program("cmake", "--install", BIN.parent, "--prefix", self.folder / "a")
        tree = (self.folder / "a").rename(self.folder / "b")
        names = {path.name for path in tree.rglob("*")}
        self.assertLessEqual({"libnccl-net-weft.so", "librccl-net-weft.so", "LICENSE"}, names)
        self.assertEqual([name for name in names if re.search("test-|sim|verbs", name)], [])
        (self.folder / "weft").symlink_to(tree / "bin/weft")
        info = json.loads(self.run_program(self.folder / "weft", "info", "--json").stdout)
        self.assertNotIn("did not load", str(info))
        next(tree.rglob("net-ib.so")).unlink()
        self.assertIn("did not load", self.run_program(self.folder / "weft", "info").stdout)

    def configure(self, *options, status=0):
        shutil.rmtree(self.folder / "build", ignore_errors=True)
        command = ["cmake", "-G", "Ninja", "-S", SOURCE, "-B", self.folder / "build", *options]
        hidden = {"PKG_CONFIG_LIBDIR": self.folder, "PKG_CONFIG_PATH": None}
        result = self.run_program(*command, status=status, **hidden)
        return " ".join((result.stdout + result.stderr).split())

    def test_missing_parts_are_reported_and_can_be_required(self):
        self.assertIn("the verbs module: no (install pkg-config and libibverbs", self.configure())
        self.run_program("cmake", "--build", self.folder / "build")
        self.assertTrue(any(self.folder.rglob("libnccl-net-weft.so")))
        self.assertIn("WEFT_VERBS requires", self.configure("-DWEFT_VERBS=on", status=1))
        self.assertIn("Accepted: AUTO, ON, OFF", self.configure("-DWEFT_VERBS=maybe", status=1))


class Benchmark(Case):
    def test_it_runs_weft_beside_nccls_socket(self):
        libnccl = os.environ.get("TEST_LIBNCCL", "")
        if not os.path.exists(libnccl):
            self.skipTest("no libnccl.so.2 was found when the build was configured")
        options = ["--rounds", "1", "--time", "0.005", "--threads", ""]
        script = SOURCE / "tests/bench/compare.py"
        table = self.run_program(sys.executable, script, "plugin", BIN.parent, libnccl, *options)
        self.assertEqual(len(re.findall(r"\| [\d.]+x \| [\d.]+x \|", table.stdout)), 5)
