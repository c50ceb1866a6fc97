"""Lists, strings and dictionaries as inputs and outputs."""

import netkiln
import numpy as np
import onnx.parser
import onnxruntime
import pytest

HEAD = '<ir_version: 9, opset_import: ["" : 20, "ai.onnx.ml" : 3]>'


def model_of(text):
    return onnx.parser.parse_model(HEAD + text).SerializeToString()


@pytest.mark.parametrize(
    ("kind", "linear", "zipped"),
    [
        ("int64", "classlabels_ints = [7, 3]", "classlabels_int64s = [7, 3]"),
        ("string", 'classlabels_strings = ["cat", "dog"]', 'classlabels_strings = ["cat", "dog"]'),
    ],
)
def test_a_classifier_gives_labels_and_dictionaries(kind, linear, zipped):
    model = model_of(f"""g (float[n, 1] x) => ({kind}[n] label, seq(map({kind}, float)) chances) {{
      label, scores = ai.onnx.ml.LinearClassifier <coefficients = [1.0, -1.0], intercepts = [0.0, 0.5], {linear}> (x)
      chances = ai.onnx.ml.ZipMap <{zipped}> (scores)
    }}""")
    ours, theirs, feeds = netkiln.load(model), onnxruntime.InferenceSession(model), {"x": np.float32([[2], [-1]])}
    (label, chances), expected = ours.run(None, feeds), theirs.run(None, feeds)
    assert (label.tolist(), chances) == (expected[0].tolist(), expected[1])
    assert [port.type for port in ours.get_outputs()] == [port.type for port in theirs.get_outputs()]


def test_sequences_are_lists():
    session = netkiln.load(
        model_of("""g (seq(float[n]) parts) => (seq(float[n]) negated, int64 count) {
      negated = SequenceMap <body = each (float[n] x) => (float[n] y) { y = Neg(x) }> (parts)
      count = SequenceLength(parts)
    }""")
    )
    for length in (1, 3):
        negated, count = session.run(None, {"parts": [np.float32([1, 2])] * length})
        assert (type(negated), [part.tolist() for part in negated], count) == (list, [[-1, -2]] * length, length)
    with pytest.raises(netkiln.Error, match="one shape"):
        session.run(None, {"parts": [np.float32([1, 2]), np.float32([3])]})


def test_a_built_library_takes_strings_by_their_positions(tmp_path):
    model = model_of("""g (string[n] word) => (int64[n] number) {
      number = ai.onnx.ml.LabelEncoder <keys_strings = ["two", "six"], values_int64s = [2, 6]> (word)
    }""")
    netkiln.build(model, tmp_path / "libwords.so")
    session = netkiln.load(tmp_path / "libwords.so")
    assert session.get_modelmeta().custom_metadata_map == {"netkiln.strings/word": '["two","six"]'}
    assert session.run(None, {"word": ["six", "ten"]})[0].tolist() == [6, -1]
    assert session.run(None, {"word": np.int64([1, 0, -1, 2, 2**40])})[0].tolist() == [6, 2, -1, -1, -1]


@pytest.mark.parametrize(
    ("ending", "words"),
    [("(string[n] y) { y = Identity(a) }", "repeats an input's"), ("(bool[n] y) { y = Equal(a, b) }", "two inputs")],
)
def test_what_would_confuse_unknown_strings_is_refused(ending, words):
    with pytest.raises(netkiln.Error, match=words):
        netkiln.load(model_of(f"g (string[n] a, string[n] b) => {ending}")).run(None, {"a": ["x"], "b": ["y"]})
