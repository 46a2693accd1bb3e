"""`weft plot`."""

import json
import os
import re
import shutil
import struct
from xml.etree import ElementTree

from common import SOURCE, Case

PERF = SOURCE / "tests/cli/perf-v1.json"
MATRIX = SOURCE / "tests/cli/matrix-v1.json"
ODD_NAMES = ("`echo x`'\"\\", "a_b^{%s}@v é$1", "<b>&#xZ;&amp;")


def place(element):
    return [float(number) for number in re.findall(r"[\d.]+", element.get("transform"))[:2]]


class Plotting(Case):
    def save(self, name, content):
        if isinstance(content, dict):
            content = json.dumps(content)
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.folder / name


class Pictures(Plotting):
    def setUp(self):
        super().setUp()
        if not shutil.which("gnuplot"):
            self.skipTest("gnuplot is not installed")

    def svg(self, *arguments):
        picture = self.folder / "|it's $(a) picture.SVG"
        self.assertEqual(self.weft("plot", *arguments, "-o", picture).stderr, "")
        return ElementTree.parse(picture).getroot()

    def texts(self, *arguments):
        return [
            "".join(text.itertext()).strip() for text in self.svg(*arguments).iterfind(".//{*}text")
        ]

    def test_the_stored_results_become_a_png(self):
        self.weft("plot", PERF, "-o", self.folder / "a.png")
        kind, width, height = struct.unpack(">x3s12xII", (self.folder / "a.png").read_bytes()[:24])
        self.assertEqual((kind, width > height > 400), (b"PNG", True))

    def test_one_sided_tests_have_panels_of_their_own(self):
        tests = "put,get_latency,signal_latency"
        fresh = self.save(
            "new", self.weft_json("perf", "-t", tests, "-s", "8", "-n", "1", "--yield")
        )
        texts = self.texts(PERF, fresh)
        for text in ("Bandwidth: put", "get_latency, there and back", "signal_latency, one way"):
            self.assertIn(text, texts)
        self.assertIn(f"new, median ({json.loads(fresh.read_text())['transport']})", texts)

    def test_fresh_results_of_each_command_share_a_picture(self):
        sizes = ("all_reduce", "-b", "64", "-e", "256", "-f", "4")
        bench = self.save("bench", self.weft_json("bench", *sizes, "-n", "1", "-w", "0"))
        table = ("--rounds", "1", "-o", self.folder / "table")
        tune = self.save("tune", self.weft_json("tune", *sizes[:3], "-e", "64", *table))
        texts = self.texts(PERF, bench, tune, "--label", "old", "--title", "Tuesday")
        for text in (
            *("Tuesday", "Latency, one way", "old, median", "old, 99%", "Bandwidth: send", "8 B"),
            *("all_reduce: algorithm bandwidth", "bench, in place", "256 B", "tune, quickest"),
        ):
            self.assertIn(text, texts)
        self.assertLessEqual({"auto", "Ring", "Tree"}, set(self.texts(tune)))

    def test_a_curve_has_its_figures_in_order_of_size(self):
        rows = [
            {"test": "send", "bytes": b, "gbyte_per_s": g} for b, g in ((64, 3), (8, 1), (0, 0))
        ]
        run = self.save("run", {"format": "weft-perf", "version": 1, "results": rows})
        svg = self.svg(run)
        marks = [place(use) for use in svg.iterfind(".//{*}use[@color]")]
        ticks = {
            "".join(group.itertext()).strip(): place(group)[1]
            for group in svg.iterfind(".//{*}g[@text-anchor='end']")
        }
        (x1, y1), (x2, y2) = marks[:2]
        self.assertLess(x1, x2)
        self.assertAlmostEqual(y2 - y1, ticks["3"] - ticks["1"], delta=1)

    def test_the_matrix_is_a_heat_map_with_its_outliers(self):
        texts = self.texts(MATRIX)
        cells = [text for text in texts if text in ("3.10", "24.2", "1.90", "tcp")]
        self.assertEqual(sorted(cells), ["1.90"] * 2 + ["24.2", "3.10"] + ["tcp"] * 4)
        self.assertLessEqual({"node3", "mlx5_0: GB/s, row to column", "■ went by TCP"}, set(texts))
        self.assertIn(json.loads(MATRIX.read_text())["outliers"][1]["text"], texts)
        self.assertNotIn("■ warned", texts)

    def test_a_warning_is_marked_and_its_caption_is_whole(self):
        matrix = json.loads(MATRIX.read_text())
        why = "é " * 300 + "Raise the MTU of the switches on the way"
        matrix["pairs"][1].update(state="high_latency", why=why)
        matrix["outliers"][0]["text"] = why
        matrix["passed"] = False
        svg = self.svg(self.save("m", matrix))
        texts = ["".join(text.itertext()).strip() for text in svg.iterfind(".//{*}text")]
        self.assertIn(f"■ warned ■ went by TCP FAIL {why}", " ".join(texts))
        self.assertLess(max(map(len, texts)) * 6, float(svg.get("width")))
        amber = [
            box for box in svg.iterfind(".//{*}polygon") if box.get("fill") == "rgb(255, 171,   0)"
        ]
        self.assertEqual(len(amber), 4, "each direction of the pair, in both maps")

    def test_names_stay_text(self):
        matrix = json.loads(MATRIX.read_text())
        for host, name in zip(matrix["hosts"], ODD_NAMES):
            host["name"] = name
        matrix["rails"][0]["name"] = "a\nprint 1"
        matrix["absent_ranks"] = [3]
        texts = self.texts(self.save("m", matrix), "--title", "\udcff`echo y`")
        self.assertLessEqual(
            {*ODD_NAMES, "a?print 1: GB/s, row to column", "?`echo y`"}, set(texts)
        )
        self.assertIn("absent ranks, not shown: 1", texts)
        files = [self.save(name, PERF.read_bytes()) for name in ODD_NAMES[:2]]
        texts = self.texts(PERF, *files, "--label", ODD_NAMES[2])
        self.assertLessEqual(set(ODD_NAMES), set(texts))

    def test_a_file_from_windows_reads_the_same(self):
        saved = self.save(PERF.name, b"\xef\xbb\xbf" + PERF.read_bytes().replace(b"\n", b"\r\n"))
        self.assertEqual(*(ElementTree.tostring(self.svg(path)) for path in (saved, PERF)))


