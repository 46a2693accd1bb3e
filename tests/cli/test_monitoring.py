"""The metrics' file and server, a real Prometheus on them, and the files that Weft ships for it."""

import json
import os
import re
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import prometheus
from common import BIN, PATIENCE
from drill import PORTS, Drill
from prometheus import MONITORING

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url):
    with OPENER.open(url, timeout=PATIENCE) as answer:
        return answer.read().decode()


class Served(Drill):
    def background(self, *command, **options):
        process = subprocess.Popen(command, env=self.environment(), text=True, **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def serve(self, *arguments, prefix=()):
        server = self.background(*prefix, BIN / "weft", "stats", *arguments, stdout=subprocess.PIPE)
        return server.stdout.readline().split()[1]

    def test_a_file_is_replaced_whole_or_not_at_all(self):
        self.start("library", 2)
        path = self.folder / "out" / "weft.prom"
        path.parent.mkdir()
        path.write_text("old")
        with path.open() as reader:
            self.weft(
                "stats", "--prometheus", "-o", path, prefix=["sh", "-c", 'umask 022; "$@"', "-"]
            )
            self.assertEqual(reader.read(), "old")
        release = self.weft("--version").stdout.split()[1]
        written = path.read_text()
        self.assertRegex(
            written, rf'weft_process_info{{.*rank="1",release="{release}",uid="\d+"}} 1'
        )
        self.assertEqual(path.stat().st_mode & 0o777, 0o644)
        self.weft("stats", self.folder / "none", "-o", path, status=1)
        full = ["sh", "-c", 'trap "" XFSZ; ulimit -f 1; "$@"', "-"]
        result = self.weft("stats", "--prometheus", "-o", path, prefix=full, status=1)
        self.assertIn("File too large", result.stderr)
        self.assertEqual((path.read_text(), os.listdir(path.parent)), (written, [path.name]))
        self.assertIn("not a plain file", self.weft("stats", "-o", path.parent, status=1).stderr)

    def test_the_server_is_on_loopback_unless_told_otherwise(self):
        _, prefix = self.host()
        self.assertEqual(self.serve("--listen", prefix=prefix), "http://127.0.0.1:18518/metrics")
        busy = self.weft("stats", "--listen", prefix=prefix, status=1)
        self.assertIn("name another with --listen=ADDRESS:PORT", busy.stderr)
        self.assertRegex(self.serve("--listen=:7", prefix=prefix), r"//(\[::\]|0.0.0.0):7/")
        self.assertIn(
            "after an =", self.weft("stats", "--listen", ":7", prefix=prefix, status=2).stderr
        )

    def test_a_real_prometheus_scrapes_a_job_and_answers_the_dashboard(self):
        prometheus.require(self, "prometheus")
        self.start("library", 2, WEFT_JOB='a "job"', NCCL_SHM_DISABLE="1")
        target, own = (f"127.0.0.1:{next(PORTS)}" for _ in range(2))
        url = self.serve(f"--listen={target}")
        scrape = {"job_name": "weft", "static_configs": [{"targets": [target]}]}
        config = {
            "global": {"scrape_interval": "200ms", "evaluation_interval": "1s"},
            "rule_files": [str(MONITORING / "alerts.yml")],
            "scrape_configs": [scrape],
        }
        (self.folder / "config").write_text(json.dumps(config))
        self.background(
            "prometheus",
            f"--config.file={self.folder}/config",
            f"--storage.tsdb.path={self.folder}/data",
            f"--web.listen-address={own}",
            "--log.level=error",
        )
        panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel["targets"]]

        def ask(query):
            filled = re.sub(r"\$__\w+", "1m", query).replace("$job", 'a \\"job\\"')
            text = get(f"http://{own}/api/v1/query?" + urllib.parse.urlencode({"query": filled}))
            return json.loads(text)["data"]["result"]

        def unanswered():
            self.begin("r", only=[0])
            self.weft("stats")  # Meanwhile rank 0 waits.
            self.begin("r", only=[1])
            self.results()
            try:
                return [query for query in queries if not ask(query)]
            except urllib.error.URLError as error:
                return error

        # A client that says nothing must not hold up the others.
        with socket.create_connection(("127.0.0.1", int(target.split(":")[1]))):
            self.eventually(unanswered, [])
        self.assertEqual(ask("count(weft_process_info)")[0]["value"][1], "2")
        lint = subprocess.run(["promtool", "check", "metrics"], input=get(url), text=True)
        self.assertEqual(lint.returncode, 0)
        with self.assertRaisesRegex(urllib.error.HTTPError, "404"):
            get(url + "/../etc/passwd")

    def test_the_unit_and_the_daemonset_run_commands_that_work(self):
        unit = (MONITORING / "weft-stats.service").read_text()
        address = re.search(r"^Environment=LISTEN=(.*)", unit, re.M)[1]
        daemonset = (MONITORING / "daemonset.yaml").read_text()
        [port] = set(re.findall(r'(?:containerPort|io/port): "?(\d+)', daemonset))
        for command in (
            re.search(r"^ExecStart=(.*)", unit, re.M)[1].replace("${LISTEN}", address).split(),
            json.loads(re.search(r"command: (.*)", daemonset)[1]),
        ):
            self.assertEqual(command[:2], ["weft", "stats"])
            self.assertIn(f":{port}/", self.serve(*command[2:], prefix=self.host()[1]))
