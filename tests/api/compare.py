#!/usr/bin/env python3
"""Compare the library's exports and its nccl.h with those of NVIDIA's package.

  tests/api/compare.py BUILD FOLDER

The package is of the release that nccl.h names. pip installs it under FOLDER, unless it is there.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HEADER = Path(__file__).resolve().parents[2] / "collectives/nccl.h"
ONLY_THEIRS = {"ncclResetDebugInitInternal"}  # no header declares it
OWN_CALLS = {"ncclAllToAll", "ncclAllToAllv", "ncclAllReduceWithBias", "weftAllGatherv"}
OWN_CALLS |= {"weftCommInitRank", "weftSetWaitHook"}
# All that NVIDIA's header needs of CUDA's.
CUDA_TYPES = "typedef struct CUstream_st *cudaStream_t; typedef struct CUevent_st *cudaEvent_t;"


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def fetch(folder: Path) -> Path | None:
    """Returns the package's folder, or None if pip cannot get it."""
    parts = re.findall(r"#define NCCL_(?:MAJOR|MINOR|PATCH) (\d+)", HEADER.read_text())
    release = ".".join(parts)
    package = folder / release / "nvidia/nccl"
    if package.exists():
        return package
    with tempfile.TemporaryDirectory() as venv:
        install = ["install", "-q", "--disable-pip-version-check", "--no-deps", "--no-cache-dir"]
        install += ["--target", str(folder / release), f"nvidia-nccl-cu13=={release}"]
        steps = ([sys.executable, "-m", "venv", venv], [f"{venv}/bin/pip", *install])
        return package if all(subprocess.run(step).returncode == 0 for step in steps) else None


def exports(library: Path) -> set[str]:
    return {line.split()[2] for line in output("nm", "-D", "--defined-only", library).splitlines()}


def compare_exports(ours: Path, theirs: Path) -> list[str]:
    wanted = exports(theirs) - ONLY_THEIRS | OWN_CALLS | {f"p{name}" for name in OWN_CALLS}
    found = exports(ours)
    missing = [f"{name} is not exported" for name in sorted(wanted - found)]
    return missing + [f"{name} is not NCCL's" for name in sorted(found - wanted)]


def without_comments(header: Path) -> str:
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", header.read_text(), flags=re.DOTALL)


def expressions(text: str) -> list[str]:
    """Returns a C expression for each constant, size, offset and default that the text defines."""
    found = re.findall(r"#define (NCCL_\w+) +-?(?:\d|INT_MIN)", text)
    for body in re.findall(r"typedef enum *{(.*?)}", text, re.DOTALL):
        found += re.findall(r"(\w+) *=", body)
    defaults = re.findall(r"#define (\w+_INITIALIZER)[\s\\]*{[\s\\]*sizeof\((\w+)\)", text)
    initializers = {struct: macro for macro, struct in defaults}
    flat = re.sub(r"(?<!typedef )\b(?:struct|union) *{[^{}]*}", "int", text)
    for body, struct in re.findall(r"typedef struct[\w ]*{([^{}]*)} *(\w+);", flat):
        found.append(f"sizeof({struct})")
        for field in re.findall(r"(\w+)(?:\[\w+\])?;", body):
            found += [f"offsetof({struct}, {field})", f"sizeof((({struct} *)0)->{field})"]
            if struct in initializers and field != "ginSupport":
                found.append(f"(({struct}){initializers[struct]}).{field}")
    return [expression for expression in found if "dummy" not in expression]


def evaluate(folder: Path, prologue: str, wanted: list[str], *includes: Path) -> list[str]:
    lines = "".join(f'printf("%lld\\n", (long long)({expression}));\n' for expression in wanted)
    source = f"#include <stddef.h>\n#include <stdio.h>\n{prologue}\nint main(void) {{\n{lines}}}\n"
    (folder / "values.c").write_text(source)
    options = ["-w", *(f"-I{path}" for path in includes)]
    output("cc", *options, folder / "values.c", "-o", folder / "values")
    return output(folder / "values").split()


def compare_headers(include: Path, folder: Path) -> list[str]:
    text = without_comments(include / "nccl.h")
    host = without_comments(include / "nccl_device/host.h")
    start = host.index("typedef struct ncclCommProperties")
    wanted = expressions(text + host[start : host.index("NCCL_EXTERN_C", start)])
    (folder / "cuda_runtime.h").write_text(CUDA_TYPES)
    (folder / "cuda_fp16.h").touch()
    prologue = "#include <nccl.h>\n#include <nccl_device/host.h>"
    theirs = evaluate(folder, prologue, wanted, include, folder)
    # The compiler refuses one of NVIDIA's prototypes if ours has other types.
    prototypes = re.findall(
        r"^(?:ncclResult_t|const char\*|void) +p?nccl[^;]*;", text, re.MULTILINE
    )
    ours = evaluate(folder, "\n".join([f'#include "{HEADER}"', *prototypes]), wanted)
    print(f"Compared {len(wanted)} values and {len(prototypes)} prototypes.")
    return [f"{name} is {a}, and in NCCL {b}" for name, a, b in zip(wanted, ours, theirs) if a != b]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("build", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    package = fetch(args.folder)
    if not package:
        print("Skipped: pip cannot install NVIDIA's package of NCCL")
        return 0
    library = next(args.build.glob("lib*/**/libweft.so"))
    faults = compare_exports(library, package / "lib/libnccl.so.2")
    with tempfile.TemporaryDirectory() as folder:
        faults += compare_headers(package / "include", Path(folder))
    print("\n".join(faults) or "The exports and the header agree with NCCL's.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
