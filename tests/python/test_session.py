"""Details in which a session is like ONNX Runtime's."""

import subprocess
import sys

import netkiln
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, parser


def signs():
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in ["x", "negated", "absolute"]]
    nodes = [helper.make_node("Neg", ["x"], ["negated"]), helper.make_node("Abs", ["x"], ["absolute"])]
    graph = helper.make_graph(nodes, "signs", ports[:1], ports[1:], doc_string="Two ops")
    about = {"producer_name": "tests", "domain": "org.example", "doc_string": "A model", "model_version": 3}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], **about)
    return model.SerializeToString()


def session():
    return netkiln.load(signs())


def test_the_metadata_has_every_field():
    meta = session().get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description, meta.version) == ("tests", "org.example", "A model", 3)
    assert (meta.graph_name, meta.graph_description, meta.custom_metadata_map) == ("signs", "Two ops", {})


def test_outputs_come_in_the_order_that_is_asked_for():
    feeds = {"x": np.array([2], np.float32)}
    assert np.concatenate(session().run(["absolute", "negated"], feeds)).tolist() == [2, -2]
    with pytest.raises(netkiln.Error, match="did you mean `negated`"):
        session().run(["negate"], feeds)


def test_only_a_name_that_ends_as_a_librarys_is_loaded_as_one(tmp_path):
    (tmp_path / "signs.so.onnx").write_bytes(signs())
    model = netkiln.load(tmp_path / "signs.so.onnx", fetch="negated")
    assert np.concatenate(model.run(None, {"x": np.array([2], np.float32)})).tolist() == [-2]


def test_state_is_never_dropped_to_make_room():
    def port(name, dtype=TensorProto.INT64, shape=()):
        return helper.make_tensor_value_info(name, dtype, shape)

    nodes = [
        helper.make_node("Constant", [], ["one"], value_int=1),
        helper.make_node("Add", ["calls", "one"], ["next"]),
        helper.make_node("Identity", ["next"], ["seen"]),
        helper.make_node("Add", ["end", "next"], ["limit"]),
        helper.make_node("Range", ["one", "limit", "one"], ["numbers"]),
    ]
    outputs = [port("seen"), port("numbers", shape=[None]), port("next")]
    graph = helper.make_graph(nodes, "counting", [port("calls"), port("end")], outputs)
    source = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    model = netkiln.load(source, state={"next": "calls"})
    assert [model.run(["seen"], {"end": np.array(end)})[0] for end in [2000, 5]] == [1, 2]
    with pytest.raises(netkiln.Error, match="bound"):
        model.run(None, {"end": np.array(100_000)})


def test_a_missing_operator_is_refused_at_once_unless_it_is_cut_off():
    text = "g (float[n] x) => (float[n] y) { half = Neg(x) y = Strange(half) }"
    model = parser.parse_model('<ir_version: 9, opset_import: ["" : 20]>' + text).SerializeToString()
    with pytest.raises(netkiln.Error, match="Strange"):
        netkiln.load(model)
    assert netkiln.load(model, fetch="half").run(None, {"x": np.float32([2])})[0].tolist() == [-2]


@pytest.mark.parametrize("options", [{"fetch": "y"}, {"shape": {"x": ["rows", "columns"]}}, {"weights": "f16"}])
def test_one_build_serves_every_shape_under_any_options(cache, options):
    text = "g (float[n, ?] x) => (float[n, ?] y) { y = Neg(x) }"
    model = parser.parse_model('<ir_version: 9, opset_import: ["" : 20]>' + text).SerializeToString()
    session = netkiln.load(model, **options)
    for shape in [(1, 2), (3, 2), (3, 5), (7, 1)]:
        assert session.run(None, {"x": np.ones(shape, np.float32)})[0].tolist() == np.full(shape, -1).tolist()
    assert len(list(cache.glob("*.so"))) == 1


def test_a_kept_cache_needs_no_bound(cache):
    text = """g (float[batch, n] x, float[batch, past] log) => (float[batch, 1] total, float[batch, ?] longer) {
      longer = Concat <axis = 1> (log, x)
      total = ReduceSum <axes = [1]> (longer)
    }"""
    model = parser.parse_model('<ir_version: 9, opset_import: ["" : 11]>' + text).SerializeToString()
    session = netkiln.load(model, state={"longer": "log"})
    for batch in (2, 5):
        lengths = np.random.default_rng(batch).integers(1, 40, 50)
        totals = [session.run(None, {"x": np.ones((batch, n), np.float32)})[0].tolist() for n in lengths]
        assert totals == [[[total]] * batch for total in lengths.cumsum()]
        session.rewind({"past": 3})
        assert session.run(None, {"x": np.ones((batch, 1), np.float32)})[0].tolist() == [[4]] * batch
        with pytest.raises(netkiln.Error, match="batch"):
            session.run(None, {"x": np.ones((3, 1), np.float32)})
        session.reset()
    assert len(list(cache.glob("*.so"))) == 1


DECODER = """<ir_version: 9, opset_import: ["" : 20]>
g (float[batch, n] x, float[batch, past] log) => (float[batch, ?, ?] y, float[batch, ?] longer) {
  start = Shape <start = 1> (log)
  count = Shape <start = 1> (x)
  end = Add(start, count)
  positions = Slice(table, start, end)
  placed = Add(x, positions)
  longer = Concat <axis = 1> (log, placed)
  y = Einsum <equation = "bi,bj->bij"> (placed, longer)
}"""


def decoder():
    model = parser.parse_model(DECODER)
    model.graph.initializer.append(numpy_helper.from_array(np.arange(448, dtype=np.float32), "table"))
    return model.SerializeToString()


def test_positions_that_are_cut_from_a_table_leave_the_context_small():
    session = netkiln.load(decoder(), state={"longer": "log"})
    rows = [session.run(None, {"x": np.ones((1, n), np.float32)})[0][0, -1].tolist() for n in (2, 1)]
    assert rows == [[2, 4], [3, 6, 9]]


def test_data_settles_the_dimensions_that_a_state_shares(tmp_path):
    (tmp_path / "model.onnx").write_bytes(decoder())
    np.save(tmp_path / "x.npy", np.ones((2, 1), np.float32))
    command = "-m netkiln run model.onnx --state longer=log --input x=x.npy --outputs y.npz"
    subprocess.run([sys.executable, *command.split()], cwd=tmp_path, check=True)
    assert np.load(tmp_path / "y.npz")["y"].tolist() == [[[1]], [[1]]]
