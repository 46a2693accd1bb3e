"""Starts the `weft` command that is inside a wheel."""

import os
import signal
import sys

from ._install import PACKAGE


def main() -> None:
    # Python ignores these signals, and the command and its jobs would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    command = PACKAGE / "bin/weft"
    try:
        os.execv(command, ["weft", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"weft: cannot run {command}: {error.strerror}")


if __name__ == "__main__":
    main()
