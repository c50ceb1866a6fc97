"""Builds for several shapes hold their weights once, in memory and in the cache."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import netkiln
import numpy as np
import pytest
from netkiln import _specializer
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (2048, 4096)).astype(np.float32)
BIAS = np.arange(4096, dtype=np.float32) / 4096


@pytest.fixture
def model(tmp_path):
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["y"])]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", None])] for name in "xy"]
    constants = [numpy_helper.from_array(WEIGHTS, "w"), numpy_helper.from_array(BIAS, "b")]
    graph = helper.make_graph(nodes, "test", *ports, constants)
    path = tmp_path / "model.onnx"
    path.write_bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())
    return path


def check(session, rows):
    x = np.random.default_rng(rows).uniform(-1, 1, (rows, 2048)).astype(np.float32)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ WEIGHTS + BIAS, atol=1e-3)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("cached", [False, True])
def test_more_shapes_take_no_more_weights(model, tmp_path, cached):
    session = netkiln.load(model, cache_dir=tmp_path / "cache" if cached else None)
    check(session, 17)
    before = resident_bytes()
    for rows in [20, 30, 17, 24, 9]:
        check(session, rows)
        assert resident_bytes() - before < WEIGHTS.nbytes / 2
    on_disk = sum(path.stat().st_size for path in tmp_path.glob("cache/**/*"))
    assert on_disk < 1.1 * WEIGHTS.nbytes


def test_shapes_that_keep_coming_back_are_specialized_within_a_limit(model, cache, monkeypatch):
    monkeypatch.setattr(_specializer, "HOT_SECONDS", 0)
    monkeypatch.setattr(_specializer, "SAMPLING_PERIOD", 1)
    session = netkiln.load(model)
    for rows in range(17, 30):
        check(session, rows)
    before, specializer = resident_bytes(), session._builds.kept[0].specializer
    assert len(list(cache.glob("*.so"))) == 1
    for rows in range(17, 30):
        check(session, rows)
        specializer.worker.join()
        check(session, rows)
    assert len(specializer.specialized) == len(list(cache.glob("*.so"))) - 1 == _specializer.MAX_SPECIALIZATIONS
    assert resident_bytes() - before < WEIGHTS.nbytes / 2
    with patch.object(specializer, "general", None):
        check(session, 17)


def test_a_cache_that_has_lost_files_is_mended(model, tmp_path):
    check(netkiln.load(model, cache_dir=tmp_path), 2)
    largest = max(tmp_path.glob("weights/*"), key=lambda path: path.stat().st_size)
    for damage in [largest.unlink, lambda: os.truncate(largest, 100), next(tmp_path.glob("*.so")).unlink]:
        damage()
        check(netkiln.load(model, cache_dir=tmp_path), 2)


def test_the_example():
    examples = Path(__file__).parents[2] / "examples"
    command = [sys.executable, examples / "python/classify.py", examples / "digits/digits.onnx"]
    assert subprocess.check_output(command, input=(examples / "digits/sample.txt").read_bytes()) == b"7\n"
