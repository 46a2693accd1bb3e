"""`weft run`: what a job gets, whatever its environment had, and `weft --version`."""

import re
import shutil
import signal
import sys

from common import BIN, LIB, SOURCE, Case

WEFT = BIN / "weft"
OWN = f"{LIB}/weft-run"
CLEAN = {"LD_LIBRARY_PATH": None, "LD_PRELOAD": None}


class RunCase(Case):
    def changes(self, *options, prefix=(), **settings):
        """Returns the variables that a job gets and its caller has not, and the notes."""
        settings = CLEAN | settings
        before = self.run_program(*prefix, "env", "-0", **settings).stdout.split("\0")
        result = self.weft("run", *options, "env", "-0", prefix=prefix, **settings)
        added = set(result.stdout.split("\0")) - set(before)
        return dict(entry.split("=", 1) for entry in added), result.stderr

    def copy_of_weft(self, name):
        tree = self.folder / name
        (tree / "bin").mkdir(parents=True)
        ignored = shutil.ignore_patterns("gpu-*", "python", "*.a")
        shutil.copytree(LIB, tree / LIB.name, symlinks=True, ignore=ignored)
        return shutil.copy(WEFT, tree / "bin")


class Plugin(RunCase):
    SETTINGS = {"LD_LIBRARY_PATH": OWN, "NCCL_NET_PLUGIN": "weft", "NCCL_NET": "Weft"}

    def test_a_job_gets_three_variables_with_which_nccl_and_rccl_find_the_plugin(self):
        self.assertEqual(self.changes("--"), (self.SETTINGS, ""))
        report = self.weft("run", WEFT, "doctor", NCCL_IB_DISABLE="1", **CLEAN).stdout
        self.assertIn(f"NCCL would load {OWN}/libnccl-net-weft.so", report)
        self.assertEqual(
            {path.name for path in (LIB / "weft-run").iterdir()},
            {"libnccl-net-weft.so", "librccl-net-weft.so", "libweft.so"},
        )

    def test_the_search_path_is_kept_and_nesting_adds_nothing(self):
        wanted = self.SETTINGS | {"LD_LIBRARY_PATH": f"{OWN}:/a b::/c"}
        for options in (), (WEFT, "run"):
            self.assertEqual(self.changes(*options, LD_LIBRARY_PATH="/a b::/c"), (wanted, ""))
        self.assertEqual(self.changes(LD_LIBRARY_PATH="")[0], self.SETTINGS)

    def test_another_network_is_replaced_with_a_note(self):
        changes, notes = self.changes(NCCL_NET_PLUGIN="spcx", NCCL_NET="gIB")
        self.assertEqual(changes, self.SETTINGS)
        self.assertRegex(notes, "place of NCCL_NET_PLUGIN=spcx\n.*place of NCCL_NET=gIB\n")

    def test_a_choice_of_nccls_own_transport_carries_over(self):
        for net, transport in ("IB", "ib"), ("socket", "tcp"):
            self.assertEqual(self.changes(NCCL_NET=net)[0]["WEFT_TRANSPORTS"], transport)
            printed = self.weft("run", "--library", "--print", NCCL_NET=net).stdout
            self.assertIn(f"WEFT_TRANSPORTS='{transport}'", printed)
        self.assertEqual(self.changes(NCCL_NET="IB", WEFT_TRANSPORTS="ib,tcp")[0], self.SETTINGS)

    def test_nccls_files_count_but_do_not_enter_the_environment(self):
        (self.folder / ".nccl.conf").write_text("NCCL_NET_PLUGIN=ofi\nNCCL_DEBUG=INFO\n")
        changes, notes = self.changes()
        self.assertEqual(changes, self.SETTINGS)
        self.assertIn("NCCL_NET_PLUGIN=ofi", notes)

    def test_a_job_keeps_a_network_that_weft_cannot_drive_unless_it_insists(self):
        efa = ["sh", "-c", 'mkdir -p /sys/bus/pci/drivers/efa/0000:10:1b.0 && exec "$@"', "-"]
        hosts = {
            "TCPXO": {"NCCL_FASTRAK_IFNAME": "eth1"},
            "EFA": {"prefix": [*self.with_tmpfs("none /sys/bus"), *efa]},
        }
        for name, host in hosts.items():
            changes, notes = self.changes(NCCL_NET_PLUGIN="ofi", **host)
            self.assertEqual(changes, {})
            self.assertRegex(notes, f"WITHOUT Weft.*{name}.*set NCCL_NET=Weft")
            self.assertEqual(self.changes(NCCL_NET="Weft", **host)[0]["NCCL_NET_PLUGIN"], "weft")
            printed = self.weft("run", "--library", "--print", **host).stdout
            self.assertIn("NCCL_NET_PLUGIN='libnccl-net.so,weft'", printed)


