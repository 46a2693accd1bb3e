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
SOURCE = Path(__file__).resolve().parents[2]


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def environment(self, **settings):
        """A setting of None is left unset."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL_", "WEFT_"))}
        merged = {**kept, "HOME": str(self.folder), "NCCL_SOCKET_IFNAME": "=lo", **settings}
        return {name: value for name, value in merged.items() if value is not None}

    def run_program(self, *command, status=0, **settings):
        result = subprocess.run(
            [*command],
            env=self.environment(**settings),
            capture_output=True,
            errors="surrogateescape",
            timeout=200,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def weft(self, *arguments, prefix=(), **options):
        return self.run_program(*prefix, BIN / "weft", *arguments, **options)

    def weft_json(self, *arguments, **options):
        return json.loads(self.weft(*arguments, "--json", **options).stdout.encode())

    def host(self):
        """A network namespace of our own. Returns its process and a prefix that runs in it."""
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.addCleanup(holder.communicate)
        if not holder.stdout.readline():
            self.skipTest("making network namespaces needs root")
        prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        self.ip(prefix, "link set lo up")
        return holder.pid, prefix

    def mounting(self, mount):
        if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
            self.skipTest("making mount namespaces needs root")
        return ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs {mount} && exec "$@"', "-"]

    def await_carrier(self, prefix, name):
        """The kernel may take a second to call a new link running."""
        deadline = time.monotonic() + 30
        while b"state UP" not in subprocess.check_output([*prefix, "ip", "link", "show", name]):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)

    def ip(self, prefix, *lines):
        subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(lines).encode(), check=True)

    def simulate(self, adapters, *libraries):
        """Settings for a fabric of simulated adapters; simulated_host.c has their letters."""
        folder = BIN.parent / "sim"
        if not (folder / "libsim-host.so").exists():
            self.skipTest("the simulated adapter is built only with libibverbs")
        return {
            "SIM_ROOT": tempfile.mkdtemp(dir=self.folder),
            "TEST_ADAPTERS": adapters,
            "LD_PRELOAD": " ".join(str(folder / name) for name in ("libsim-host.so", *libraries)),
            # They come before its runtime, and the stand-in drivers share their source.
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "")
            + ":verify_asan_link_order=0:detect_odr_violation=0",
        }

    def weft_with_modules(self, *modules):
        """A copy of the command that finds only these modules."""
        (self.folder / "bin").mkdir()
        lib = self.folder / os.path.relpath(LIB, BIN.parent) / "weft"
        lib.mkdir(parents=True)
        (lib.parent / "libweft.so").symlink_to(LIB / "libweft.so")
        for module in modules:
            (lib / module.name).symlink_to(module)
        return shutil.copy(BIN / "weft", self.folder / "bin")
