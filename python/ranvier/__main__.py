"""The `ranvier` command."""

import os
import signal
import sys

from ranvier import _core


def main() -> int:
    # The command does not return to the interpreter until it is done, so Python's own handling would come too late.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_command([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
