"""Models that Netkiln runs together with ONNX Runtime."""

import json
import pickle
import subprocess
import sys

import netkiln
import numpy as np
import onnx.parser
import onnxruntime
import pytest

HEAD = '<ir_version: 9, opset_import: ["" : 20]>'

# Numbers become text, grow a digit, and become numbers again. `skip` passes that by.
THROUGH_TEXT = """
g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {10, 20, 30, 40}, string digit = {"5"}> {
  [first] a = MatMul(x, w)
  [whole] b = Cast <to = 7> (a)
  [skip] s = Tanh(x)
  [text] c = Cast <to = 8> (b)
  [append] d = StringConcat(c, digit)
  [same] e = Identity(d)
  [number] f = Cast <to = 1> (e)
  [weights] v = Constant <value = float[2, 2] {1, 0, 1, 2}> ()
  [second] g = MatMul(f, v)
  [join] y = Add(g, s)
}"""


def model_of(text):
    return onnx.parser.parse_model(HEAD + text).SerializeToString()


def layout(session):
    return [(part["compiled"], [node["name"] for node in part["nodes"]]) for part in session.clusters]


def assert_as_onnx_runtime(session, model, feeds):
    for ours, theirs in zip(
        session.run(None, feeds), onnxruntime.InferenceSession(model).run(None, feeds), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_a_string_operator_in_the_middle_runs_elsewhere():
    model = model_of(THROUGH_TEXT)
    session = netkiln.load(model, fallback="onnxruntime")
    for rows in range(1, 7):
        assert_as_onnx_runtime(session, model, {"x": np.arange(2 * rows, dtype=np.float32).reshape(rows, 2)})
    assert layout(session) == [
        (True, ["first", "whole", "skip"]),
        (False, ["text", "append", "same", "number"]),
        (True, ["second", "join"]),
    ]
    assert [port.name for port in session.get_inputs()] == ["x"]
    assert_as_onnx_runtime(pickle.loads(pickle.dumps(session)), model, {"x": np.ones((1, 2), np.float32)})


def test_it_never_falls_back_unless_asked():
    with pytest.raises(netkiln.Error, match="StringConcat"):
        netkiln.load(model_of(THROUGH_TEXT)).run(None, {"x": np.ones((1, 2), np.float32)})


def test_a_pattern_keeps_nodes_out_and_what_is_left_must_pay():
    model = model_of(THROUGH_TEXT)
    session = netkiln.load(model, fallback="onnxruntime", keep_out="sec*")
    assert_as_onnx_runtime(session, model, {"x": np.ones((3, 2), np.float32)})
    reasons = {node["name"]: node["why"] for node in session.clusters[1]["nodes"]}
    assert "`sec*`" in reasons["second"] and "too small" in reasons["join"]
    with pytest.raises(netkiln.Error, match="matches no node"):
        netkiln.load(model, fallback="onnxruntime", keep_out="third")


def test_what_only_running_reveals_moves_the_cuts():
    model = model_of("""
    g (float[2, 2] x, string[2] words) => (float[2, 2] y, string[2, 1] z) {
      [product] a = MatMul(x, x)
      uneven = Constant <value_ints = [0, 2]> ()
      [split] parts = SplitToSequence(a, uneven)
      [join] b = ConcatFromSequence <axis = 0> (parts)
      [again] y = MatMul(b, x)
      [split_words] z, counts = StringSplit(words)
    }""")
    session = netkiln.load(model, fallback="onnxruntime", keep_out="join")
    feeds = {"x": np.float32([[1, 2], [3, 4]]), "words": np.array(["a", "b"], object)}
    y, z = session.run(None, feeds)
    assert (y.tolist(), z.tolist()) == ([[37, 54], [81, 118]], [["a"], ["b"]])
    assert layout(session) == [(True, ["product"]), (False, ["split", "join", "split_words"]), (True, ["again"])]


def test_wrong_inputs_leave_the_clusters_as_they_were():
    session = netkiln.load(model_of(THROUGH_TEXT), fallback="onnxruntime")
    before = layout(session)
    with pytest.raises(Exception, match="x"):
        session.run(None, {"x": np.ones((1, 3), np.float32)})
    with pytest.raises(netkiln.Error, match="inputs are"):
        session.run(None, {})
    assert layout(session) == before


def test_explain_gives_the_reason_for_each_cut(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(model_of(THROUGH_TEXT))
    command = [sys.executable, "-m", "netkiln", "explain", path, "--fallback", "onnxruntime"]
    text = subprocess.check_output(command, text=True)
    assert "2. ONNX Runtime, from b to f" in text and "append (StringConcat): StringConcat is not supported" in text
    clusters = json.loads(subprocess.check_output([*command, "--json"]))["clusters"]
    assert clusters == netkiln.load(path, fallback="onnxruntime").clusters