class Library(RunCase):
    ASK = (
        "from ctypes import *\n"
        "print(CDLL(None).weftAllGatherv is not None, CDLL('libnccl.so.2')._handle == "
        "CDLL('librccl.so.1')._handle == CDLL('libweft.so')._handle)"
    )

    def setUp(self):
        super().setUp()
        if "san.so" in self.run_program("objdump", "-p", WEFT).stdout:
            self.skipTest("a library with a sanitizer cannot be preloaded into other programs")

    def test_it_is_preloaded_after_other_libraries_and_in_place_of_another_nccl(self):
        (self.folder / "libnccl.so.2").symlink_to(LIB / "libnccl-net-weft.so")
        changes, notes = self.changes(
            "--library", LD_PRELOAD=f"{self.folder}/libnccl.so.2 libm.so.6"
        )
        wanted = {
            "LD_PRELOAD": f"libm.so.6:{LIB}/libweft.so",
            "LD_LIBRARY_PATH": f"{LIB}/weft:{OWN}",
        }
        self.assertEqual((changes, notes), (wanted, ""))

    def test_the_innermost_run_decides(self):
        once = self.changes("--library")
        self.assertEqual(self.changes("--library", WEFT, "run", "--library"), once)
        plugin = self.changes("--library", WEFT, "run")[0]
        self.assertEqual(plugin, Plugin.SETTINGS | {"LD_PRELOAD": ""})

    def test_another_plugin_is_kept_and_the_job_runs_if_it_is_missing(self):
        bench = (WEFT, "bench", "all_reduce", "-r", "2", "-e", "8")
        result = self.weft("run", "--library", *bench, NCCL_NET_PLUGIN="absent")
        self.assertIn("through NCCL_NET_PLUGIN=absent", result.stderr)
        changes = self.changes("--library", NCCL_NET_PLUGIN="ofi")[0]
        self.assertEqual(changes["NCCL_NET_PLUGIN"], "ofi,weft")
        changes = self.changes("--library", NCCL_NET_PLUGIN="ofi", NCCL_NET="Weft")[0]
        self.assertEqual(changes["NCCL_NET_PLUGIN"], "weft")

    def test_it_works_from_a_folder_with_a_space_and_a_quote_and_prints_for_a_shell(self):
        weft, python = self.copy_of_weft("it's a tree"), (sys.executable, "-c", self.ASK)
        evaluating = ("sh", "-c", 'eval "$("$0" run --library --print)" && exec "$@"', weft)
        for prefix in (weft, "run", "--library"), evaluating:
            result = self.run_program(*prefix, *python, **CLEAN)
            self.assertEqual((result.stdout, result.stderr), ("True True\n", ""))


