"""The picture of each TensorFlow case under tests/formats has the edges that its file has."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from test_operators import FORMATS, fields

MODELS = [*FORMATS.glob("cases/tensorflow-*/model.pb"), *FORMATS.glob("cases/tensorflow-*/model/saved_model.pb")]


def texts(message, *path):
    return [field.decode() for field in fields(message, *path)]


def expand(nodes, arguments, library, names, edges):
    """Gathers the names and the edges of NodeDefs, with a function's nodes in place of each call.

    Fields are numbered as in TensorFlow's schema. The result finds the node that a tensor comes from.
    """
    by_name, results = {texts(node, 1)[0]: node for node in nodes}, {}

    def callee(node):
        (op,) = texts(node, 2)
        if not op.endswith("PartitionedCall"):
            return library.get(op)
        return next(library[texts(entry, 2, 10, 1)[0]] for entry in fields(node, 5) if texts(entry, 1) == ["f"])

    def sources(node):
        return [source(name) for name in texts(node, 3) if not name.startswith("^")]

    def source(tensor):
        name, *port = tensor.split(":")
        if name in arguments or not (function := callee(by_name[name])):
            return arguments.get(name, name)
        if name not in results:
            given = dict(zip(texts(function, 1, 2, 1), sources(by_name[name]), strict=True))
            inner = expand(fields(function, 3), given, library, names, edges)
            returned = dict(zip(texts(function, 4, 1), texts(function, 4, 2), strict=True))
            results[name] = {output: inner(returned[output]) for output in texts(function, 1, 3, 1)}
        outputs = results[name]
        if port and port[0] in outputs:
            return outputs[port[0]]
        return [*outputs.values(), None][int(port[-1]) if port else 0]

    for name, node in by_name.items():
        if callee(node):
            source(name)
        else:
            names[name] += 1
            edges.update((start, name) for start in sources(node))
    return source


@pytest.mark.parametrize("file", sorted(MODELS), ids=lambda file: file.relative_to(FORMATS).parts[1])
def test_the_arrows_between_nodes_are_the_files_own(file, tmp_path):
    is_saved = file.name == "saved_model.pb"
    (graph,) = fields(file.read_bytes(), 2, 2) if is_saved else [file.read_bytes()]
    library = {texts(function, 1, 1)[0]: function for function in fields(graph, 2, 1)}
    names, edges = Counter(), set()
    expand(fields(graph, 1), {}, library, names, edges)

    command = [Path(sys.executable).with_name("netkiln"), "inspect", file.parent if is_saved else file]
    subprocess.run([*command, "--draw", tmp_path / "g.dot"], check=True, capture_output=True)
    dot = (tmp_path / "g.dot").read_text()
    # Inputs, outputs and variables have a style.
    boxes = {key: (name, op) for key, name, op in re.findall(r'(n\d+) \[label="(.*?)\\n(\w+).*"\];', dot)}
    pairs = re.findall(r"(n\d+) -> (n\d+)", dot)
    arrows = {(boxes[start][0], boxes[end][0]) for start, end in pairs if start in boxes and end in boxes}
    assert boxes and all(name in names for name, _ in boxes.values())
    assert arrows <= edges
    # The importer takes a loop's condition for true, but the picture must show what it steers.
    assert (b"LoopCond" in graph) == any(op == "LoopCond" for _, op in boxes.values())

    # A name that several functions have does not tell which node is meant.
    ops = {name: op for name, op in boxes.values() if names[name] == 1}
    missing = {(ops[start], ops[end]) for start, end in edges - arrows if start in ops and end in ops}
    # What a message would print is never computed.
    assert {end for _, end in missing} <= {"Assert", "Print", "PrintV2"}