class Refusals(Plotting):
    def refusal(self, *arguments, status=1, **settings):
        picture = self.save("a.svg", "kept")
        result = self.weft("plot", "-o", picture, *arguments, status=status, **settings)
        self.assertEqual(picture.read_text(), "kept")
        return result.stderr

    def test_a_bad_file_gets_its_cause(self):
        perf, matrix = PERF.read_text(), MATRIX.read_text()
        for content, cause in (
            ("", "it is empty"),
            (perf[:300], "cut short at line 19"),
            (perf + perf, "more after the results, at line 48"),
            (perf.encode("utf-16"), "save it as UTF-8"),
            ("Weft over tcp", "line 1 is not JSON"),
            ("[1]", "its format is not Weft's"),
            (perf.replace("weft-perf", "weft-info"), "weft-info, which holds no measurements"),
            (perf.replace('"version": 1', '"version": 2'), "version 2 of weft-perf"),
            (perf.replace("9.7235", '"1; print 2"'), '`p50` is "1; print 2"'),
            (perf.replace("9.7235", "NaN"), "`p50` is NaN"),
            (perf.replace('"bytes": 8', '"bytes": 0'), "no result above 0 bytes"),
            (matrix.replace('"hosts": [0, 2]', '"hosts": [0, 3]'), "`hosts` is 3"),
        ):
            self.assertRegex(self.refusal(self.save("bad", content)), f"bad: .*{cause}")
        os.truncate(self.folder / "bad", 1 << 32)
        self.assertIn("over 64 MiB", self.refusal(self.folder / "bad"))
        self.assertIn("No such file", self.refusal(self.folder / "none"))

    def test_a_missing_gnuplot_is_named(self):
        self.assertIn("install gnuplot", self.refusal(PERF, PATH=str(self.folder)))

    def test_bad_usage_says_what_is_accepted(self):
        self.assertIn("Example: weft plot", self.weft("plot", "--help").stdout)
        for arguments, cure in (
            ([], "1 to 8 files"),
            ([PERF, "-o", "a.pdf"], ".svg or .png"),
            ([PERF, MATRIX], "a picture of its own"),
            ([PERF, "--label", "a", "--label", "b"], "more labels than files"),
        ):
            self.assertIn(cure, self.refusal(*arguments, status=2))
