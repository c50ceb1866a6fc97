"""A model in parts: clusters that Netkiln compiles, and ONNX Runtime for what lies between them."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx

from . import _native
from ._options import dense
from .onnxruntime._install import the_real_one

onnxruntime = the_real_one()


class Runner(Protocol):
    def run(self, output_names: None, input_feed: dict[str, Any], /) -> list[Any]: ...


class Refusal(Exception):
    """Compiling refused some nodes. It holds the reason for each, by the node's place in the file."""


class Fallback:
    """`compile_part` makes the session of the cluster between some inputs and outputs."""

    def __init__(
        self,
        source: bytes | Path,
        keep_out: Sequence[str],
        definitions: list[Path],
        threads: int,
        compile_part: Callable[[list[str], list[str]], Runner],
    ) -> None:
        self._source, self._keep_out, self._definitions = source, list(keep_out), definitions
        self._threads, self._compile_part = threads, compile_part
        self._refused: dict[int, str] = {}
        self.parts: list[Any] = self._cut(self._refused)
        self._model = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source, "protobuf")
        self._stored = {tensor.name: tensor for tensor in self._model.graph.initializer}
        self._inputs = {info.name: info for info in self._model.graph.input if info.name not in self._stored}
        self._outputs = [info.name for info in self._model.graph.output]
        self._runners: dict[tuple[Any, ...], Runner] = {}

    def _cut(self, refused: dict[int, str]) -> Any:
        return json.loads(_native.partition(self._source, self._keep_out, refused, self._definitions))

    def run(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        if feeds.keys() != self._inputs.keys():
            raise _native.Error(f"the inputs are {list(self._inputs)}, not {list(feeds)}")
        if unknown := [name for name in names or [] if name not in self._outputs]:
            raise _native.Error(f"{unknown} are not among the outputs, which are {self._outputs}")
        # Only running shows the types and shapes that a cluster is given, and so all that it is refused for.
        refused, parts = self._refused, self.parts
        while True:
            try:
                values = self._run_parts(parts, feeds)
                break
            except Refusal as refusal:
                refused = refused | refusal.args[0]
                parts = self._cut(refused)
        # The new cuts are kept only now, since wrong inputs are refused by both runtimes.
        self._refused, self.parts = refused, parts
        return [self._output(name, values) for name in names or self._outputs]

    def _output(self, name: str, values: dict[str, Any]) -> Any:
        return values[name] if name in values else onnx.numpy_helper.to_array(self._stored[name]).copy()

    def _run_parts(self, parts: list[Any], feeds: Mapping[str, Any]) -> dict[str, Any]:
        values = dict(feeds)
        for part in parts:
            given = {name: values[name] for name in part["inputs"]}
            run = self._run_compiled if part["compiled"] else self._run_elsewhere
            key = (part["compiled"], *part["inputs"], "", *part["outputs"])
            values.update(zip(part["outputs"], run(part, key, given), strict=True))
        return values

    def _run_compiled(self, part: Any, key: tuple[Any, ...], given: dict[str, Any]) -> list[Any]:
        for name, value in given.items():
            is_other = np.asarray(value).dtype.kind not in "biuf" if name in self._inputs else not _is_numbers(value)
            if is_other:
                why = f"`{name}` is not a tensor of numbers"
                raise self._refusal(part, why, lambda node, name=name: name in node.input)
        if key not in self._runners:
            self._runners[key] = self._compile_part(part["inputs"], part["outputs"])
        try:
            return self._runners[key].run(None, given)
        except _native.Status:
            raise
        except _native.Error as error:
            why = str(error)
            raise self._refusal(
                part, why, lambda node: any(f"`{name}`" in why for name in [node.name, *node.output] if name)
            ) from error

    def _refusal(self, part: Any, why: str, is_blamed: Callable[..., bool]) -> Refusal:
        """For the nodes to blame, or failing that for the whole cluster."""
        places = [node["place"] for node in part["nodes"]]
        blamed = [place for place in places if is_blamed(self._model.graph.node[place])]
        return Refusal(dict.fromkeys(blamed or places, why))

    def _run_elsewhere(self, part: Any, key: tuple[Any, ...], given: dict[str, Any]) -> list[Any]:
        if key not in self._runners:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = self._threads
            # Its idle workers would take the cores from the clusters.
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            model = self._submodel(part, given).SerializeToString()
            self._runners[key] = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return self._runners[key].run(None, given)

    def _submodel(self, part: Any, given: dict[str, Any]) -> onnx.ModelProto:
        model, places = self._model, part["constants"] + [node["place"] for node in part["nodes"]]
        nodes = [model.graph.node[place] for place in places]
        graph = onnx.helper.make_graph(
            nodes,
            "part",
            [self._inputs.get(name) or _described(name, value) for name, value in given.items()],
            [onnx.ValueInfoProto(name=name) for name in part["outputs"]],
            [self._stored[name] for name in sorted(_reads(nodes) & self._stored.keys())],
        )
        # Before version 4, each initializer had to be an input too.
        version = max(model.ir_version, 4)
        return onnx.helper.make_model(
            graph, ir_version=version, opset_imports=model.opset_import, functions=model.functions
        )


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _reads(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """The names that the nodes read, or that their subgraphs do."""
    names = {name for node in nodes for name in node.input}
    for graph in (attribute.g for node in nodes for attribute in node.attribute if attribute.HasField("g")):
        names |= _reads(graph.node) | {output.name for output in graph.output}
    return names


def _described(name: str, value: Any) -> onnx.ValueInfoProto:
    """The type of a tensor, or of a sequence of them, that one part hands to another."""
    is_sequence = isinstance(value, list)
    element = onnx.helper.np_dtype_to_tensor_dtype(dense(value[0] if is_sequence else value).dtype)
    describe = onnx.helper.make_tensor_sequence_value_info if is_sequence else onnx.helper.make_tensor_value_info
    return describe(name, element, None)
