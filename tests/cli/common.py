"""What the command-line tests share. TEST_BIN and TEST_LIB name the build's folders."""

import json
import os
import shutil
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

BIN = Path(os.environ["TEST_BIN"])
LIB = Path(os.environ["TEST_LIB"])
SIMULATED = LIB.parent / "tests/gpu/simulated"  # the library and modules of the simulated GPU
SOURCE = Path(__file__).resolve().parents[2]
# The seconds after which a wait fails. No test passes or fails by being quick.
PATIENCE = int(os.environ.get("TEST_PATIENCE", "500"))
UNTIMED = os.environ.get("TEST_UNTIMED") == "1"  # Deadline classes then check no bound on time


class Rejected(str):
    """A setting's value whose rejection, or whose unknown name, is the subject of the test."""


accepted_settings = set()


def check_settings(settings):
    """Weft only warns of a bad value or an unknown name, and the test would run at the default."""
    given = {
        name: value
        for name, value in settings.items()
        if name.startswith(("NCCL_", "RCCL_", "WEFT_"))
        and (isinstance(value, Rejected) or (name, value) not in accepted_settings)
    }
    if not given:
        return
    env = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "RCCL_", "WEFT_"))}
    listing = subprocess.run([BIN / "weft", "env", "--json"], env=env | given, capture_output=True)
    origins = {row["name"]: row["origin"] for row in json.loads(listing.stdout)["settings"]}
    for name, value in given.items():
        unknown = name.startswith("WEFT_") and name not in origins
        rejected = unknown or origins.get(name) == "rejected"
        if rejected != isinstance(value, Rejected):
            raise AssertionError(f"Weft {'rejects' if rejected else 'accepts'} {name}={value}")
        if not rejected:
            accepted_settings.add((name, value))


def preloading(*libraries):
    """Returns the settings that preload these libraries, even into a program built with ASan."""
    # They come before ASan's runtime. The stand-in GPU drivers also define the same variables,
    # since they are built from one source.
    asan = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0:detect_odr_violation=0"
    return {"LD_PRELOAD": " ".join(map(str, libraries)), "ASAN_OPTIONS": asan}


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def environment(self, **settings):
        """Returns the environment for a program. A setting whose value is None is left unset."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WEFT_"))}
        merged = {**kept, "HOME": str(self.folder), "NCCL_SOCKET_IFNAME": "=lo", **settings}
        env = {name: value for name, value in merged.items() if value is not None}
        check_settings(env)
        return env

    def run_program(self, *command, status=0, **settings):
        result = subprocess.run(
            [*command],
            env=self.environment(**settings),
            capture_output=True,
            errors="surrogateescape",
            timeout=PATIENCE,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        # A suite of Criterion exits with 0 even if a sanitizer has reported a race or a leak.
        self.assertNotIn("Sanitizer", result.stderr)
        return result

    def weft(self, *arguments, prefix=(), **options):
        return self.run_program(*prefix, BIN / "weft", *arguments, **options)

    def weft_json(self, *arguments, **options):
        return json.loads(self.weft(*arguments, "--json", **options).stdout.encode())

    def eventually(self, probe, wanted=True, pause=0.01):
        """Waits until the function `probe` returns the wanted value."""
        deadline = time.monotonic() + PATIENCE / 4
        while (seen := probe()) != wanted and time.monotonic() < deadline:
            time.sleep(pause)
            pause = max(pause, min(pause * 2, 0.1))
        self.assertEqual(seen, wanted)

    def host(self, name=None):
        """Makes a network namespace. Returns a pid in it, and a prefix that runs commands in it."""
        naming = f"hostname {name} && " if name else ""
        holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", naming + "echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.addCleanup(holder.communicate)
        if not holder.stdout.readline():
            self.skipTest("making network namespaces needs root")
        prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        self.ip(prefix, "link set lo up")
        return holder.pid, prefix

    def with_tmpfs(self, mount):
        """Returns a prefix for commands that alone see a tmpfs with these arguments of mount."""
        if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
            self.skipTest("making mount namespaces needs root")
        return ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs {mount} && exec "$@"', "-"]

    def await_carrier(self, prefix, name):
        """The kernel may take a second to report that a new link is running."""
        command = [*prefix, "ip", "-json", "link", "show", name]
        self.eventually(lambda: json.loads(subprocess.check_output(command))[0]["operstate"], "UP")

    def ip(self, prefix, *lines):
        subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(lines).encode(), check=True)

    def simulate(self, adapters, *libraries):
        """Returns the settings for simulated adapters. simulated_host.c explains the letters."""
        folder = BIN.parent / "sim"
        if not (folder / "libsim-host.so").exists():
            self.skipTest("the simulated adapter is built only with libibverbs")
        return {
            "SIM_ROOT": tempfile.mkdtemp(dir=self.folder),
            "TEST_ADAPTERS": adapters,
            **preloading(*(folder / name for name in ("libsim-host.so", *libraries))),
        }

    def on_simulated_gpus(self, *arguments, prefix=(), **options):
        """Runs a copy of the command whose GPUs are simulated, since it opens modules beside it."""
        if not (SIMULATED / "libweft.so").exists():
            self.skipTest("the simulated GPU needs CUDA's headers")
        weft = self.folder / "bin/weft"
        if not weft.exists():
            weft.parent.mkdir()
            (self.folder / LIB.name).symlink_to(SIMULATED)
            shutil.copy(BIN / "weft", weft)
        return self.run_program(*prefix, weft, *arguments, LD_LIBRARY_PATH=SIMULATED, **options)

    def weft_with_simulated_gpu(self):
        """Returns a copy of the command that has the simulated GPU's module and that of verbs."""
        module = SIMULATED / "weft/gpu-cuda.so"
        if not module.exists():
            self.skipTest("the simulated GPU is built only with the CUDA toolkit")
        return self.weft_with_modules(module, LIB / "weft/net-ib.so")

    def weft_with_modules(self, *modules):
        """Returns a copy of the command that finds only these modules."""
        (self.folder / "bin").mkdir()
        lib = self.folder / os.path.relpath(LIB, BIN.parent) / "weft"
        lib.mkdir(parents=True)
        (lib.parent / "libweft.so").symlink_to(LIB / "libweft.so")
        for module in modules:
            (lib / module.name).symlink_to(module)
        return shutil.copy(BIN / "weft", self.folder / "bin")
