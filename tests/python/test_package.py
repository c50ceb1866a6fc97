"""The Python package as its users meet it. Later releases must keep these passing as they are."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import netkiln
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits"
DIGITS = EXAMPLE / "digits.onnx"


def images(count):
    return np.random.default_rng(count).uniform(0, 16, (count, 1, 8, 8)).astype(np.float32)


def assert_right(outputs, image):
    np.testing.assert_allclose(outputs[0], ReferenceEvaluator(str(DIGITS)).run(None, {"image": image})[0], atol=1e-5)


def model_of(nodes, inputs):
    ports = [helper.make_tensor_value_info(*port) for port in inputs]
    graph = helper.make_graph(nodes, "test", ports, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {"key": "value"})
    return model.SerializeToString()


def test_it_describes_itself_as_onnx_runtime_does():
    session = netkiln.load(DIGITS)
    (image,), (probabilities,) = session.get_inputs(), session.get_outputs()
    assert (image.name, image.type, image.shape) == ("image", "tensor(float)", ["batch", 1, 8, 8])
    assert (probabilities.name, probabilities.shape) == ("probabilities", ["batch", 10])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_one_build_serves_every_shape(tmp_path):
    session = netkiln.load(DIGITS.read_bytes(), threads=2, cache_dir=tmp_path)
    for count in [1, 2, 3, 1, 5, 4, 9, 6, 7]:
        assert_right(session.run(None, {"image": images(count)}), images(count))
    built = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.so")}
    assert len(built) == 1
    assert_right(netkiln.load(DIGITS, cache_dir=tmp_path).run(["probabilities"], {"image": images(1)}), images(1))
    assert built == {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.so")}


def test_arrays_may_have_any_layout():
    session = netkiln.load(DIGITS)
    for image in [images(2), np.asfortranarray(images(2)), images(2).astype(">f4"), images(4)[::2]]:
        assert_right(session.run(None, {"image": image}), image.astype(np.float32))


def test_values_that_decide_shapes_are_followed():
    inputs = [("x", TensorProto.FLOAT, [6]), ("shape", TensorProto.INT64, [2])]
    session = netkiln.load(model_of([helper.make_node("Reshape", ["x", "shape"], ["y"])], inputs))
    assert session.get_modelmeta().custom_metadata_map == {"key": "value"}
    for shape in [(2, 3), (3, 2), (2, 3)]:
        assert session.run(None, {"x": np.zeros(6, np.float32), "shape": np.array(shape)})[0].shape == shape


def test_room_is_found_for_sizes_that_the_data_decides():
    nodes = [
        helper.make_node("ReduceSum", ["x"], ["limit"], keepdims=0),
        *(helper.make_node("Constant", [], [name], value_int=value) for name, value in [("zero", 0), ("one", 1)]),
        helper.make_node("Range", ["zero", "limit", "one"], ["y"]),
    ]
    session = netkiln.load(model_of(nodes, [("x", TensorProto.INT64, [100])]))
    for each in [1, 500, 2]:
        np.testing.assert_array_equal(session.run(None, {"x": np.full(100, each)})[0], np.arange(100 * each))


def test_mistakes_are_ordinary_exceptions():
    session = netkiln.load(DIGITS)
    session.run(None, {"image": images(1)})
    for names, feeds, words in [
        (None, {}, "image"),
        (None, {"image": images(1).astype(np.float64)}, "float32.*float64"),
        (None, {"image": images(1), "other": images(1)}, "other"),
        (["logit"], {"image": images(1)}, "logit"),
    ]:
        with pytest.raises(netkiln.Error, match=words):
            session.run(names, feeds)
    with pytest.raises(netkiln.Error, match="absent"):
        netkiln.load("absent.onnx")
    with pytest.raises(TypeError, match="shapes"):
        netkiln.load(DIGITS, shapes={})


def test_a_built_library_loads(tmp_path):
    netkiln.build(DIGITS, tmp_path / "libdigits.so", dim={"batch": (1, 4)})
    assert (tmp_path / "digits.h").exists()
    session = netkiln.load(tmp_path / "libdigits.so")
    assert_right(session.run(None, {"image": images(3)}), images(3))
    with pytest.raises(netkiln.Error, match="image"):
        session.run(None, {"image": images(5)})


def test_threads_pickles_and_forks():
    session = pickle.loads(pickle.dumps(netkiln.load(DIGITS, threads=2, dim={"batch": (1, 600)})))
    batch = [{"image": images(count)} for count in range(1, 20)]
    for feeds, outputs in zip(batch, session.run_batch(batch, replicas=4), strict=True):
        assert_right(outputs, feeds["image"])
    expected = session.run(None, {"image": images(600)})[0]
    if (child := os.fork()) == 0:
        os._exit(int(not np.array_equal(session.run(None, {"image": images(600)})[0], expected)))
    assert os.waitpid(child, 0)[1] == 0


def test_the_onnx_backend():
    (total,) = netkiln.backend.run_node(helper.make_node("Add", ["a", "b"], ["c"]), [np.arange(3), np.arange(3)])
    assert total.tolist() == [0, 2, 4]


def test_the_command():
    command = [sys.executable, "-m", "netkiln", "run", DIGITS, "--input", f"image={EXAMPLE / 'sample.npy'}"]
    assert "probabilities" in subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_build_takes_a_tuning_profile(tmp_path):
    options = {"dim": {"batch": 1}, "target": "aarch64-unknown-linux-gnu"}
    netkiln.build(DIGITS, tmp_path / "libdigits.so", tune="cortex-a53", **options)
    assert (tmp_path / "libdigits.so").exists()
    with pytest.raises(netkiln.Error, match="no profile `zen3`"):
        netkiln.build(DIGITS, tmp_path / "libdigits.so", tune="zen3", **options)
