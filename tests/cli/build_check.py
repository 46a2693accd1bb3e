"""The libraries as a loader sees them, the install rules, and the optional parts."""

import json
import os
import re
import shutil
import struct
import sys

from common import BIN, LIB, SOURCE, Case, Rejected

# There is no Gin table, with which NCCL 2.29.7 to 2.30.4 would lose their host RMA.
VERSIONS = {
    "Net": range(6, 13),
    "CollNet": range(6, 13),
    "Rma": range(13, 18),
    "Tuner": range(2, 7),
}
TABLES = {f"nccl{kind}Plugin_v{version}" for kind in VERSIONS for version in VERSIONS[kind]}
PROFILERS = {"ncclProfiler_v4", "ncclProfiler_v5"}
# For builds that test the build rules. The main build has compiled the same code with optimisation.
QUICK_BUILD = (
    "-DWEFT_CUDA=OFF",
    "-DWEFT_HIP=OFF",
    "-DCMAKE_BUILD_TYPE=Debug",
    "-DCMAKE_C_FLAGS_DEBUG=-O0",
)


class Libraries(Case):
    def test_they_export_only_the_tables_and_need_only_libc(self):
        for name, more in (("libnccl-net-weft.so", PROFILERS), ("librccl-net-weft.so", set())):
            symbols = self.run_program("nm", "-D", "--defined-only", LIB / name).stdout
            self.assertEqual({line.split()[2] for line in symbols.splitlines()}, TABLES | more)
            needed = re.findall(
                r"NEEDED +(\S+)", self.run_program("objdump", "-p", LIB / name).stdout
            )
            self.assertEqual(
                [n for n in needed if not re.match(r"lib(c|m|dl|pthread)\.|ld-", n)], []
            )

    def test_they_call_nothing_that_is_newer_than_the_wheels_glibc(self):
        """These functions are older than 2.28, and have merely got a new version since."""
        renewed = re.compile(
            r"__libc_start_main|__isoc23_\w+|dl\w+|(exp|log)2?|pow|fmod|[fl]?stat(at)?|shm_\w+|"
            r"(pthread|sem)_(?!\w*clock(wait|\w*lock))\w+"
        )
        # NVIDIA's runtime and DPDK's headers use what the build's glibc has.
        modules = [m for m in LIB.glob("weft/*.so") if m.stem not in ("gpu-cuda", "net-dpdk")]
        symbols = self.run_program("nm", "-Du", BIN / "weft", *LIB.glob("*.so"), *modules).stdout
        uses = re.findall(r"(\w+)@GLIBC_2\.(\d+)", symbols)
        self.assertIn("malloc", dict(uses))
        self.assertEqual({f for f, n in uses if int(n) > 28 and not renewed.fullmatch(f)}, set())

    def test_the_collective_library_exports_no_table(self):
        symbols = self.run_program("nm", "-D", "--defined-only", LIB / "libweft.so").stdout
        self.assertIn("ncclAllReduce", symbols)
        self.assertNotIn("Plugin_v", symbols)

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


class Preloading(Case):
    """Each program could find a decoy, which stands for NVIDIA's or AMD's library."""

    NAMES = ("libnccl.so.2", "librccl.so.1")
    ASK = "int ncclGetVersion(int *); int ask(void) { int v; ncclGetVersion(&v); return v; }"

    def compile(self, name, source, *options):
        (self.folder / "source.c").write_text(source)
        self.run_program("cc", self.folder / "source.c", "-o", self.folder / name, *options)
        return self.folder / name

    def setUp(self):
        super().setUp()
        decoy = "int ncclGetVersion(int *version) { *version = 1; return 0; }"
        for name in self.NAMES:
            self.compile(name, decoy, "-shared", "-fPIC", f"-Wl,-soname,{name}")
        self.rpath = f"-Wl,--disable-new-dtags,-rpath,{self.folder}"

    def python(self, script, **settings):
        command = (sys.executable, "-c", f"from ctypes import *\n{script}")
        return self.run_program(*command, LD_LIBRARY_PATH=self.folder, **settings).stdout.split()

    def test_opening_a_name_gives_the_preloaded_library_itself(self):
        library = LIB / "libweft.so"
        script = f"print(*(CDLL(n)._handle == CDLL('{library}')._handle for n in {self.NAMES}))"
        self.assertEqual(self.python(script), ["False"] * 2)
        for preload in (library, LIB / "weft/libnccl.so.2"):
            self.assertEqual(self.python(script, LD_PRELOAD=preload), ["True"] * 2)

    def test_a_module_that_needs_a_name_does_not_load_the_library_on_its_rpath(self):
        for name in self.NAMES:
            options = ("-shared", "-fPIC", self.folder / name, self.rpath)
            module = self.compile("module.so", self.ASK, *options)
            maps = "open('/proc/self/maps').read()"
            script = f"print(CDLL('{module}').ask(), '{self.folder}/{name}' in {maps})"
            self.assertEqual(self.python(script), ["1", "True"])
            self.assertEqual(self.python(script, LD_PRELOAD=LIB / "libweft.so"), ["23207", "False"])

    def test_a_program_that_needs_a_name_calls_weft_and_the_other_library_is_logged(self):
        main = (
            "void ncclResetDebugInit(void) __attribute__((weak));"
            "int main(void) { ncclResetDebugInit(); return ask() != 23207; }"
        )
        decoy = self.folder / self.NAMES[0]
        program = self.compile("program", self.ASK + main, "-fPIC", decoy, self.rpath)
        result = self.run_program(program, LD_PRELOAD=LIB / "libweft.so", NCCL_DEBUG="INFO")
        self.assertIn("linked with another libnccl.so.2", result.stdout + result.stderr)

    def test_a_copy_without_its_links_or_one_opened_privately_takes_no_name(self):
        copy = shutil.copy(LIB / "libweft.so", self.folder)
        script = "v = c_int(); CDLL('libnccl.so.2').ncclGetVersion(byref(v)); print(v.value)"
        self.assertEqual(self.python(script, LD_PRELOAD=copy), ["1"])
        self.assertEqual(self.python(f"CDLL('{LIB}/libweft.so'); {script}"), ["1"])