class Starting(RunCase):
    def test_the_command_has_its_arguments_its_status_and_its_signals(self):
        echo = self.weft("run", "printf", "[%s]", "--help", "a b", "", "--library")
        self.assertEqual(echo.stdout, "[--help][a b][][--library]")
        self.weft("run", "sh", "-c", "exit 42", status=42)
        self.weft("run", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)

    def test_mistakes_are_named(self):
        self.assertIn("name a command", self.weft("run", "--", status=2).stderr)
        self.assertIn("argument 'true'", self.weft("run", "--print", "true", status=2).stderr)
        self.assertIn("'absent': No such file", self.weft("run", "absent", status=127).stderr)
        self.assertIn("Permission denied", self.weft("run", SOURCE / "LICENSE", status=126).stderr)

    def test_a_tree_that_the_loader_cannot_use_starts_no_job(self):
        weft = self.copy_of_weft("a:b")
        self.assertIn("splits paths at ':'", self.run_program(weft, "run", "true", status=1).stderr)
        (self.folder / "a:b" / LIB.name / "libnccl-net-weft.so").unlink()
        self.assertIn("Install Weft again", self.run_program(weft, "run", "true", status=1).stderr)

    def test_open_mpi_passes_the_settings_to_another_host(self):
        if not shutil.which("ompi_info"):
            self.skipTest("Open MPI is not installed")
        ssh = self.folder / "login"  # Like a real login, it starts with an empty environment.
        ssh.write_text('#!/bin/sh\nshift\nexec env -i PATH="$PATH" sh -c "$*"\n')
        ssh.chmod(0o755)
        prefix = self.host()[1]
        mpirun = ["mpirun", "--allow-run-as-root", "--mca", "plm_rsh_agent", ssh]
        mpirun += ["--mca", "oob_tcp_if_include", "lo", "--mca", "if_base_do_not_resolve", "1"]
        rank = ["-H", "other:2", "-n", "1", "sh", "-c", 'echo "[$NCCL_NET $MINE]"']

        def output(*command, **settings):
            return self.run_program(*prefix, *command, MINE="mine", **settings).stdout

        self.assertEqual(output(*mpirun, *rank, NCCL_NET="Weft"), "[ ]\n")
        two = ["-x", "MINE", *rank, ":", "-x", "MINE", *rank]
        self.assertEqual(output(WEFT, "run", *mpirun, *two), "[Weft mine]\n" * 2)
        listing = ["--mca", "mca_base_env_list", "MINE"]
        self.assertEqual(output(WEFT, "run", *mpirun, *listing, *rank), "[Weft mine]\n")
        listed = output(WEFT, "run", *mpirun, *rank, OMPI_MCA_mca_base_env_list="MINE")
        self.assertEqual(listed, "[Weft mine]\n")

    def test_another_mpirun_gets_only_its_own_arguments(self):
        shutil.copy("/bin/echo", self.folder / "mpirun")
        self.assertEqual(self.weft("run", self.folder / "mpirun", "a").stdout, "a\n")


class Version(Case):
    def test_it_has_the_release_the_commit_the_wire_and_the_parts(self):
        first, *rest = self.weft("--version").stdout.splitlines()
        fields = dict(re.split(": +", line) for line in rest)
        release = re.fullmatch(r"weft (\d+\.\d+\.\d+)", first)[1]
        self.assertEqual(self.weft_json("info")["release"], release)
        self.assertEqual(re.search("\n## (.*)", (SOURCE / "CHANGELOG.md").read_text())[1], release)
        if (SOURCE / ".git").exists():
            self.assertRegex(fields["build"], rf"^{release}\+\d+\.g{fields['commit']}$")
            self.run_program("git", "-C", SOURCE, "cat-file", "-e", fields["commit"].split(".")[0])
        self.assertIn(f"WIRE_VERSION {fields['wire']}\n", (SOURCE / "net/net.h").read_text())
        modules = {"verbs": "net-ib", "dpdk": "net-dpdk", "cuda": "gpu-cuda", "http": "http"}
        for part, module in modules.items():
            self.assertEqual(part in fields["parts"].split(), (LIB / f"weft/{module}.so").exists())
