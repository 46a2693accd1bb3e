"""`weft info`: which interfaces are offered, and why the others are not."""

from common import Case


class Interfaces(Case):
    def setUp(self):
        super().setUp()
        _, self.prefix = self.host()

    def add(self, name, address, up=True):
        lines = [f"link add {name} type veth peer name p-{name}", f"link set p-{name} addrgen none"]
        lines += [f"link set {name} addrgen none"]
        lines += [f"address add {address} dev {name}"] if address else []
        lines += [f"link set {name} up", f"link set p-{name} up"] if up else []
        self.ip(self.prefix, *lines)
        if up:
            self.await_carrier(self.prefix, name)

    def discover(self, **options):
        options = {"NCCL_SOCKET_IFNAME": None, "NCCL_IB_DISABLE": "1", **options}
        info = self.weft_json("info", prefix=self.prefix, **options)
        self.why = {row["name"]: row["why"] for row in info["passed_over"]}
        return [device["name"] for device in info["devices"]]

    def test_the_best_kind_present_is_chosen(self):
        self.add("virbr0", "10.1.0.1/24")
        self.assertEqual(self.discover(), ["lo"])
        self.add("docker0", "10.2.0.1/24")
        self.assertEqual(self.discover(), ["docker0"])
        self.add("eth0", "10.3.0.1/24")
        self.add("eth1", "10.4.0.1/24")
        self.assertEqual(self.discover(), ["eth0", "eth1"])
        self.assertEqual(self.discover(NCCL_COMM_ID="10.4.0.9:5000"), ["eth1"])
        self.add("ib0", "10.5.0.1/24")
        self.assertEqual(self.discover(), ["ib0"])
        self.assertIn("a better kind", self.why["eth0"])

    def test_names_and_family_narrow_the_choice(self):
        self.add("eth1", "10.3.0.1/24")
        self.add("eth10", "fd00:1::1/64")
        self.assertEqual(sorted(self.discover(NCCL_SOCKET_IFNAME="eth1")), ["eth1", "eth10"])
        self.assertEqual(self.discover(NCCL_SOCKET_IFNAME="=eth1"), ["eth1"])
        self.assertIn("NCCL_SOCKET_IFNAME leaves it out", self.why["eth10"])
        self.assertEqual(self.discover(NCCL_SOCKET_IFNAME="^eth"), ["lo"])
        self.assertEqual(self.discover(NCCL_SOCKET_FAMILY="AF_INET6"), ["eth10"])
        self.assertIn("NCCL_SOCKET_FAMILY", self.why["eth1"])

    def test_each_refusal_has_its_reason(self):
        self.add("eth0", "10.3.0.1/24", up=False)
        self.add("eth1", None)
        self.assertEqual(self.discover(WEFT_TRANSPORTS="ib", status=1), [])
        self.assertEqual(self.why["eth0"], "it is down")
        self.assertEqual(self.why["eth1"], "it has no IP address")
        self.assertEqual(self.why["lo"], "WEFT_TRANSPORTS does not list tcp")
        self.assertEqual(self.why["*"], "NCCL_IB_DISABLE is set")


class UnusedAdapters(Case):
    def test_a_verbs_module_that_does_not_load_is_a_warning_only_beside_an_adapter(self):
        weft, prefix = self.weft_with_modules(), self.with_tmpfs("none /sys/class")
        for setup, warnings in ("true", 0), ("mkdir -p /sys/class/infiniband/mlx5_0", 1):
            shell = [*prefix, "sh", "-c", f'{setup} && exec "$@"', "-"]
            log = self.run_program(*shell, weft, "info", WEFT_TRANSPORTS=None).stderr
            self.assertEqual(log.count("uses none"), warnings, log)
        self.assertIn("the verbs module did not load", log)


class Usage(Case):
    def test_help_has_an_example_and_mistakes_exit_2(self):
        listed = [
            line.split()[0] for line in self.weft("--help").stdout.split("\n") if line[:2] == "  "
        ]
        self.assertLess({"info", "doctor", "why", "env"}, {*listed})
        for command in listed:
            self.assertIn("Example:", self.weft(command, "--help").stdout)
            self.assertIn(f"weft {command} --help", self.weft(command, "--what", status=2).stderr)
        self.assertIn("unexpected argument", self.weft("info", "x", status=2).stderr)
        self.assertIn("no command 'pref'", self.weft("pref", status=2).stderr)