class Build(Case):
    def test_an_installed_tree_works_after_it_is_moved(self):
        self.run_program("cmake", "--install", BIN.parent, "--prefix", self.folder / "a")
        tree = (self.folder / "a").rename(self.folder / "b")
        names = {path.name for path in tree.rglob("*")}
        self.assertLessEqual({"libnccl-net-weft.so", "librccl-net-weft.so", "LICENSE"}, names)
        self.assertLessEqual({"libnccl.so.2", "librccl.so.1"}, names)
        self.assertLess(sum(path.lstat().st_size for path in tree.rglob("*")), 25e6)
        self.assertEqual([name for name in names if re.search("test-|sim|verbs", name)], [])
        (self.folder / "weft").symlink_to(tree / "bin/weft")
        info = json.loads(self.run_program(self.folder / "weft", "info", "--json").stdout)
        self.assertNotIn("did not load", str(info))
        script = "import ctypes; ctypes.CDLL('librccl.so.1').weftAllGatherv"
        library = next(tree.rglob("libnccl-net-weft.so")).with_name("libweft.so")
        self.run_program(sys.executable, "-c", script, LD_PRELOAD=library)
        next(tree.rglob("net-ib.so")).unlink()
        self.assertIn("did not load", self.run_program(self.folder / "weft", "info").stdout)

    def configure(self, *options, status=0, bare=True):
        shutil.rmtree(self.folder / "build", ignore_errors=True)
        command = ["cmake", "-G", "Ninja", "-S", SOURCE, "-B", self.folder / "build", *options]
        hidden = {"PKG_CONFIG_LIBDIR": self.folder, "PKG_CONFIG_PATH": None}
        result = self.run_program(*command, status=status, **(hidden if bare else {}))
        return " ".join((result.stdout + result.stderr).split())

    def test_missing_parts_are_reported_and_can_be_required(self):
        report = self.configure(*QUICK_BUILD)
        self.assertIn("the verbs module: no (install pkg-config and libibverbs", report)
        self.run_program("cmake", "--build", self.folder / "build")
        self.assertTrue(any(self.folder.rglob("libnccl-net-weft.so")))
        self.assertIn("WEFT_VERBS requires", self.configure("-DWEFT_VERBS=on", status=1))
        self.assertIn("Accepted: AUTO, ON, OFF", self.configure("-DWEFT_VERBS=maybe", status=1))


