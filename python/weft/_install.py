"""Where Weft's compiled files are.

A wheel has bin/, lib/ and include/ inside this package. In a tree that CMake has built or
installed it is the other way round: the package is lib/weft/python/weft.
"""

from pathlib import Path

# Links are not followed, because a build tree's package is a link to the sources.
PACKAGE = Path(__file__).absolute().parent


def library_path() -> Path:
    """Return the path of libweft.so."""
    in_wheel = PACKAGE / "lib/libweft.so"
    if in_wheel.exists():
        return in_wheel
    if PACKAGE.match("weft/python/weft") and (PACKAGE.parents[2] / "libweft.so").exists():
        return PACKAGE.parents[2] / "libweft.so"
    raise ImportError(
        f"The package in {PACKAGE} has no libweft.so. Install Weft with pip (not with -e), "
        "or build it with CMake and put BUILD/lib/weft/python in PYTHONPATH."
    )
