"""Details in which a session is like ONNX Runtime's."""

import netkiln
import numpy as np
import pytest
from onnx import TensorProto, helper


def session():
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in ["x", "negated", "absolute"]]
    nodes = [helper.make_node("Neg", ["x"], ["negated"]), helper.make_node("Abs", ["x"], ["absolute"])]
    graph = helper.make_graph(nodes, "signs", ports[:1], ports[1:], doc_string="Two ops")
    about = {"producer_name": "tests", "domain": "org.example", "doc_string": "A model", "model_version": 3}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], **about)
    return netkiln.load(model.SerializeToString())


def test_the_metadata_has_every_field():
    meta = session().get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description, meta.version) == ("tests", "org.example", "A model", 3)
    assert (meta.graph_name, meta.graph_description, meta.custom_metadata_map) == ("signs", "Two ops", {})


def test_outputs_come_in_the_order_that_is_asked_for():
    feeds = {"x": np.array([2], np.float32)}
    assert np.concatenate(session().run(["absolute", "negated"], feeds)).tolist() == [2, -2]
    with pytest.raises(netkiln.Error, match="did you mean `negated`"):
        session().run(["negate"], feeds)
