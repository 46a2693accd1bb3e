"""`weft env`, NCCL's configuration files, and logging."""

import json
import os
import socket
import subprocess

from common import BIN, SOURCE, Case, Rejected

UNKNOWN = {"WEFT_X": Rejected("1")}  # a setting that draws a warning


class Env(Case):
    def values(self, **options):
        return {row["name"]: row for row in self.weft_json("env", **options)["settings"]}

    def test_the_settings_page_is_current(self):
        page = (SOURCE / "docs/settings.md").read_text()
        self.assertEqual(self.weft("env", "--markdown").stdout, page, "regenerate it")

    def test_values_and_their_origin(self):
        rows = self.values(WEFT_TCP_THREADS=" 4 ", NCCL_IB_TIMEOUT=Rejected("99"), status=1)
        picked = ["WEFT_TCP_THREADS", "NCCL_IB_TIMEOUT", "NCCL_IB_DISABLE"]
        self.assertEqual(
            [(rows[name]["value"], rows[name]["origin"]) for name in picked],
            [("4", "set"), ("auto", "rejected"), ("0", "default")],
        )

    def test_problems_name_what_is_accepted_and_fail(self):
        result = self.weft(
            "env", status=1, WEFT_TRANSPORTS=Rejected("rdma"), WEFT_TCP_THREAD=Rejected("1")
        )
        self.assertIn("ib, tcp, dpdk", result.stderr)
        self.assertIn("Did you mean WEFT_TCP_THREADS?", result.stderr)

    def test_odd_text_stays_text_in_json(self):
        rows = self.values(NCCL_DEBUG_FILE='a"\\\t\u00e9' + os.fsdecode(b"\xff") + "z")
        self.assertEqual(rows["NCCL_DEBUG_FILE"]["value"], 'a"\\\t\u00e9\ufffdz')

    def test_files_are_read_as_people_save_them_and_yield_to_the_environment(self):
        lines = ["weft_tcp_threads = 3  # ours", "", "# note", 'export NCCL_IB_HCA="^mlx5_1"']
        for newline in ("\n", "\r\n", "\r"):
            text = "\ufeff" + newline.join([*lines, "NCCL_IB_TIMEOUT=5"])
            (self.folder / ".nccl.conf").write_bytes(text.encode())
            rows = self.values(NCCL_IB_TIMEOUT="7")
            picked = ["WEFT_TCP_THREADS", "NCCL_IB_HCA", "NCCL_IB_TIMEOUT"]
            self.assertEqual([rows[name]["value"] for name in picked], ["3", "^mlx5_1", "7"])

    def test_a_bad_file_is_reported(self):
        path = self.folder / "job.conf"
        self.assertIn("No such file", self.weft("env", status=1, NCCL_CONF_FILE=path).stderr)
        for content, complaint in (
            (b"# ok\r\nNCCL_IB_DISABLE 1\r\n", "line 2 is skipped"),
            ("NCCL_IB_DISABLE=1".encode("utf-16"), "save it as UTF-8"),
            (b"#" * 70000, "larger than 64 KiB"),
        ):
            path.write_bytes(content)
            self.assertIn(complaint, self.weft("env", status=1, NCCL_CONF_FILE=path).stderr)


