"""Packages that depend on ONNX Runtime run unchanged under `python -m netkiln`, and give the same results."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def on_both(tmp_path):
    def run(program, runtime, *prefix):
        path = tmp_path / f"{runtime}.npz"
        subprocess.run([sys.executable, *prefix, Path(__file__).parent / "programs" / program, path], check=True)
        results = dict(np.load(path))
        assert results["runtime"] == runtime
        return results

    return lambda program: (run(program, "netkiln.onnxruntime", "-m", "netkiln"), run(program, "onnxruntime"))


def test_rapidocr(on_both):
    ours, theirs = on_both("read_text.py")
    # The pipeline misreads the upside-down line on either runtime, which makes it the keener test of their agreement.
    assert ours["txts"].tolist() == theirs["txts"].tolist()
    assert ours["txts"].tolist()[:3] == ["Fired in the kiln", "Order 4721 ships on Friday", "Total: 38.50"]
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-3)
    np.testing.assert_allclose(ours["boxes"], theirs["boxes"], atol=1)


def test_fastembed(on_both):
    ours, theirs = on_both("embed.py")
    assert ours["vectors"].shape == (105, 384)
    np.testing.assert_allclose(ours["vectors"], theirs["vectors"], atol=1e-5)


def test_piper(on_both):
    ours, theirs = on_both("speak.py")
    assert ours["lengths"].tolist() == theirs["lengths"].tolist() and len(set(ours["lengths"])) > 4
    # The vocoder magnifies rounding: with its rewrites off, ONNX Runtime differs from itself by 2e-4 in this measure.
    assert np.linalg.norm(ours["sound"] - theirs["sound"]) < 1e-3 * np.linalg.norm(theirs["sound"])


@pytest.mark.parametrize("program", ["whisper_vad.py", "silero.py"])
def test_voice_detectors(on_both, program):
    ours, theirs = on_both(program)
    assert ours["spans"].tolist() == theirs["spans"].tolist() and len(ours["spans"]) > 10
    np.testing.assert_allclose(ours["chances"], theirs["chances"], atol=1e-4)
