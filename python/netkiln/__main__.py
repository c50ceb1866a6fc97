"""The `netkiln` command, and `python -m netkiln SCRIPT`, which runs a program on Netkiln in place of ONNX Runtime."""

import runpy
import signal
import sys
from pathlib import Path

from . import _native


def main() -> None:
    # Python would hold an interrupt back until the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command(["netkiln", *sys.argv[1:]], _native.__file__))


def _is_program(arguments: list[str]) -> bool:
    """A command is a plain word, and wins over a file that has its name."""
    first = arguments[0] if arguments else ""
    if first.startswith("-"):
        return first == "-m" and len(arguments) > 1
    return Path(first).suffix != "" or "/" in first


def _run_program(arguments: list[str]) -> None:
    from .onnxruntime import install

    install()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return
    script, sys.argv = Path(arguments[0]), arguments
    if not script.exists():
        print(f"error: there is no script {script}", file=sys.stderr)
        sys.exit(2)
    if not sys.flags.safe_path:
        # A script imports from its own folder, where `-m` has put the current one.
        sys.path[0] = str(script.resolve().parent)
    runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    if _is_program(sys.argv[1:]):
        _run_program(sys.argv[1:])
    else:
        main()
