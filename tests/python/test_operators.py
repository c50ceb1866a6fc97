"""Every operator that an importer takes is in a case under tests/formats, whose answers the Rust tests check."""

import json
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from flatbuffers import number_types
from flatbuffers.table import Table
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

FORMATS = Path(__file__).parents[1] / "formats"


def in_onnx_nodes(nodes):
    for node in nodes:
        yield f"{node.domain}.{node.op_type}".removeprefix(".")
        for attribute in node.attribute:
            yield from in_onnx_nodes(attribute.g.node)


def in_onnx(case):
    model = onnx.load(case / "model.onnx", load_external_data=False)
    for holder in [model.graph, *model.functions]:
        yield from in_onnx_nodes(holder.node)


def tables(table, field):
    """The tables in a field of a FlatBuffer table."""
    if offset := table.Offset(4 + 2 * field):
        for index in range(table.VectorLen(offset)):
            yield Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * index))


def number(table, field, kind=number_types.Int32Flags):
    return table.GetSlot(4 + 2 * field, 0, kind)


def in_tflite(case):
    """Fields are numbered as in TFLite's schema."""
    data, builtins = (case / "model.tflite").read_bytes(), json.loads((FORMATS / "tflite_codes.json").read_text())
    model, names = Table(data, int.from_bytes(data[:4], "little")), []
    for code in tables(model, 1):
        name = builtins[str(max(number(code, 0, number_types.Int8Flags), number(code, 3)))]
        names.append(code.String(code.Pos + code.Offset(6)).decode() if name == "CUSTOM" else name)
    return [names[number(operator, 0)] for graph in tables(model, 2) for operator in tables(graph, 3)]


def fields(message, *path):
    """What a protocol buffer holds at the end of a path of field numbers."""
    if not path:
        return [message]
    children = [field.data for field in UnknownFieldSet(Empty.FromString(message)) if field.field_number == path[0]]
    return [found for child in children for found in fields(child, *path[1:])]


def in_tensorflow(case):
    if (text := case / "model.pbtxt").exists():
        return re.findall(r'^\s*op: "(\w+)"', text.read_text(), re.MULTILINE)
    saved = case / "model/saved_model.pb"
    (graph,) = fields(saved.read_bytes(), 2, 2) if saved.exists() else [(case / "model.pb").read_bytes()]
    # GraphDef.node.op, and GraphDef.library.function.node_def.op.
    return [name.decode() for name in fields(graph, 1, 2) + fields(graph, 2, 1, 3, 2)]


READERS = {"ONNX": in_onnx, "TFLite": in_tflite, "TensorFlow": in_tensorflow}


@pytest.fixture(scope="module")
def supported():
    return json.loads(subprocess.check_output([Path(sys.executable).with_name("netkiln"), "ops", "--json"]))


def test_every_format_is_read(supported):
    assert set(supported) == set(READERS)


@pytest.mark.parametrize("name", READERS)
def test_every_operator_has_a_case(name, supported):
    cases = (FORMATS / "cases").glob(f"{name.lower()}-*")
    missing = set(supported[name]) - {operator for case in cases for operator in READERS[name](case)}
    assert not missing, f"add cases for {sorted(missing)} to tests/formats, with make_{name.lower()}.py"