class Packages(Case):
    EXAMPLE = SOURCE / "examples/minimal.c"

    def install(self):
        self.run_program("cmake", "--install", BIN.parent, "--prefix", self.folder / "a")
        self.tree = (self.folder / "a").rename(self.folder / "moved")
        self.lib = next(self.tree.rglob("libnccl-net-weft.so")).parent

    def consume(self, finding, *options):
        """Builds and runs the example in a CMake project that gets weft::weft by `finding`."""
        (self.folder / "CMakeLists.txt").write_text(
            f"cmake_minimum_required(VERSION 3.17)\nproject(user C)\n{finding}\n"
            f"add_executable(user {self.EXAMPLE})\ntarget_link_libraries(user weft::weft)\n"
        )
        build = self.folder / "build"
        self.run_program("cmake", "-G", "Ninja", "-S", self.folder, "-B", build, *options)
        self.run_program("ninja", "-C", build, "user")
        self.run_program(build / "user", WEFT_DEVICE="cpu")
        self.assertIn("libweft.so", self.run_program("objdump", "-p", build / "user").stdout)

    def compile(self, flags, libraries):
        self.run_program("cc", self.EXAMPLE, "-o", self.folder / "user", *flags)
        self.run_program(self.folder / "user", LD_LIBRARY_PATH=libraries, WEFT_DEVICE="cpu")
        self.assertIn("libweft.so", self.run_program("objdump", "-p", self.folder / "user").stdout)

    def test_a_moved_tree_is_found_by_cmake_by_pkg_config_and_as_nccl(self):
        self.install()
        self.consume("find_package(weft 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={self.tree}")
        asked = ["pkg-config", "--cflags", "--libs", "weft"]
        flags = self.run_program(*asked, PKG_CONFIG_PATH=self.lib / "pkgconfig").stdout.split()
        self.assertTrue((SOURCE / flags[0][2:] / "nccl.h").is_file())
        self.compile(flags, self.lib)
        nccl = self.lib / "weft/nccl"
        self.assertIn("weftAllGatherv", (nccl / "include/nccl.h").read_text())
        self.compile([f"-I{nccl}/include", f"-L{nccl}/lib", "-lnccl"], nccl / "lib")

    def test_a_project_can_fetch_it_by_git(self):
        if not (SOURCE / ".git").exists():
            self.skipTest("this is no clone")
        finding = (
            f"include(FetchContent)\nFetchContent_Declare(weft GIT_REPOSITORY file://{SOURCE}\n"
        )
        finding += f"GIT_TAG {self.run_program('git', '-C', SOURCE, 'rev-parse', 'HEAD').stdout})\n"
        finding += "FetchContent_MakeAvailable(weft)"
        self.consume(finding, *QUICK_BUILD)

    def test_every_command_has_a_man_page_and_is_completed(self):
        self.install()
        script = f"""PATH={self.tree}/bin:$PATH
            . {self.tree}/share/bash-completion/completions/weft
            COMP_WORDS=(weft "$@"); COMP_CWORD=$#; _weft weft; echo "${{COMPREPLY[@]}}" """

        def completions(*words):
            return self.run_program("bash", "-c", script, "-", *words).stdout.split()

        self.assertEqual(completions("p"), ["perf", "plan", "plot"])
        self.assertEqual(completions("why", "--s"), ["--save"])
        for command in (word for word in completions("") if not word.startswith("-")):
            page = (self.tree / f"share/man/man1/weft-{command}.1").read_text()
            self.assertRegex(page, rf"(?s)\nweft-{command} \\- \w.*Usage: weft {command}.*Example")
        self.assertIn(
            "WEFT_STALL_MS=1000", (self.tree / "share/man/man7/weft-settings.7").read_text()
        )

    def test_the_deb_asks_for_no_more_than_it_uses_and_runs_once_it_is_unpacked(self):
        if not shutil.which("dpkg"):
            self.skipTest("this is not Debian or Ubuntu")
        self.run_program("cpack", "--config", BIN.parent / "CPackConfig.cmake", "-B", self.folder)
        deb = next(self.folder.glob("weft_*.deb"))
        depends = self.run_program("dpkg", "-f", deb, "Depends").stdout
        self.assertNotRegex(depends, "verbs|rte|hip")
        self.run_program("dpkg", "-x", deb, self.folder / "root")
        binaries = [self.folder / "root/usr/bin/weft", *(self.folder / "root").rglob("*.so")]
        used = re.findall(r"@GLIBC_2\.(\d+)", self.run_program("nm", "-Du", *binaries).stdout)
        self.assertIn(
            f"libc6 (>= 2.{max(map(int, used))}), libexpat1, libhwloc15, libjson", depends
        )
        version = self.run_program(SOURCE / "tools/package/version").stdout
        self.assertEqual(self.run_program("dpkg", "-f", deb, "Version").stdout, version)
        self.run_program(self.folder / "root/usr/bin/weft", "bench", "all_reduce", "-e", "1K")


