"""The release wheel on a bare host with glibc 2.28. tests/cli/release-wheel runs this."""

import os
import re
import shlex

from common import BIN, LIB, SOURCE, Case

SYSROOT = SOURCE / "build-wheel/toolchain/x86_64-conda-linux-gnu/sysroot"
PYTHON = SOURCE / "build-wheel/python/bin/python"
# The old loader takes the place of the host's, and the host's libraries disappear.
MOUNTS = (
    "mount --bind /dev/null /etc/ld.so.cache && "
    f"mount --bind {shlex.quote(str(SYSROOT))}/lib64 /lib64 && "
    'LD_BIND_NOW=1 exec "$@"'
)


class OldHost(Case):
    def output(self, *command, **settings):
        prefix = ("unshare", "--mount", "sh", "-c", MOUNTS)
        return self.run_program(*prefix, "-", *command, WEFT_DEVICE="cpu", **settings).stdout

    def test_the_host_is_old_and_bare(self):
        script = (
            "import ctypes, os; print(os.confstr('CS_GNU_LIBC_VERSION'))\n"
            "try: ctypes.CDLL('libhwloc.so.15')\nexcept OSError: print('bare')"
        )
        self.assertEqual(self.output(PYTHON, "-c", script), "glibc 2.28\nbare\n")
        self.assertTrue(os.environ["TEST_WHEEL"].endswith("-py3-none-manylinux_2_28_x86_64.whl"))

    def test_the_command_the_plugin_and_the_example_run(self):
        weft = PYTHON.with_name("weft")
        self.assertRegex(self.output(weft, "--version"), "verbs rdmacm dpdk drm cuda hip http")
        self.assertIn("arrived intact", self.output(weft, "doctor", NCCL_IB_DISABLE="1"))
        self.assertRegex(self.output(weft, "info"), "did not load .*libibverbs.so.1")
        self.output(weft, "topo")
        for apart in "0", "1":
            bench = ("bench", "all_reduce", "-r", "3", "-e", "4M", "-f", "16")
            self.assertIn(": 0 OK", self.output(weft, *bench, NCCL_SHM_DISABLE=apart))
        example = (weft, "run", "--library", PYTHON, SOURCE / "examples/all_reduce.py")
        self.assertIn("rank 3 has [ 6. 10. 14. 18.]", self.output(*example))

    def test_the_files_that_need_no_library_of_the_hosts_load(self):
        modules = [LIB / f"weft/{name}.so" for name in ("gpu-cuda", "gpu-hip-loader", "collnet")]
        script = "import ctypes, sys\nfor path in sys.argv[1:]: ctypes.CDLL(path)"
        self.output(PYTHON, "-c", script, *LIB.glob("*.so"), *modules)


class Contents(Case):
    def test_bundled_libraries_are_hidden_and_have_their_licences(self):
        files = [*LIB.glob("*.so"), *LIB.glob("weft/*.so"), BIN / "weft"]
        symbols = self.run_program("nm", "-D", *files).stdout
        self.assertEqual(re.findall(r" (?:hwloc_|XML_|json_|cudaMalloc)\w*", symbols), [])
        self.assertEqual(
            {path.stem for path in (BIN.parent / "share/doc/weft/notices").iterdir()},
            {"cuda-runtime", "dpdk", "expat", "hwloc", "json-c", "xxhash"},
        )

    def test_no_library_of_the_build_host_is_copied_or_searched_for(self):
        self.assertEqual(list(BIN.parents[1].glob("weft*.libs/*")), [])
        files = [*LIB.glob("*.so"), *LIB.glob("weft/*.so*"), BIN / "weft"]
        paths = re.findall(r"R(?:UN)?PATH +(\S+)", self.run_program("objdump", "-p", *files).stdout)
        absolute = {folder for folder in ":".join(paths).split(":") if "$ORIGIN" not in folder}
        self.assertEqual(absolute, {"/opt/rocm/lib"})
