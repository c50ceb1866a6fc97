"""The `device` keywords, on Mesa's software renderer."""

import pickle
import platform
from pathlib import Path

import netkiln
import numpy as np
import pytest
from tiny_language import CALLS, DATA, TOKENS, write_folder

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.onnx"
LAVAPIPE = Path(f"/usr/share/vulkan/icd.d/lvp_icd.{platform.machine()}.json")


@pytest.fixture
def lavapipe(monkeypatch):
    if not LAVAPIPE.exists():
        pytest.skip("it needs lavapipe")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(LAVAPIPE))


def images(count):
    return {"image": np.random.default_rng(count).uniform(0, 16, (count, 1, 8, 8)).astype(np.float32)}


@pytest.mark.parametrize(("precision", "error"), [("f32", 1e-5), ("f16", 1e-2)])
def test_a_session_runs_on_the_gpu_at_any_size(lavapipe, precision, error):
    on_cpu = netkiln.load(DIGITS)
    on_cpu.run(None, images(1))
    # The second comes from the cache, which must not take the CPU's build for it.
    for _ in range(2):
        model = pickle.loads(pickle.dumps(netkiln.load(DIGITS, device="gpu", precision=precision)))
        for count in [1, 9, 3]:
            np.testing.assert_allclose(model.run(None, images(count)), on_cpu.run(None, images(count)), atol=error)
        assert model.device.startswith("software: llvmpipe")
    assert on_cpu.device == "cpu"


def test_a_built_library_takes_the_gpu_that_is_named(lavapipe, tmp_path):
    netkiln.build(DIGITS, tmp_path / "libdigits.so", device="gpu,cpu")
    assert netkiln.load(tmp_path / "libdigits.so").device == "cpu"
    assert netkiln.load(tmp_path / "libdigits.so", gpu=1).device.startswith("software")


def test_without_a_driver_a_session_says_so_or_falls_back(monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "missing.json")
    with pytest.raises(netkiln.Error, match="no usable GPU"):
        netkiln.load(DIGITS, device="gpu").run(None, images(1))
    model = netkiln.load(DIGITS, device="gpu,cpu")
    assert model.run(None, images(2))[0].shape == (2, 10) and model.device == "cpu"
    with pytest.raises(netkiln.Error, match="device can be"):
        netkiln.load(DIGITS, device="cuda")


@pytest.mark.parametrize(("weights", "allowed"), [(None, 3e-3), ("int4", 0.5)])
def test_a_language_model_keeps_its_cache_on_the_gpu(lavapipe, tmp_path, weights, allowed):
    folder = write_folder(tmp_path / "model")

    def logits(device):
        model = netkiln.LanguageModel(folder, weights=weights, device=device)
        return np.stack([model.logits(TOKENS[:end].tolist()) for end in np.cumsum(CALLS)])

    actual, expected = logits("gpu"), np.load(DATA / "logits.npz")["llama"]
    assert np.linalg.norm(actual - expected) < allowed * np.linalg.norm(expected)
    assert np.linalg.norm(actual - logits("cpu")) < 2e-2 * np.linalg.norm(expected)