class Hardware(Case):
    def report(self, *steps, **settings):
        path = self.folder / "report.md"
        script = SOURCE / "tests/hardware/run"
        self.run_program(script, *steps, BUILD=BIN.parent, REPORT=path, **settings)
        return path.read_text()

    def test_the_report_tells_passed_from_skipped_and_failed(self):
        report = self.report("host", "speed", "dpdk", NCCL_IB_DISABLE="1", status=0)
        self.assertIn("| The doctor | Passed", report)
        self.assertIn("| speed | Skipped: `weft info` lists no RDMA port", report)
        self.assertIn("set up over lo", report)
        report = self.report("speed", FROM="absent0", status=1)
        self.assertRegex(report, r"(?s)Weft's speed \| \*\*Failed.*absent0")

    def test_a_rejected_setting_fails_its_step(self):
        report = self.report("host", NCCL_IB_DISABLE="1", WEFT_STALL_MS=Rejected("1"), status=1)
        self.assertIn("| Devices | **Failed**: Weft rejected a setting", report)


class Kernels(Case):
    configure = Build.configure

    def module(self, name):
        if not (LIB / f"weft/{name}.so").exists():
            self.skipTest(f"{name} was not built")
        return LIB / f"weft/{name}.so"

    def code(self, module, section):
        self.run_program("objcopy", "-O", "binary", "-j", section, module, self.folder / "code")
        return (self.folder / "code").read_bytes()

    def nvidia_targets(self, module):
        """A fatbin has a header of 16 bytes and then entries. Those of kind 2 are machine code."""
        code, at, targets = self.code(module, ".nv_fatbin"), 16, set()
        while at < 16 + struct.unpack_from("<Q", code, 8)[0]:
            kind, header, body, architecture = struct.unpack_from("<H2xIQ12xI", code, at)
            targets |= {f"sm_{architecture}"} if kind == 2 else set()
            at += header + body
        return targets

    def amd_targets(self, module):
        """Returns the module's architectures, and whether its code is compressed."""
        compressed = self.code(module, ".hip_fatbin").startswith(b"CCOB")
        bundler = self.run_program(
            os.environ["TEST_HIP_CLANG"], "-print-prog-name=clang-offload-bundler"
        ).stdout.strip()
        listing = self.run_program(bundler, "--list", "--type=o", f"--input={self.folder}/code")
        return set(re.findall(r"gfx\w+", listing.stdout)), compressed

    def test_cuda_has_its_default_targets(self):
        self.assertEqual(self.nvidia_targets(self.module("gpu-cuda")), {"sm_80", "sm_90"})

    def test_hip_has_its_default_targets(self):
        module = self.module("gpu-hip")
        self.assertEqual(self.amd_targets(module)[0], {"gfx90a", "gfx942", "gfx950"})

    def test_the_options_narrow_the_build(self):
        whole = self.module("gpu-cuda"), self.module("gpu-hip")
        cuda, hip = (self.folder / "build/lib/weft" / module.name for module in whole)
        options = ["-DGPU_TARGETS=SM_90, gfx942", "-DBUILD_ALLREDUCE_ONLY=ON"]
        self.configure(*options, "-DEXPLICIT_ROCM_VERSION=6.2.0", bare=False)
        self.run_program("ninja", "-C", self.folder / "build", "gpu-cuda", "gpu-hip")
        self.assertEqual(self.nvidia_targets(cuda), {"sm_90"})
        self.assertEqual(self.amd_targets(hip), ({"gfx942"}, True))
        narrow_bytes, whole_bytes = (len(self.code(m, ".nv_fatbin")) for m in (cuda, whole[0]))
        self.assertLess(narrow_bytes * 5, whole_bytes)
        self.run_program("cmake", "-DEXPLICIT_ROCM_VERSION=6.1.3", self.folder / "build")
        self.run_program("ninja", "-C", self.folder / "build", "gpu-hip")
        self.assertEqual(self.amd_targets(hip), ({"gfx942"}, False))

    def test_bad_options_say_what_is_accepted(self):
        self.assertIn("such as gfx942", self.configure("-DGPU_TARGETS=gfx1100", status=1))
        self.assertIn("Accepted: x.y.z", self.configure("-DEXPLICIT_ROCM_VERSION=6", status=1))


class Benchmark(Case):
    def test_it_runs_weft_beside_nccls_socket_and_ucx(self):
        libnccl = os.environ.get("TEST_LIBNCCL", "")
        if not os.path.exists(libnccl):
            self.skipTest("no libnccl.so.2 was found when the build was configured")
        options = ["--rounds", "1", "--time", "0.005", "--threads", "", "--ucx"]
        script = SOURCE / "tests/bench/compare.py"
        table = self.run_program(sys.executable, script, "plugin", BIN.parent, libnccl, *options)
        ratios = r"(?:\| [\d.]+x (?:\([\d.]+x\) )?){3}\|$"
        self.assertEqual(len(re.findall(ratios, table.stdout, re.MULTILINE)), 5)