class Variables(Case):
    def environment(self, **settings):
        """The tests name every variable, so none may come from the shell that runs them."""
        inherited = (name for name in os.environ if name.upper().startswith(("RCCL_", "MSCCL_")))
        return super().environment(**dict.fromkeys(inherited), **settings)

    def judged(self, *assignments, status=0):
        """Returns what `weft env` says of the variables, by name, and its standard error."""
        result = self.weft("env", "--set", "--json", prefix=("env", *assignments), status=status)
        return {row["name"]: row for row in json.loads(result.stdout)["variables"]}, result.stderr

    def test_each_name_has_its_followers_and_a_healthy_environment_passes(self):
        weft, nccl = ["weft"], ["nccl"]
        expected = {
            "NCCL_SOCKET_IFNAME=lo": ("weft", weft + nccl, weft),
            "NCCL_IB_SPLIT_DATA_ON_QPS=0": ("weft", weft, weft),
            "NCCL_ALGO=Ring": ("weft", nccl, weft),
            "NCCL_CONF_FILE=/dev/null": ("weft", nccl, weft),
            "NCCL_IB_HCA=": ("weft", [], []),
            "WEFT_RMA=off": ("weft", weft, []),
            "WEFT_DETERMINISTIC=1": ("weft", [], weft),
            "NCCL_BUFFSIZE=65536": ("nccl", nccl, []),
            "RCCL_MSCCL_ENABLE=0": ("nccl", nccl, []),
            "NCCL_NSOCKS_PERTHREAD=4": ("replaced", [], []),
            "NCCL_IB_USE_INLINE=1": ("replaced", [], []),
            "NCCL_LL_THRESHOLD=0": ("retired", [], []),
            "NCCL_VERSION=2.27.3": ("other", [], []),
            "NCCL_ASYNC_ERROR_HANDLING=1": ("other", [], []),
            "NCCL_FASTRAK_NUM_FLOWS=2": ("other", [], []),
        }
        rows, errors = self.judged(*expected, "UNRELATED=1")
        verdicts = {
            f"{name}={row['value']}": (row["kind"], row["under_plugin"], row["under_library"])
            for name, row in rows.items()
        }
        self.assertEqual((verdicts, errors), (expected, ""))

    def test_a_slip_fails_and_names_what_was_meant(self):
        meant = {
            "NCCL_SOCKET_IFNAM": "NCCL_SOCKET_IFNAME",
            "NCCL_BUFF_SIZE": "NCCL_BUFFSIZE",
            "NCCL_DEUBG": "NCCL_DEBUG",
            "NCCL_PROFILE_PLUGIN": "NCCL_PROFILER_PLUGIN",
            "nccl_nthreads": "NCCL_NTHREADS",
            "WEFT_IB_HCA": "NCCL_IB_HCA",
            "WEFT_" + "X" * 200: None,
        }
        rows, errors = self.judged(*(f"{name}=1" for name in meant), status=1)
        for name, suggestion in meant.items():
            row = rows[name[:127]]
            self.assertEqual((row["kind"], row["suggestion"]), ("misspelt", suggestion))
            self.assertIn(row["problem"], errors)

    def test_a_name_that_a_later_release_might_have_only_draws_a_warning(self):
        near = {
            "NCCL_PIN_ENABLE": "NCCL_GIN_ENABLE",
            "NCCL_IB_RETRY_COUNT": "NCCL_IB_RETRY_CNT",
            "RCCL_IB_HCA": "NCCL_IB_HCA",
            "NCCL_TELEPORT_MODE": None,
            "NCCL_": None,
        }
        rows, errors = self.judged(*(f"{name}=1" for name in near))
        for name, suggestion in near.items():
            self.assertEqual(
                (rows[name]["kind"], rows[name]["suggestion"]), ("unknown", suggestion)
            )
            self.assertIn(f"warning: {name} is unknown", errors)

    def test_lines_of_a_file_are_located_and_read_as_strictly_as_nccl_does(self):
        path = self.folder / ".nccl.conf"
        lines = ["NCCL_NTHREADS=64", "export NCCL_BUFFSIZE=1", "NCCL_DEBUG = INFO", "NCCL_NET=IB"]
        path.write_text("\r\n".join(lines))
        rows, errors = self.judged("NCCL_NET=Weft", status=1)
        self.assertEqual(
            [
                (rows[name]["file"], rows[name]["line"], rows[name]["under_plugin"])
                for name in ("NCCL_NTHREADS", "NCCL_BUFFSIZE", "NCCL_DEBUG", "NCCL_NET")
            ],
            [
                (str(path), 1, ["nccl"]),
                (str(path), 2, []),
                (str(path), 3, []),
                (None, None, ["nccl"]),
            ],
        )
        self.assertRegex(errors, r"^weft: .*line 2: NCCL_BUFFSIZE has no effect.*\n$")

    def test_quotes_and_comments_draw_a_note_where_nccl_would_keep_them(self):
        rows, _ = self.judged('NCCL_NET="Weft"', "NCCL_ALGO=Ring # why", 'NCCL_IB_HCA="mlx5"')
        for name in ("NCCL_NET", "NCCL_ALGO"):
            self.assertIn("NCCL takes quotes and comments as part", rows[name]["note"])
        self.assertIsNone(rows["NCCL_IB_HCA"]["note"])

    def test_weft_follows_a_line_with_export_as_nccl_copies_it_into_the_environment(self):
        report = self.weft_json("env", "--set", prefix=("env", "export WEFT_TCP_THREADS=3"))
        self.assertEqual(
            [(row["name"], row["value"]) for row in report["settings"]],
            [("WEFT_TCP_THREADS", "3"), ("NCCL_SOCKET_IFNAME", "=lo")],
        )

    def test_missing_files_and_folders_fail(self):
        here, file = self.folder, self.folder / "file"
        file.touch()
        _, errors = self.judged(
            f'NCCL_TOPO_FILE="{file}"',
            f"MSCCL_ALGO_DIR={here}",
            f"WEFT_DUMP_DIR={here}/new",
            f"NCCL_DEBUG_FILE={here}/%h/log",
            f"NCCL_NET_PLUGIN={here}/missing.so,weft",
            "WEFT_RECORD=job.rec",
        )
        self.assertEqual(errors, "")
        bad = {
            "NCCL_TOPO_FILE": (f"{here}/no", f"{here}/no: No such file"),
            "NCCL_GRAPH_FILE": (here, f"{here}: Is a directory"),
            "MSCCL_ALGO_DIR": (file, f"{file}: Not a directory"),
            "WEFT_DUMP_DIR": (f"{here}/no/new", f"{here}/no: No such file"),
            "NCCL_DEBUG_FILE": (f"{here}/no/%h", f"{here}/no: No such file"),
            "NCCL_NET_PLUGIN": (f"{here}/no.so", f"{here}/no.so: No such file"),
        }
        rows, _ = self.judged(*(f"{name}={value}" for name, (value, _) in bad.items()), status=1)
        for name, (_, complaint) in bad.items():
            self.assertIn(f"{name} needs {complaint}", rows[name]["problem"])

    def test_the_text_ends_with_what_is_set_and_can_have_only_that(self):
        settings = dict(NCCL_SOCKET_NTHREADS="2\x1b", NCCL_DEBUG="WARN")
        short = self.weft("env", "--set", **settings).stdout
        self.assertTrue(self.weft("env", **settings).stdout.endswith("\n\n" + short))
        self.assertEqual(
            [" ".join(line.split()) for line in short.splitlines()[1:]],
            [
                "PLUGIN LIBRARY VARIABLE",
                "NCCL Weft NCCL_DEBUG=WARN",
                "Weft, NCCL Weft NCCL_SOCKET_IFNAME==lo",
                "- - NCCL_SOCKET_NTHREADS=2?",
                "It is for a transport of NCCL's that Weft replaces.",
            ],
        )


