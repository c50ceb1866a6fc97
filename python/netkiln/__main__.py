"""The `netkiln` command."""

import signal
import sys

from . import _native


def main() -> None:
    # Python would hold an interrupt back until the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command(["netkiln", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
