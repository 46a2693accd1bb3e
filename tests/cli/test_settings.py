"""`weft env`, NCCL's configuration files, and logging."""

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
