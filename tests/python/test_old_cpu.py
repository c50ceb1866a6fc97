"""The package on an x86 that has no AVX."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits"

PROGRAM = """
import sys, netkiln, numpy
session = netkiln.load(sys.argv[1], threads=2, cache_dir=sys.argv[3])
print(session.run(None, {"image": numpy.load(sys.argv[2])})[0].argmax())
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs this Python under qemu-x86_64")
def test_a_nehalem_loads_and_runs_a_model(tmp_path):
    arguments = [PROGRAM, EXAMPLE / "digits.onnx", EXAMPLE / "sample.npy", tmp_path]
    # The cache then holds this machine's code, which the older one must not take.
    for emulator in [[], ["qemu-x86_64", "-cpu", "Nehalem"]]:
        assert subprocess.check_output([*emulator, sys.executable, "-c", *arguments], text=True) == "7\n"
