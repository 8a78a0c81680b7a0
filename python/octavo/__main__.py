"""The `octavo` command, which is a program of its own inside this package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main(*subcommand: str) -> NoReturn:
    program = Path(__file__).parent / "bin" / "octavo"
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [str(program), *subcommand, *sys.argv[1:]])


if __name__ == "__main__":
    main()
