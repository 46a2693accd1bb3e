"""Installing with pip, from git and from a wheel, into fresh environments outside the checkout.

The wheel is the one that pip builds from git's HEAD, with no optimisation and no kernels. With
TEST_WHEEL, the class Wheel tests that file instead; tests/cli/release-wheel does so.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from build_check import QUICK_BUILD
from common import SOURCE, Case

SHARED = tempfile.TemporaryDirectory()  # holds what is made once for all tests
CLEAN = {"LD_LIBRARY_PATH": None, "LD_PRELOAD": None, "PYTHONPATH": None, "WEFT_DEVICE": "cpu"}


def output_of(*command, status=0, **settings):
    """Runs a tool with the user's own environment, which may tell pip where its index is."""
    result = subprocess.run(
        command, env=os.environ | settings, cwd=SHARED.name, capture_output=True, text=True
    )
    if result.returncode != status:
        raise AssertionError(result.stdout + result.stderr)
    return (result.stdout + result.stderr).strip()


@cache
def tools():
    """Returns the Python of an environment with a recent pip, which installs into the others."""
    folder = Path(SHARED.name, "tools")
    output_of(sys.executable, "-m", "venv", folder)
    output_of(folder / "bin/pip", "install", "--no-compile", "pip>=23.1", "numpy")
    return folder / "bin/python"


def pip(python, *arguments, **options):
    return output_of(tools(), "-m", "pip", "--python", python, *arguments, **options)


def new_environment(folder):
    """Returns its Python. NumPy, which the example needs, is linked in to save time."""
    output_of(sys.executable, "-m", "venv", "--without-pip", folder)
    packages = next(folder.glob("lib/*/site-packages"))
    for path in tools().parents[1].glob("lib/*/site-packages/numpy*"):
        (packages / path.name).symlink_to(path)
    return folder / "bin/python"


def head(repository):
    return output_of("git", "-C", repository, "rev-parse", "HEAD")


@cache
def installed_from_git():
    """Returns the environment's Python, and the wheel that pip has built and kept in its cache."""
    python, kept = new_environment(Path(SHARED.name, "from-git")), Path(SHARED.name, "cache")
    url = f"git+{SOURCE.as_uri()}@{head(SOURCE)}"
    options = [f"-Ccmake.define.{option[2:]}" for option in (*QUICK_BUILD, "-DWEFT_DPDK=OFF")]
    pip(python, "install", "--cache-dir", kept, *options, "-Ccmake.build-type=Debug", url)
    return python, next(kept.rglob("weft-*.whl"))


class PipCase(Case):
    def setUp(self):
        super().setUp()
        if not (SOURCE / ".git").exists():
            self.skipTest("this is no clone")

    def output(self, *command, **settings):
        result = self.run_program(*command, **CLEAN | settings)
        self.assertNotIn("ld.so", result.stderr)
        return result.stdout

    def assert_works(self, weft, python, **settings):
        settings |= {"NCCL_IB_DISABLE": "1"}
        self.assertIn("arrived intact", self.output(weft, "doctor", **settings))
        bench = self.output(weft, "bench", "all_reduce", "-r", "2", "-e", "1K", **settings)
        self.assertIn("Out of bounds values : 0 OK", bench)
        example = shutil.copy(SOURCE / "examples/all_reduce.py", self.folder)
        self.assertIn("rank 3 has [ 6. 10. 14. 18.]", self.output(python, example, **settings))


class Git(PipCase):
    def test_it_installs_and_runs_and_a_later_commit_is_an_upgrade(self):
        python = installed_from_git()[0]
        weft = python.with_name("weft")
        self.assert_works(weft, python)
        version = re.search(r"build: +(.*)", self.output(weft, "--version"))[1]
        self.assertIn(f".g{head(SOURCE)[:7]}", version)
        self.assertIn(f"Version: {version}\n", pip(python, "show", "weft"))

        clone = self.folder / "clone"
        output_of("git", "clone", SOURCE, clone)
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        output_of("git", "-C", clone, *identity, "commit", "--allow-empty", "-m", "Later")
        plan = pip(python, "install", "--upgrade", "--dry-run", f"git+{clone.as_uri()}")
        later = re.sub(r"\+(\d+).*", lambda old: f"+{int(old[1]) + 1}.g{head(clone)[:7]}", version)
        self.assertIn(f"Would install weft-{later}", plan)

    def test_missing_libraries_fail_the_install_and_are_all_named(self):
        hidden = {"PKG_CONFIG_LIBDIR": str(self.folder), "PKG_CONFIG_PATH": ""}
        options = ("-Ccmake.define.WEFT_CUDA=OFF", "-Ccmake.define.WEFT_HIP=OFF")
        python = new_environment(self.folder / "bare")
        log = " ".join(pip(python, "install", *options, SOURCE, status=1, **hidden).split())
        for part, package in ("VERBS", "ibverbs"), ("LIBRARY", "hwloc"), ("COMMAND", "json-c"):
            self.assertRegex(log, rf"WEFT_{part} requires [^.]* lib{package}-dev")


