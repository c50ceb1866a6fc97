"""Writing out an attribute at its schema's default changes nothing, for any ONNX operator."""

import warnings
from pathlib import Path

import netkiln
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnxruntime.capi._pybind_state import get_all_operator_schema

CASES = Path(__file__).parents[1] / "formats" / "cases"


def all_defaults():
    """For each domain and operator, the defaults of each version. ONNX's own schemas outrank ONNX Runtime's."""
    found = {}
    for schema in get_all_operator_schema():
        given = [onnx.AttributeProto.FromString(it._default_value) for it in schema.attributes.values()]
        found.setdefault((schema.domain, schema.name), {})[schema.since_version] = [it for it in given if it.name]
    for schema in onnx.defs.get_all_schemas_with_history():
        given = [it.default_value for it in schema.attributes.values()]
        found.setdefault((schema.domain, schema.name), {})[schema.since_version] = [it for it in given if it.name]
    return found


def samples():
    """Models and their inputs: this project's cases, and ONNX's own for each operator."""
    for path in sorted(CASES.glob("onnx-*/model.onnx")):
        yield path.parent.name, onnx.load(path), dict(np.load(path.with_name("inputs.npz")))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        inputs = case.data_sets[0][0]
        if len(case.model.graph.node) == 1 and all(isinstance(x, np.ndarray | np.generic) for x in inputs):
            yield case.name, case.model, {it.name: x for it, x in zip(case.model.graph.input, inputs, strict=True)}


def write_out(model, defaults):
    """Adds the attributes that its nodes leave out, and says which they are."""
    opsets, added = {opset.domain: opset.version for opset in model.opset_import}, set()
    for node in model.graph.node:
        versions = defaults.get((node.domain, node.op_type), {})
        version = max((since for since in versions if since <= opsets[node.domain]), default=0)
        for default in versions.get(version, []):
            if all(given.name != default.name for given in node.attribute):
                node.attribute.append(default)
                added.add((node.domain, node.op_type, version, default.name))
    return added


def test_defaults_may_be_written_out():
    defaults, checked, failures = all_defaults(), set(), []
    for name, model, feeds in samples():
        plain = model.SerializeToString()
        if (added := write_out(model, defaults)) <= checked:
            continue
        try:
            expected = netkiln.load(plain).run(None, feeds)
        except (netkiln.Error, TypeError):
            # ONNX's cases include the element types and the operators that are refused.
            assert name.startswith("test_"), name
            continue
        checked |= added
        try:
            np.testing.assert_equal(netkiln.load(model.SerializeToString()).run(None, feeds), expected)
        except (netkiln.Error, AssertionError) as failure:
            failures.append(f"{name}: {failure}")
    assert not failures, "\n".join(failures)
    assert ("com.microsoft", "GroupQueryAttention", 1, "smooth_softmax") in checked
    assert len({entry[:2] for entry in checked}) > 100
