"""tests/layers, on small trees that each break one rule."""

import json
import subprocess
from pathlib import Path

from common import Case

LAYERS = Path(__file__).resolve().parent.parent / "layers"


def calling(name, *callees):
    declarations = "".join(f"void {callee}(void);\n" for callee in callees)
    return declarations + f"void {name}(void) {{ {''.join(f'{c}();' for c in callees)} }}\n"


class Layers(Case):
    def check(self, files, status):
        files = {
            "net/LAYERS": "high: Above.\nlow: Below.\n",
            "net/high/a.c": '#include "net/low/b.h"\n' + calling("a", "b"),
            "net/high/a.h": "",
            "net/low/b.c": calling("b"),
            "net/low/b.h": "",
        } | files
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        commands = [
            {"directory": str(self.folder), "file": str(self.folder / name)}
            | {"command": f"cc -I. -c {name} -o {name}.o"}
            for name in files
            if name.endswith(".c")
        ]
        for entry in commands:
            subprocess.run(entry["command"].split(), cwd=self.folder, check=True)
        (self.folder / "compile_commands.json").write_text(json.dumps(commands))
        return self.run_program(LAYERS, self.folder, self.folder, status=status).stdout

    def test_a_tree_that_points_down_passes(self):
        self.assertIn("has 0 files", self.check({}, 0))

    def test_an_include_that_points_up_is_found(self):
        found = self.check({"net/low/b.h": '#include "net/high/a.h"\n'}, 1)
        self.assertIn("net/low/b.h includes net/high/a.h", found)

    def test_a_transport_that_uses_the_core_is_found(self):
        found = self.check({"net-ib/c.c": '#include "net/low/b.h"\n' + calling("c", "b")}, 1)
        self.assertIn("net-ib/c.c includes net/low/b.h", found)
        self.assertIn("net-ib/c.c calls up into net/low/b.c (b)", found)

    def test_a_call_that_points_up_is_found_without_an_include(self):
        found = self.check({"net/low/b.c": calling("b", "a")}, 1)
        self.assertIn("net/low/b.c calls up into net/high/a.c (a)", found)
        self.assertIn("crosses folders: net/high/a.c net/low/b.c", found)

    def test_a_source_in_no_layer_is_found(self):
        self.assertIn("net/ has sources", self.check({"net/c.c": calling("c")}, 1))

    def test_a_long_cycle_and_a_crowded_folder_are_found(self):
        ring = {f"base/{i}.c": calling(f"f{i}", f"f{(i + 1) % 21}") for i in range(21)}
        found = self.check(ring, 1)
        self.assertIn("more than 16 files", found)
        self.assertIn("base/ has 21 sources", found)
