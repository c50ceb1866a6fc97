"""Gradients, training and the user's own operators, as keywords."""

from pathlib import Path

import netkiln
import numpy as np
import onnx.parser
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits"


def model_of(text):
    return onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 20, "own" : 1]>' + text).SerializeToString()


def test_a_cotangent_follows_its_outputs_shape():
    model = model_of("g (float[n] x) => (float[m] y) { s = Mul(x, x) y = Concat <axis = 0> (s, x) }")
    for options in ({}, {"dim": {"n": (1, 9)}}):
        session = netkiln.load(model, grad_of="y", wrt="x", cotangent=True, **options)
        for n in range(1, 7):
            x, cotangent = np.arange(n, dtype=np.float32), np.arange(2 * n, dtype=np.float32)
            (gradient,) = session.run(["grad/x"], {"x": x, "cotangent/y": cotangent})
            np.testing.assert_array_equal(gradient, 2 * x * cotangent[:n] + cotangent[n:])
        with pytest.raises(netkiln.Error, match="cotangent/y"):
            session.run(None, {"x": x, "cotangent/y": x})


def test_training_lowers_the_loss_until_a_reset():
    session = netkiln.load(EXAMPLE / "digits.onnx", loss="softmax-cross-entropy", train="dense*", learning_rate=0.05)
    feeds = {"image": np.load(EXAMPLE / "sample.npy"), "label": np.array([3])}
    losses = [session.run(["loss"], feeds)[0] for _ in range(10)]
    assert losses[-1] < 0.1 < 1 < losses[0]
    session.reset()
    assert session.run(["loss"], feeds)[0] == losses[0]


def test_a_definition_takes_the_nodes_attributes(tmp_path):
    (definition := tmp_path / "own.Affine.kiln").write_text("""kiln 1
        dim rows min=1 max=100
        input %x "x": f32[rows,2]
        input %gains "gains": f32[2]
        %row = reshape %gains shape=[1,2]
        %y = mul %x, %row
        output "y" = %y
    """)
    model = model_of("g (float[2] x) => (float[2] y) { y = own.Affine <gains = [2.0, 0.5]> (x) }")
    assert netkiln.load(model, ops=[definition]).run(None, {"x": np.float32([3, 4])})[0].tolist() == [6, 2]