@cache
def wheel():
    return Path(os.environ.get("TEST_WHEEL") or installed_from_git()[1])


@cache
def installed_from_wheel():
    python = new_environment(Path(SHARED.name, "from a wheel"))
    pip(python, "install", "--no-index", wheel())
    return python


class Wheel(PipCase):
    """Its environment has spaces in its path."""

    def setUp(self):
        super().setUp()
        self.python = installed_from_wheel()
        self.command = self.python.with_name("weft")
        self.prefix = Path(self.output(self.command, "--prefix").strip())

    def test_it_runs_and_has_its_modules_and_licences(self):
        self.assert_works(self.command, self.python)
        self.assertNotIn("did not load", self.output(self.command, "info"))
        self.assertIn("-py3-none-", wheel().name)
        notice = (self.prefix / "share/doc/weft/notices/xxhash.txt").read_text()
        self.assertRegex(notice, "(?s)Yann Collet.*SUCH DAMAGE")
        self.assertTrue((self.prefix / "include/weft/nccl.f90").exists())
        files = [(f.CRC, f.file_size) for f in zipfile.ZipFile(wheel()).infolist()]
        large = [file for file in files if file[1] > 100_000]
        self.assertEqual(len(large), len(set(large)), "a link has become a copy")

    def test_it_works_for_one_user_and_in_a_target_folder(self):
        base = Path(sys.base_prefix, "bin/python3")  # A virtual environment has no user's folder.
        numpy = next(self.python.parents[1].glob("lib/*/site-packages/numpy")).resolve().parent
        user, target = self.folder / "a user", self.folder / "a target"
        anyway = {"PYTHONUSERBASE": str(user), "PIP_BREAK_SYSTEM_PACKAGES": "1"}
        pip(base, "install", "--no-index", "--user", "--ignore-installed", wheel(), **anyway)
        self.assert_works(user / "bin/weft", base, PYTHONUSERBASE=user, PYTHONPATH=numpy)
        pip(base, "install", "--no-index", "--target", target, wheel())
        self.assert_works(target / "bin/weft", base, PYTHONPATH=f"{target}:{numpy}")

    def test_a_job_finds_the_plugin_and_has_its_callers_signals(self):
        report = self.output(self.command, "run", self.command, "doctor", NCCL_IB_DISABLE="1")
        self.assertIn(f"NCCL would load {self.prefix}/lib/libnccl-net-weft.so", report)
        self.output(self.command, "run", "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)

    def test_every_name_of_nccl_leads_to_the_one_library(self):
        decoy = self.folder / "decoy.c"
        decoy.write_text("void ncclSend(void) {}")
        names = ("libnccl.so.2", "libnccl.so", "librccl.so.1", "librccl.so")
        for name in names:
            self.run_program("cc", "-shared", decoy, "-o", self.folder / name)
        script = (
            "from ctypes import *\n"
            f"print(len({{cast(CDLL(n).ncclSend, c_void_p).value for n in {(None, *names)}}}))"
        )
        python = (self.python, "-c", script)
        running = self.output(
            self.command, "run", "--library", *python, LD_LIBRARY_PATH=self.folder
        )
        self.assertEqual(running, "1\n")
        by_hand = {
            "LD_PRELOAD": "libweft.so",
            "LD_LIBRARY_PATH": f"{self.folder}:{self.prefix}/lib",
        }
        self.assertEqual(self.output(*python, **by_hand), "1\n")

    def test_programs_link_through_cmake_through_pkg_config_and_as_with_nccl(self):
        example, program = SOURCE / "examples/minimal.c", self.folder / "user"
        nccl, lib = self.prefix / "lib/weft/nccl", self.prefix / "lib"
        asked = ("pkg-config", "--cflags", "--libs", "weft")
        found = shlex.split(self.output(*asked, PKG_CONFIG_PATH=lib / "pkgconfig"))
        as_nccl = [f"-I{nccl}/include", f"-L{nccl}/lib", "-lnccl"]
        for flags, libraries in (found, lib), (as_nccl, nccl / "lib"):
            self.run_program("cc", example, "-o", program, *flags)
            self.assertIn("rank 3 has 10", self.output(program, LD_LIBRARY_PATH=libraries))

        (self.folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.17)\nproject(user C)\nfind_package(weft REQUIRED)\n"
            f'add_executable(user "{example}")\ntarget_link_libraries(user weft::weft)\n'
        )
        build = self.folder / "build"
        self.output(
            "cmake", "-GNinja", "-S", self.folder, "-B", build, CMAKE_PREFIX_PATH=self.prefix
        )
        self.output("ninja", "-C", build)
        self.assertIn("rank 3 has 10", self.output(build / "user"))
