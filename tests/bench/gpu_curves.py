#!/usr/bin/env python3
"""Draw the results of gpu.py --json: for each shape, how many times as fast as NCCL Weft is.

A point is the geometric mean over the types. It needs gnuplot, and writes SVG to standard output.
"""

from __future__ import annotations

import argparse
import json
import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

Curves = dict[str, dict[str, dict[int, list[float]]]]  # by shape, collective and size

HEADER = """
set terminal svg size 1000,620 font "sans-serif,12" background "white" noenhanced
set multiplot layout 2,3
set logscale xy 2
set xrange [8:1.001*2**30]
set yrange [0.5:16.01]
set xtics ("8 B" 8, "2K" 2**11, "128K" 2**17, "8M" 2**23, "1G" 2**30)
set ytics ("0.5x" 0.5, "1x" 1, "2x" 2, "4x" 4, "8x" 8, "16x" 16)
set grid
set key at screen 0.92, screen 0.35
set arrow from graph 0, first 1 to graph 1, first 1 nohead
"""


def read_gains(files: list[Path]) -> Curves:
    times: dict[tuple[str, str, int, str], dict[str, float]] = defaultdict(dict)
    for row in (row for file in files for row in json.loads(file.read_text())):
        if row["mode"] != "product":
            case = row["shape"], row["collective"], row["bytes"], row["type"]
            times[case][row["library"]] = row["microseconds"]
    curves: Curves = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for (shape, collective, size, _), by_library in times.items():
        best = min(time for name, time in by_library.items() if name.startswith("NCCL"))
        curves[shape][collective][size].append(best / by_library["Weft"])
    return curves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    lines = [HEADER]
    for shape, curves in read_gains(parser.parse_args().files).items():
        plots = ", ".join(f"'-' with lines linewidth 2 title '{name}'" for name in curves)
        lines += [f"set title '{shape}'", f"plot {plots}"]
        for curve in curves.values():
            lines += [f"{size} {geometric_mean(gains)}" for size, gains in curve.items()] + ["e"]
        lines += ["unset key"]
    subprocess.run(["gnuplot"], input="\n".join(lines), text=True, check=True)


if __name__ == "__main__":
    main()
