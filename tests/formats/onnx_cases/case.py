"""A case under construction, and the list of all the functions that make one."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

Array = NDArray[Any]


def as_array(value: Any) -> Any:
    """Compiled code gives the maps of a ZipMap as rows."""
    return np.array([list(row.values()) for row in value], np.float32) if isinstance(value, list) else value


class Case:
    """A model under construction, and its inputs."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.opset = 21
        self.ml_opset = 1
        self.is_external = False
        # For operators that ONNX Runtime lacks.
        self.asks_reference = False
        # Whether the model is stored as ONNX Runtime rewrites it at its highest level.
        self.is_optimized = False
        self.inputs: dict[str, Any] = {}
        self.constants: list[onnx.TensorProto] = []
        self.sparse: list[onnx.SparseTensorProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.hidden: set[str] = set()
        # For the outputs whose type ONNX Runtime cannot infer.
        self.stated_types: dict[str, onnx.TypeProto] = {}
        # For an output that ONNX Runtime cannot answer for, the output of standard operators that defines it.
        self.definitions: dict[str, str] = {}
        # All the outputs, if no runtime can open the model.
        self.answers: dict[str, Array] = {}
        # For an input of strings or a map, its type and the tensor that stands for it in compiled code.
        self.stand_ins: dict[str, tuple[onnx.TypeProto, Array]] = {}

    def given(self, value: Any, dtype: str = "float32") -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = np.asarray(value, dtype)
        return name

    def standing_for(self, value: Any, kind: onnx.TypeProto, tensor: Array) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name], self.stand_ins[name] = value, (kind, tensor)
        return name

    def fixed(self, value: Any, dtype: str = "int64") -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def real(self, *shape: int) -> str:
        return self.given(self.random.normal(size=shape))

    def weight(self, *shape: int) -> str:
        return self.fixed(self.random.normal(size=shape) / 2, "float32")

    def codes(self, *shape: int) -> str:
        return self.given(self.random.integers(0, 256, shape), "uint8")

    def packed(self, *shape: int) -> str:
        return self.fixed(self.random.integers(0, 256, shape), "uint8")

    def signed(self, *shape: int) -> str:
        # Larger weights saturate in ONNX Runtime's AVX2 kernels.
        return self.fixed(self.random.integers(-63, 64, shape), "int8")

    def scaling(self, scale: float, zero: int, dtype: str = "uint8") -> list[str]:
        return [self.fixed(scale, "float32"), self.fixed(zero, dtype)]

    def op(self, name: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        """Adds a node and returns its first output. A domain may precede the name."""
        domain, _, name = name.rpartition(".")
        domain = {"ms": "com.microsoft", "ml": "ai.onnx.ml"}.get(domain, domain)
        names = [f"{name}_{len(self.nodes)}_{index}" for index in range(outputs)]
        node = helper.make_node(name, inputs, names, domain=domain, **attributes)
        self.nodes.append(node)
        return names[0]

    def step(self, name: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node whose output is hidden, because it is a sequence, is random or only leads to another."""
        output = self.op(name, *inputs, **attributes)
        self.hidden.add(output)
        return output

    def defined_as(self, definition: str, name: str, *inputs: str, **attributes: Any) -> str:
        output = self.op(name, *inputs, **attributes)
        self.definitions[output] = definition
        return output

    def write(self, folder: Path) -> None:
        names = [y for node in self.nodes for y in node.output]
        names = [name for name in names if name not in self.hidden]
        inputs = [
            helper.make_value_info(name, self.stand_ins[name][0])
            if name in self.stand_ins
            else helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name, type=self.stated_types.get(name)) for name in names]
        opsets = {"": self.opset, "com.microsoft": 1, "ai.onnx.ml": self.ml_opset, "local": 1}
        opsets |= {node.domain: 1 for node in self.nodes if node.domain not in opsets}
        model = helper.make_model(
            helper.make_graph(self.nodes, "case", inputs, outputs, self.constants, sparse_initializer=self.sparse),
            opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
            functions=self.functions,
            ir_version=10,
        )
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        onnx.save_model(
            model,
            folder / "model.onnx",
            save_as_external_data=self.is_external,
            location="weights.data",
            size_threshold=0,
        )
        tensors = self.inputs | {name: tensor for name, (_, tensor) in self.stand_ins.items()}
        for file, arrays in [("inputs.npz", tensors), ("expected.npz", self.answers or self._ask(folder, names))]:
            np.savez_compressed(folder / file, allow_pickle=False, **arrays)

    def _ask(self, folder: Path, names: list[str]) -> dict[str, Array]:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if self.is_optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
            options.optimized_model_filepath = str(folder / "model.onnx")
        asked = onnx.load(folder / "model.onnx")
        for node in asked.graph.node:
            if definition := self.definitions.get(node.output[0]):
                node.CopyFrom(helper.make_node("Identity", [definition], list(node.output)))
        session: Any = (
            ReferenceEvaluator(asked)
            if self.asks_reference
            else onnxruntime.InferenceSession(asked.SerializeToString(), options)
        )
        return dict(zip(names, map(as_array, session.run(names, self.inputs)), strict=False))


RECIPES: list[Callable[[Case], None]] = []
case = RECIPES.append
