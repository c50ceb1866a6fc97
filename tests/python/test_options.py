"""The keywords that add gradients, training and the user's own operators."""

import netkiln
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

X = np.array([1, 2], np.float32)


def model_of(operator, domain=""):
    """`y = operator(x, w)`, where `w` is 3."""
    node = helper.make_node(operator, ["x", "w"], ["y"], domain=domain)
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [2])] for name in "xy"]
    graph = helper.make_graph([node], "test", *ports, [numpy_helper.from_array(np.full(2, 3, np.float32), "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, 17)]).SerializeToString()


def test_gradients():
    session = netkiln.load(model_of("Mul"), grad_of="y", wrt=["x", "w"], cotangent=True)
    by_x, by_w = session.run(["grad/x", "grad/w"], {"x": X, "cotangent/y": 10 * X})
    assert (by_x.tolist(), by_w.tolist()) == ([30, 60], [10, 40])
    assert [port.name for port in session.get_inputs()] == ["x", "cotangent/y"]


def test_training():
    session = netkiln.load(model_of("Mul"), loss="mse", train="w", optimizer="sgd", learning_rate=0.25)
    losses = [session.run(["loss"], {"x": X, "label": X})[0] for _ in range(2)]
    # One step takes the weights from 3 to 2.5 and 1.
    assert losses == [10, 1.125]


def test_operators(tmp_path):
    model, definition = model_of("Less2", "custom"), tmp_path / "Less2.kiln"
    definition.write_text('kiln 1\ninput %a "a": f32[]\ninput %b "b": f32[]\n%y = sub %a, %b\noutput "y" = %y\n')
    assert netkiln.load(model, ops=[definition]).run(None, {"x": X})[0].tolist() == [-2, -1]
    netkiln.build(model, tmp_path / "libmodel.a", extern=["Less2"])
    assert "Less2" in (tmp_path / "model.h").read_text()
    with pytest.raises(netkiln.Error, match="Less2"):
        netkiln.load(model, extern=["Less2"]).run(None, {"x": X})


def test_mistakes():
    with pytest.raises(TypeError, match="needs loss"):
        netkiln.load(model_of("Mul"), train="w")
    with pytest.raises(netkiln.Error, match="mse"):
        netkiln.load(model_of("Mul"), loss="squares").run(None, {"x": X})
    with pytest.raises(netkiln.Error, match="absent.pbtxt"):
        netkiln.load(model_of("Mul"), config="absent.pbtxt").run(None, {"x": X})
