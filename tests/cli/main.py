"""Runs the Python tests of this folder for ctest, and prints a line for each one that it skips."""

import argparse
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from flatten(member)
        else:
            yield member


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", help="a pattern of file names, such as 'test_*.py'")
    parser.add_argument("-k", action="append", default=[], help="run only names that have this")
    parser.add_argument("--deadlines", choices=("only", "none"), help="classes named Deadline*")
    parser.add_argument("--folder", default=str(Path(__file__).parent))
    options = parser.parse_args()

    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{name}*" for name in options.k] or None
    tests = list(flatten(loader.discover(options.folder, options.files)))
    for name in options.k:
        if not any(name in test.id() for test in tests):
            sys.exit("\n".join([*map(str, loader.errors), f"No test has '{name}' in its name"]))
    if options.deadlines:
        wanted = options.deadlines == "only"
        tests = [test for test in tests if type(test).__name__.startswith("Deadline") == wanted]
    if not tests:
        sys.exit(f"There is no such test in {options.files}")

    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(tests))
    for test, reason in result.skipped:
        print(f"Skipped: {test.id()}: {reason}")
    return 0 if result.wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main())