class Logging(Case):
    def log(self, **settings):
        return self.weft("info", **settings).stderr

    def test_level(self):
        self.assertEqual(self.log(), "")
        self.assertIn("WARN NET/Weft: WEFT_X is not", self.log(**UNKNOWN))
        self.assertEqual(self.log(**UNKNOWN, NCCL_DEBUG="none"), "")
        self.assertIn("INFO NET/Weft: device 0", self.log(NCCL_DEBUG="info"))

    def test_a_line_is_one_write_so_that_those_of_ranks_do_not_mix(self):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours, theirs:
            env = self.environment(**UNKNOWN)
            subprocess.run([BIN / "weft", "info"], env=env, stdout=subprocess.PIPE, stderr=theirs)
            self.assertRegex(ours.recv(4096).decode(), r"WARN NET/Weft: WEFT_X is not.*\n$")

    def test_subsystems(self):
        only_env = self.log(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="env", **UNKNOWN)
        self.assertIn("NCCL_SOCKET_IFNAME is =lo", only_env)
        self.assertIn("WEFT_X", only_env)
        self.assertNotIn("device 0", only_env)
        all_but_env = self.log(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="^ENV")
        self.assertNotIn("NCCL_SOCKET_IFNAME is", all_but_env)
        self.assertIn("device 0", all_but_env)

    def test_a_warning_can_turn_on_info(self):
        self.assertEqual(self.log(NCCL_WARN_ENABLE_DEBUG_INFO="1"), "")
        self.assertNotIn("device 0", self.log(**UNKNOWN))
        self.assertIn("device 0", self.log(NCCL_WARN_ENABLE_DEBUG_INFO="1", **UNKNOWN))

    def test_file(self):
        self.assertEqual(
            self.log(NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=self.folder / "%h.%p.%%%s"), ""
        )
        (path,) = self.folder.iterdir()
        host, pid, rest = path.name.split(".")
        self.assertEqual((host, rest), (socket.gethostname().split(".")[0], "%%s"))
        self.assertIn(f"{host}:{pid}:", path.read_text())
        self.assertIn("cannot open NCCL_DEBUG_FILE", self.log(NCCL_DEBUG_FILE=self.folder / "a/b"))
