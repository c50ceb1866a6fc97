"""Writes the ONNX operator cases into cases/, with ONNX Runtime's answers.

Needs numpy, onnx and onnxruntime. Every node's outputs are outputs of its case, unless they are hidden.
The arguments name the functions whose cases to write; with none, it writes all.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx import helper, numpy_helper, parser
from onnx.reference import ReferenceEvaluator

Array = NDArray[Any]
CASES = Path(__file__).parent / "cases"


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
        self.inputs: dict[str, Array] = {}
        self.constants: list[onnx.TensorProto] = []
        self.sparse: list[onnx.SparseTensorProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self.hidden: set[str] = set()
        # For an output that ONNX Runtime cannot answer for, the output of standard operators that defines it.
        self.definitions: dict[str, str] = {}

    def given(self, value: Any, dtype: str = "float32") -> str:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = np.asarray(value, dtype)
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
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in names]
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
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        asked = onnx.load(folder / "model.onnx")
        for node in asked.graph.node:
            if definition := self.definitions.get(node.output[0]):
                node.CopyFrom(helper.make_node("Identity", [definition], list(node.output)))
        session: Any = (
            ReferenceEvaluator(asked)
            if self.asks_reference
            else onnxruntime.InferenceSession(asked.SerializeToString(), options)
        )
        expected = dict(zip(names, map(as_array, session.run(names, self.inputs)), strict=False))
        for file, arrays in [("inputs.npz", self.inputs), ("expected.npz", expected)]:
            np.savez_compressed(folder / file, allow_pickle=False, **arrays)


RECIPES: list[Callable[[Case], None]] = []
case = RECIPES.append


@case
def elementwise(c: Case) -> None:
    x, y = c.real(2, 5), c.real(5)
    for name in ["Elu", "Selu", "Celu", "Mish", "Softsign", "HardSwish", "Shrink"]:
        c.op(name, x)
    for name in ["Sub", "Div", "Max", "PRelu", "Less"]:
        c.op(name, x, y)
    c.op("Mod", c.given([-7, 7, 5], "int32"), c.given([3, -3, 5], "int32"))


@case
def reductions(c: Case) -> None:
    x = c.real(2, 3, 3)
    for name in ["L1", "L2", "LogSumExp", "Mean", "Prod", "Min"]:
        c.op("Reduce" + name, x, c.fixed([0, -1]), keepdims=0)
    c.op("CumSum", x, c.fixed(1), exclusive=1, reverse=1)
    c.op("TopK", x, c.fixed([2]), outputs=2, axis=1, largest=0)
    c.op("Det", x)


@case
def old_defaults(c: Case) -> None:
    c.opset = 9
    x = c.real(1, 2, 3, 3)
    c.op("Softmax", x)
    c.op("Clip", x, min=-0.5)
    c.op("Pad", x, pads=[0, 0, 1, 0, 0, 0, 0, 2], mode="reflect")
    c.op("Slice", x, starts=[1], ends=[99], axes=[2])
    c.op("Upsample", x, c.fixed([1, 1, 2, 1.5], "float32"), mode="linear")


@case
def indexing(c: Case) -> None:
    x, at = c.real(3, 4), c.given([[0, -1], [2, 1]], "int64")
    c.op("GatherND", x, at)
    c.op("ScatterElements", x, at, c.real(2, 2), axis=1, reduction="add")
    c.op("ReverseSequence", x, c.given([1, 3, 2, 3], "int64"))
    c.op("CenterCropPad", x, c.fixed([6, 1]))
    c.op("EyeLike", x, k=1)
    c.op("NonZero", c.op("Relu", x))


@case
def normalization(c: Case) -> None:
    x, scale, bias = c.real(2, 4, 2, 3), c.weight(4), c.weight(4)
    c.op("InstanceNormalization", x, scale, bias)
    c.op("GroupNormalization", x, scale, bias, num_groups=2)
    c.op("LayerNormalization", x, c.weight(2, 3), outputs=3, axis=2)
    c.op("LpNormalization", x, p=1, axis=1)
    c.op("MeanVarianceNormalization", x)


@case
def windows(c: Case) -> None:
    x = c.real(2, 2, 5, 4)
    c.op("Conv", x, c.weight(4, 1, 3, 2), group=2, auto_pad="SAME_LOWER")
    c.op("ConvTranspose", x, c.weight(2, 1, 2, 3), strides=[2, 1], pads=[0, 1, 1, 0])
    c.op("LpPool", x, kernel_shape=[2, 3], p=3)
    for order in [0, 1]:
        window: dict[str, Any] = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}
        c.op("MaxPool", x, outputs=2, strides=[2, 2], storage_order=order, **window)
    c.op("Col2Im", c.real(1, 8, 9), c.fixed([3, 3]), c.fixed([2, 2]), pads=[1, 0, 0, 1])


@case
def resizing(c: Case) -> None:
    x, sizes = c.real(1, 1, 7, 9), c.fixed([1, 1, 3, 4])
    for mode in ["linear", "cubic"]:
        c.op("Resize", x, "", "", sizes, mode=mode, antialias=1)
        c.op("Resize", x, "", "", sizes, mode=mode)


@case
def sampling(c: Case) -> None:
    x, grid = c.real(2, 2, 5, 6), c.real(2, 2, 3, 2)
    for mode in ["linear", "nearest", "cubic"]:
        c.op("GridSample", x, grid, mode=mode)
    for border in ["border", "reflection"]:
        c.op("GridSample", x, grid, padding_mode=border, align_corners=1)
    boxes = np.array([[0.2, 0.4, 4.8, 3.9], [1, 2, 2.5, 7]])
    regions = [c.given(boxes), c.given([1, 0], "int64")]
    c.op("RoiAlign", x, *regions, output_height=2, output_width=3)
    c.op("RoiAlign", x, *regions, mode="max", sampling_ratio=2)
    c.op("MaxRoiPool", x, c.given(np.c_[[1, 0], boxes]), pooled_shape=[2, 2])


@case
def spectra(c: Case) -> None:
    c.op("DFT", c.real(1, 6, 2), c.fixed(8), inverse=1)
    c.op("STFT", c.real(1, 20, 1), c.fixed(3), c.op("HannWindow", c.fixed(8)))
    c.op("BlackmanWindow", c.fixed(7), periodic=0)


@case
def recurrent(c: Case) -> None:
    x, lengths = c.real(4, 2, 3), c.given([4, 2], "int32")
    for name, gates, outputs in [("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3)]:
        rows = 2 * gates
        weights = [c.weight(2, rows, 3), c.weight(2, rows, 2), c.weight(2, 2 * rows)]
        options: dict[str, Any] = {"hidden_size": 2, "direction": "bidirectional"}
        c.op(name, x, *weights, lengths, c.real(2, 2, 2), outputs=outputs, **options)


@case
def summation(c: Case) -> None:
    x, y = c.real(2, 3, 3), c.real(3, 4)
    c.op("Einsum", x, y, c.real(4, 2), equation="bij,jk,kb->ib")
    c.op("Einsum", x, y, equation="...ii,ik->k...")
    c.op("Einsum", y, c.real(5), equation="ca,b")
    c.op("LRN", c.real(1, 5, 2, 2), size=3, alpha=0.5)


@case
def selection(c: Case) -> None:
    boxes = c.given(c.random.uniform(size=(2, 9, 4)))
    limits = [c.fixed(4), c.fixed(0.2, "float32"), c.fixed(-0.3, "float32")]
    c.op("NonMaxSuppression", boxes, c.real(2, 3, 9), *limits)
    x = c.given(c.random.integers(0, 3, (9, 2)), "int64")
    c.op("Unique", x, outputs=4, axis=0, sorted=0)
    c.op("Unique", x, outputs=4)


@case
def external_data(c: Case) -> None:
    c.is_external = True
    c.op("Gemm", c.real(2, 3), c.weight(4, 3), c.weight(4), transB=1, alpha=0.5)


@case
def local_functions(c: Case) -> None:
    text = """<domain: "local", opset_import: ["": 21]>
        Leak <slope> (x) => (y) { n = Neg(x) y = LeakyRelu <alpha: float = @slope> (n) }"""
    c.functions.append(parser.parse_function(text))
    c.op("local.Leak", c.op("local.Leak", c.real(6), slope=0.5), slope=3.0)


@case
def sequences(c: Case) -> None:
    x = c.real(2, 3)
    body = f"""body (int64 i, bool go, seq(float[2, 3]) s)
        => (bool more, seq(float[2, 3]) t) {{
        f = Cast <to = 1> (i) row = Add({x}, f) t = SequenceInsert(s, row)
        top = ReduceMax <keepdims = 0> (row) more = Less(top, {c.given(4.5)}) }}"""
    start = ["", c.fixed(True, "bool"), c.step("SequenceEmpty")]
    rows = c.step("Loop", *start, body=parser.parse_graph(body))
    c.op("SequenceLength", rows)
    c.op("SequenceAt", rows, c.fixed(-2))
    rows = c.step("SequenceInsert", rows, x, c.fixed(1))
    c.op("ConcatFromSequence", c.step("SequenceErase", rows, c.fixed(2)), axis=1)


@case
def classical(c: Case) -> None:
    x, rows = c.real(4, 2), [1.0, -2.0, 0.5, 0.25, -1.0, 1.5]
    c.op("ml.Scaler", x, offset=[1.0, 2.0], scale=[0.5, 3.0])
    for norm in ["MAX", "L1", "L2"]:
        c.op("ml.Normalizer", x, norm=norm)
    model: dict[str, Any] = {"coefficients": rows, "intercepts": rows[:3]}
    c.op("ml.LinearRegressor", x, targets=3, **model)
    model |= {"classlabels_ints": [5, 7, 9], "post_transform": "SOFTMAX"}
    c.op("ml.LinearClassifier", x, outputs=2, **model)


@case
def trees(c: Case) -> None:
    x = c.given([[0, 1], [0.5, -1], [2, 0], [np.nan, 3], [1, np.nan]])
    modes = ["BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "LEAF", "LEAF"]
    nodes: dict[str, Any] = {
        "nodes_treeids": [0, 0, 0, 0, 0, 1],
        "nodes_nodeids": [0, 1, 2, 3, 4, 0],
        "nodes_modes": modes,
        "nodes_featureids": [0, 0, 1, 0, 0, 0],
        "nodes_values": [0.5, 0.0, 1.0, 0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 3, 0, 0, 0],
        "nodes_falsenodeids": [2, 0, 4, 0, 0, 0],
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0],
        "base_values": [0.1, 0.2, 0.3],
    }
    # Each target gets a weight: ONNX Runtime leaves out the base of one that has none.
    leaves: dict[str, Any] = {"treeids": [0, 0, 0, 1, 1, 1]}
    leaves |= {"nodeids": [1, 3, 4, 0, 0, 0], "ids": [0, 1, 2, 0, 1, 2]}
    leaves |= {"weights": [1.0, 2.0, 3.0, 0.25, 0.5, -0.25]}
    targets = {"target_" + key: value for key, value in leaves.items()}
    c.op("ml.TreeEnsembleRegressor", x, n_targets=3, **nodes, **targets)
    nodes |= {"class_" + key: value for key, value in leaves.items()}
    nodes |= {"classlabels_int64s": [5, 7, 9], "post_transform": "SOFTMAX"}
    c.op("ml.TreeEnsembleClassifier", x, outputs=2, **nodes)


@case
def attention(c: Case) -> None:
    c.opset = 23
    query, key, value = c.real(2, 4, 3, 4), c.real(2, 2, 3, 4), c.real(2, 2, 3, 2)
    c.op("Attention", query, key, value, is_causal=1)
    c.op("Attention", query, key, value, c.real(3, 3), scale=0.3)
    c.op("RotaryEmbedding", key, c.real(2, 3, 2), c.real(2, 3, 2), interleaved=1)
    c.op("RMSNormalization", key, c.weight(4))


@case
def fused_attention(c: Case) -> None:
    x = [c.real(2, 3, 4), c.weight(4, 12), c.weight(12)]
    for mask in [[3, 2], [3, 2, 1, 0], [[1, 1, 0], [1, 0, 1]]]:
        c.op("ms.Attention", *x, c.given(mask, "int32"), num_heads=2)
    past = c.real(2, 2, 2, 2, 2)
    c.op("ms.Attention", *x, "", past, outputs=2, num_heads=2, unidirectional=1)
    c.op("ms.Attention", *x, "", "", c.real(1, 2, 3, 3), num_heads=2, scale=0.2)
    scales = [c.fixed(0.01, "float32"), c.fixed(0.02, "float32")]
    operands = [c.codes(2, 3, 4), c.signed(4, 12), x[2], *scales]
    c.op("ms.QAttention", *operands, "", c.fixed(120, "uint8"), num_heads=2)


@case
def multi_head_attention(c: Case) -> None:
    name, query = "ms.MultiHeadAttention", c.real(2, 3, 4)
    pair, past = [c.real(2, 3, 4) for _ in "kv"], [c.real(2, 2, 2, 2) for _ in "kv"]
    mask = c.given([[1, 1, 0], [1, 1, 1]], "int32")
    c.op(name, query, *pair, c.weight(12), mask, c.real(2, 2, 3, 3), num_heads=2)
    c.op(name, query, *pair, "", "", "", *past, outputs=3, num_heads=2)
    c.op(name, query, *pair, num_heads=2, unidirectional=1)
    c.op(name, query, *past, num_heads=2)


@case
def group_query_attention(c: Case) -> None:
    name = "ms.GroupQueryAttention"
    heads: dict[str, Any] = {"outputs": 3, "num_heads": 2, "kv_num_heads": 1}
    prompt = [c.real(1, 4, 16), c.real(1, 4, 8), c.real(1, 4, 8), "", ""]
    prompt += [c.given([3], "int32"), c.fixed(4, "int32")]
    c.op(name, *prompt, local_window_size=2, softcap=1.5, **heads)
    for smoothing in (1, -1):
        c.op(name, *prompt, smooth_softmax=smoothing, **heads)
    step = [c.real(1, 1, 64), "", "", c.real(1, 1, 2, 16), c.real(1, 1, 2, 16)]
    step += [c.given([2], "int32"), c.fixed(3, "int32")]
    c.op(name, *step, c.weight(4, 8), c.weight(4, 8), do_rotary=1, **heads)


@case
def fused_rotation(c: Case) -> None:
    x, tables = c.real(2, 3, 8), [c.weight(6, 2), c.weight(6, 2)]
    c.op("ms.RotaryEmbedding", x, c.given([2], "int64"), *tables)
    positions = c.given([[0, 1, 2], [5, 3, 1]], "int64")
    options: dict[str, Any] = {"num_heads": 1, "rotary_embedding_dim": 4}
    c.op("ms.RotaryEmbedding", x, positions, *tables, interleaved=1, **options)


@case
def fused_normalization(c: Case) -> None:
    x, skip, scale, bias = c.real(2, 3, 4), c.real(2, 3, 4), c.weight(4), c.weight(4)
    c.op("ms.SkipLayerNormalization", x, skip, scale, bias, c.weight(4))
    c.op("ms.SkipSimplifiedLayerNormalization", x, skip, scale, bias)
    c.op("SimplifiedLayerNormalization", x, scale)
    ids, flags = c.given([[4, 0, 2]], "int32"), c.given([[1, 1, 0]], "int32")
    tables = [c.weight(5, 4), c.weight(6, 4), c.weight(2, 4), scale, bias]
    c.op("ms.EmbedLayerNormalization", ids, flags, *tables, flags, outputs=3)


@case
def fused_products(c: Case) -> None:
    x, image = c.real(3, 4), c.real(1, 2, 3, 3)
    for name in ["ms.Gelu", "ms.QuickGelu"]:
        c.op(name, x)
    for name in ["ms.FastGelu", "ms.BiasGelu"]:
        c.op(name, x, c.weight(4))
    pair = [c.real(4, 2, 3), c.real(2, 5, 4)]
    c.op(
        "ms.FusedMatMul",
        pair[0],
        c.real(4, 2, 5),
        transBatchA=1,
        transBatchB=1,
        transA=1,
    )
    c.op("ms.FusedMatMul", x, pair[1], transB=1, alpha=0.5)
    c.op("ms.FusedGemm", x, c.weight(4, 2), activation="LeakyRelu", activation_alpha=0.2)
    operands = [image, c.weight(2, 2, 1, 1), c.weight(2), image]
    c.op("ms.FusedConv", *operands, activation="Clip", activation_params=[-0.5, 1.0])


@case
def narrow_weights(c: Case) -> None:
    x, scales = c.real(2, 40), c.weight(3, 3)
    sizes: dict[str, Any] = {"K": 40, "N": 3, "block_size": 16}
    c.op("ms.MatMulNBits", x, c.packed(3, 3, 8), scales, bits=4, **sizes)
    c.op("ms.MatMulNBits", x, c.packed(3, 3, 8), scales, c.packed(3, 2), **sizes)
    table = [c.packed(4, 16), c.given([[3, 0]], "int64"), c.weight(4, 2)]
    c.op("ms.GatherBlockQuantized", *table, block_size=16)
    c.op("ms.GatherBlockQuantized", *table, c.packed(4, 1), block_size=16)


@case
def quantized_products(c: Case) -> None:
    x, weights = c.codes(3, 5), c.signed(5, 4)
    left, right = c.scaling(0.02, 120), c.scaling(0.01, 0, "int8")
    result = c.scaling(0.037, 131)
    c.op("MatMulInteger", x, weights, left[1])
    c.op("QLinearMatMul", x, *left, weights, *right, *result)
    c.op("ms.DynamicQuantizeMatMul", c.real(3, 5), weights, *right, c.weight(4))
    c.op("ms.MatMulIntegerToFloat", x, weights, left[0], right[0], left[1], right[1])
    operands = [x, *left, weights, *right, c.fixed([900, -50, 0, 7], "int32")]
    c.op("ms.QGemm", *operands, alpha=0.5)
    c.op("ms.QGemm", *operands, *result)


@case
def quantized_elementwise(c: Case) -> None:
    x = [c.codes(1, 2, 3, 3), *c.scaling(0.0213, 120)]
    y, result = [c.codes(1, 2, 3, 3), *c.scaling(0.0171, 99)], c.scaling(0.0307, 110)
    for name in ["Add", "Mul"]:
        c.op("ms.QLinear" + name, *x, *y, *result)
    for name in ["Sigmoid", "LeakyRelu", "GlobalAveragePool"]:
        c.op("ms.QLinear" + name, *x, *result)
    c.op("ms.QLinearAveragePool", *x, *result, kernel_shape=[2, 2], channels_last=1)
    c.op("ms.QLinearConcat", *result, *x, *y, axis=1)


@case
def edges(c: Case) -> None:
    c.op("Celu", c.real(3, 4), alpha=-2.0)
    for start in (-9, -2):
        c.op("Slice", c.real(5), c.fixed([start]), c.fixed([-9]), c.fixed([0]), c.fixed([-1]))
    c.op("ReduceL2", c.given([[50_000, 50_000]], "int32"), c.fixed([1]))
    c.op("ReduceMean", c.given([[2e9, 2e9, 1], [-5, 2, 1]], "int32"), c.fixed([1]))


@case
def open_slices(c: Case) -> None:
    x, start, axes, steps = c.real(5, 4), c.fixed([3, 1]), c.fixed([0, 1]), c.fixed([-2, 1])
    for end in (2**63 - 1, 2**31 - 1):
        for ends in (c.fixed([end, end]), c.given([end, end], "int64")):
            c.op("Slice", x, start, ends, axes, steps)


@case
def half_powers(c: Case) -> None:
    x = c.given([-np.inf, -4, -0.0, 0, 4, np.inf, np.nan])
    for base in (x, c.op("Mul", x, x), c.op("Mul", x, c.fixed(2, "float32"))):
        for exponent in (0.5, -0.5):
            c.op("Pow", base, c.fixed(exponent, "float32"))


@case
def overhanging_pools(c: Case) -> None:
    x, size = c.real(1, 2, 2, 6), [3, 2]
    c.op("MaxPool", x, outputs=2, kernel_shape=size, strides=size)
    for name in ("LpPool", "AveragePool"):
        c.op(name, x, kernel_shape=size, strides=size)


@case
def integer_resizing(c: Case) -> None:
    c.op("Resize", c.given(np.full((1, 1, 2, 3), 64), "uint8"), "", "", c.fixed([1, 1, 4, 6]), mode="linear")
    # ONNX Runtime rounds only where it antialiases.
    c.op("Resize", c.codes(1, 1, 1, 14), "", "", c.fixed([1, 1, 1, 5]), mode="linear", antialias=1)


def grown_trees(c: Case, prefix: str, targets: list[int], least_weight: float) -> dict[str, Any]:
    """A full tree of depth 3 for each target, with every kind of test, on thresholds that the inputs often equal."""
    tests = ["BRANCH_" + name for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
    nodes = [(tree, node) for tree in range(len(targets)) for node in range(15)]
    leaves = [(tree, node) for tree, node in nodes if node >= 7]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [tests[c.random.integers(6)] if node < 7 else "LEAF" for _, node in nodes],
        "nodes_featureids": c.random.integers(0, 3, len(nodes)).tolist(),
        "nodes_values": (c.random.integers(-2, 3, len(nodes)) / 2).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 7 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 7 else 0 for _, node in nodes],
        "nodes_missing_value_tracks_true": c.random.integers(0, 2, len(nodes)).tolist(),
        f"{prefix}_treeids": [tree for tree, _ in leaves],
        f"{prefix}_nodeids": [node for _, node in leaves],
        f"{prefix}_ids": [targets[tree] for tree, _ in leaves],
        f"{prefix}_weights": c.random.uniform(least_weight, 0.1, len(leaves)).tolist(),
    }


@case
def forests(c: Case) -> None:
    x = c.given(c.random.choice([-np.inf, -1, -0.5, -0.0, 0, 0.3, 0.5, 1, np.inf, np.nan], (70, 3)))
    for aggregate in ("SUM", "AVERAGE", "MIN", "MAX"):
        grown = grown_trees(c, "target", [0, 1] * 9, -0.1)
        c.op("ml.TreeEnsembleRegressor", x, n_targets=2, aggregate_function=aggregate, **grown)
    for least, transform in [(0, "NONE"), (-0.1, "NONE"), (-0.1, "LOGISTIC")]:
        grown = grown_trees(c, "class", [0] * 10, least)
        c.op("ml.TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[0, 1], post_transform=transform, **grown)
    for transform in ("SOFTMAX_ZERO", "PROBIT"):
        grown = grown_trees(c, "class", [0, 1, 2] * 3, 0.01)
        c.op("ml.TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[4, 2, 3], post_transform=transform, **grown)


@case
def support_vectors(c: Case) -> None:
    def normal(count: int) -> Any:
        return c.random.normal(size=count).tolist()

    x = c.real(9, 3)
    for kernel, classes in [("RBF", 4), ("POLY", 3), ("SIGMOID", 2), ("LINEAR", 3)]:
        pairs, count = classes * (classes - 1) // 2, 2 * classes
        model: dict[str, Any] = {"kernel_type": kernel, "kernel_params": [0.4, 0.2, 3.0]}
        model["support_vectors"] = normal(3 * count)
        c.op("ml.SVMRegressor", x, n_supports=count, coefficients=normal(count), rho=[0.3], **model)
        model |= {"vectors_per_class": [2] * classes, "classlabels_ints": list(range(classes)), "rho": normal(pairs)}
        model["coefficients"] = normal((classes - 1) * count)
        c.op("ml.SVMClassifier", x, outputs=2, **model)
        c.op("ml.SVMClassifier", x, outputs=2, prob_a=normal(pairs), prob_b=normal(pairs), **model)


@case
def features(c: Case) -> None:
    c.ml_opset = 4
    x, whole = c.given([[np.nan, 2], [-1, np.nan]]), c.given([[7, -1], [3, 0]], "int64")
    c.op("ml.Imputer", x, imputed_value_floats=[5.0, 6.0], replaced_value_float=np.nan)
    c.op("ml.Imputer", whole, imputed_value_int64s=[9], replaced_value_int64=-1)
    c.op("ml.OneHotEncoder", whole, cats_int64s=[3, 7, 8])
    c.op("ml.LabelEncoder", whole, keys_int64s=[7, 0, 3], values_floats=[0.5, 1.5, 2.5], default_float=4.0)
    c.op("ml.LabelEncoder", x, keys_floats=[2.0, np.nan], values_int64s=[10, 20])
    c.op("ml.FeatureVectorizer", x, c.real(2, 3), inputdimensions=[3, 2])


@case
def sparse_constants(c: Case) -> None:
    values = numpy_helper.from_array(np.float32([1, 2, 3]), "sparse")
    c.sparse.append(helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([0, 4, 5])), [2, 3]))
    c.op("Add", c.real(2, 3), "sparse")


@case
def withdrawn(c: Case) -> None:
    c.opset = 8
    x = c.real(1, 2, 4, 5)
    for name in ("Affine", "ParametricSoftplus", "ScaledTanh"):
        c.op(name, x, alpha=0.5, beta=2.0)
    c.op("Scale", x, scale=3.0)
    c.op("ThresholdedRelu", x, alpha=0.2)
    c.op("ImageScaler", x, scale=0.5, bias=[1.0, -1.0])
    c.op("Crop", x, border=[1, 0, 2, 1])
    c.op("DynamicSlice", x, c.fixed([1]), c.fixed([3]), c.fixed([3]))
    for across in (0, 1):
        c.op("MeanVarianceNormalization", x, across_channels=across)


@case
def channels_last(c: Case) -> None:
    x, scalings = c.codes(1, 4, 5, 2), [c.scaling(0.02, 120), c.scaling(0.01, 0, "int8"), c.scaling(0.037, 131)]
    c.op("ms.NhwcMaxPool", x, kernel_shape=[2, 3], strides=[2, 1])
    c.op("ms.QLinearConv", x, *scalings[0], c.signed(3, 2, 2, 2), *scalings[1], *scalings[2], channels_last=1)


@case
def extreme_arguments(c: Case) -> None:
    for name in ("Sin", "Cos", "Tan"):
        c.op(name, c.given([1e20, -3e38, 5e6, 0.5, 1e10, -1e30, np.inf, 2e7, 1e15]))
    for name in ("Sinh", "Cosh"):
        c.op(name, c.given([89, -89, 19, -21, 1e-3, 90]))


@case
def packed_weights(c: Case) -> None:
    c.opset, c.asks_reference = 29, True
    sizes = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}
    for name, size in sizes.items():
        blocks = c.random.integers(0, 256, (2, size))
        # The scales are near 1.
        blocks[:, 0], blocks[:, [1, 3]] = 129, 60
        c.op("DequantizePacked", c.given(blocks.ravel(), "uint8"), format=f"gguf:{name}", shape=[2, 32])


@case
def functions(c: Case) -> None:
    x, unit = c.real(3, 7), c.given(c.random.uniform(-0.99, 0.99, 19))
    large, special = c.given(c.random.uniform(1, 90, 19)), c.given([np.inf, -np.inf, np.nan, 0, 2.5, -0.5, 3.5, -7.2])
    for name in ["Abs", "Asinh", "Atan", "Erf", "Exp", "Gelu", "Identity", "Sigmoid", "Softplus", "Tanh"]:
        c.op(name, x)
    for name in ["Acos", "Asin", "Atanh"]:
        c.op(name, unit)
    for name in ["Acosh", "Log", "Reciprocal", "Sqrt"]:
        c.op(name, large)
    for name in ["Ceil", "Floor", "IsInf", "IsNaN", "Round"]:
        c.op(name, special)
    c.op("IsInf", special, detect_negative=0)
    c.op("Sign", c.given([-3.5, 0, 2, -np.inf]))
    c.op("Gelu", x, approximate="tanh")
    c.op("HardSigmoid", x, alpha=0.7, beta=0.3)
    c.op("MemcpyToHost", c.op("MemcpyFromHost", x))
    for name in ["Mean", "Min", "Sum"]:
        c.op(name, x, c.real(7), c.real(3, 1))


@case
def celu(c: Case) -> None:
    x = c.real(2, 5)
    c.op("Celu", x)
    c.op("Celu", x, alpha=0.3)
    c.op("Celu", c.given([-90, 0, 90]))


@case
def logic(c: Case) -> None:
    a, b = c.given(c.random.integers(-2, 3, (3, 5)), "int32"), c.given([-2, -1, 0, 1, 2], "int32")
    above, *_, equal = (c.op(name, a, b) for name in ["Greater", "GreaterOrEqual", "LessOrEqual", "Equal"])
    mask = c.given([1, 0, 1, 0, 0], "bool")
    for name in ["And", "Or", "Xor"]:
        c.op(name, above, mask)
    c.op("Where", c.op("Not", equal), a, b)
    for name in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
        c.op(name, a, b)
    c.op("BitwiseNot", a)
    for direction in ["LEFT", "RIGHT"]:
        c.op("BitShift", c.codes(2, 3), c.given([0, 3, 7], "uint8"), direction=direction)
    c.op("CastLike", c.given([-2.7, 0.4, 9.9]), a)


@case
def shapes(c: Case) -> None:
    x = c.real(2, 8, 2, 4)
    c.op("Concat", x, c.real(2, 8, 1, 4), axis=-2)
    c.op("Flatten", x, axis=2)
    c.op("Reshape", x, c.fixed([0, -1, 4]))
    c.op("Transpose", x, perm=[2, 0, 3, 1])
    c.op("Squeeze", c.op("Unsqueeze", x, c.fixed([0, -1])), c.fixed([0]))
    c.op("ms.ExpandDims", x, c.fixed(-2, "int32"))
    c.op("Split", x, c.fixed([1, 5, 2]), axis=1, outputs=3)
    c.op("Split", x, axis=1, num_outputs=3, outputs=3)
    c.op("Tile", c.real(2, 3), c.fixed([2, 3]))
    c.op("Expand", c.real(3, 1), c.fixed([2, 1, 4]))
    for mode in ["DCR", "CRD"]:
        c.op("DepthToSpace", x, blocksize=2, mode=mode)
    c.op("SpaceToDepth", x, blocksize=2)
    c.op("Size", x)
    c.op("ConstantOfShape", c.op("Shape", x, start=1, end=-1), value=numpy_helper.from_array(np.int32([7])))
    c.op("Range", c.op("Constant", value_int=10), c.fixed(-3), c.fixed(-4))
    for upper in (0, 1):
        c.op("Trilu", c.real(2, 3, 4), c.fixed(-1), upper=upper)


@case
def lookups(c: Case) -> None:
    x, picks = c.real(3, 4), c.given([[-1, 0], [2, 1], [3, -4]], "int64")
    c.op("Gather", x, picks, axis=1)
    c.op("GatherElements", x, picks, axis=1)
    c.op("ScatterND", x, c.given([[2], [0], [2]], "int64"), c.real(3, 4), reduction="add")
    c.op("Compress", x, c.given([1, 0, 1], "bool"), axis=1)
    c.op("OneHot", picks, c.fixed(4), c.given([-1, 5]), axis=1)
    ties = c.given([[1, 3, 3, 1], [2, 2, 0, 0]])
    for name in ["ArgMax", "ArgMin"]:
        c.op(name, ties, axis=1)
        c.op(name, ties, axis=-1, keepdims=0, select_last_index=1)
    c.op("Hardmax", ties)
    c.op("MaxUnpool", c.real(1, 1, 1, 2), c.given([[[[5, 2]]]], "int64"), kernel_shape=[2, 2], strides=[2, 2])


@case
def layers(c: Case) -> None:
    x, labels = c.real(2, 3, 4, 5), c.given(c.random.integers(0, 3, (2, 4, 5)), "int64")
    c.op("BatchNormalization", x, c.weight(3), c.weight(3), c.weight(3), c.fixed([0.5, 1, 2], "float32"), epsilon=0.1)
    for name in ["GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "Dropout"]:
        c.op(name, x)
    c.op("MatMul", x, c.real(3, 5, 2))
    c.op("ms.TransposeMatMul", x, c.real(4, 2), transA=1, alpha=0.5)
    for name in ["ReduceSum", "ReduceSumSquare"]:
        c.op(name, x, c.fixed([0, -1]), keepdims=0)
    c.op("ReduceLogSum", c.step("Abs", x), c.fixed([1]))
    weights = c.fixed([0.5, 1, 2], "float32")
    c.op("NegativeLogLikelihoodLoss", c.op("LogSoftmax", x, axis=1), labels, weights, ignore_index=1)
    c.op("SoftmaxCrossEntropyLoss", x, labels, weights, reduction="none", outputs=2)
    c.op("AffineGrid", c.real(2, 2, 3), c.fixed([2, 1, 3, 4]))
    c.op("DeformConv", x, c.weight(2, 3, 2, 2), c.real(2, 8, 3, 4), c.weight(2), c.real(2, 4, 3, 4))
    c.op("HammingWindow", c.fixed(9), periodic=0)
    c.op("MelWeightMatrix", c.fixed(5), c.fixed(32), c.fixed(8192), c.fixed(0, "float32"), c.fixed(4096, "float32"))


@case
def control(c: Case) -> None:
    x = c.real(4, 3)

    def branch(operator: str) -> onnx.GraphProto:
        return parser.parse_graph(f"g () => (float[4, 3] y) {{ y = {operator}({x}) }}")

    for holds in (True, False):
        c.op("If", c.given(holds, "bool"), then_branch=branch("Neg"), else_branch=branch("Exp"))
    adding = "g (float[3] s, float[3] row) => (float[3] t, float[3] y) { t = Add(s, row) y = Mul(t, row) }"
    c.op("Scan", c.real(3), x, body=parser.parse_graph(adding), num_scan_inputs=1, scan_input_directions=[1], outputs=2)
    squaring = parser.parse_graph("g (float[2, 3] a) => (float[2, 3] b) { b = Mul(a, a) }")
    halves = c.step("SplitToSequence", x, c.fixed(2))
    c.op("ConcatFromSequence", c.step("SequenceMap", halves, body=squaring), axis=1)
    c.op("ConcatFromSequence", c.step("SequenceConstruct", x, c.real(4, 3)), axis=1, new_axis=1)
    optional = c.step("Optional", x)
    c.op("OptionalHasElement", optional)
    c.op("OptionalGetElement", optional)


@case
def integer_layers(c: Case) -> None:
    x, image = c.real(3, 8), c.codes(1, 2, 4, 5)
    first, second, result = c.scaling(0.02, 120), c.scaling(0.01, 0, "int8"), c.scaling(0.037, 131)
    for domain in ["", "ms."]:
        c.op(f"{domain}DequantizeLinear", c.op(f"{domain}QuantizeLinear", x, *first), *first)
    c.op("DynamicQuantizeLinear", x, outputs=3)
    c.op("ConvInteger", image, c.packed(3, 2, 2, 2), first[1], result[1], pads=[1, 0, 0, 1])
    c.op("QLinearConv", image, *first, c.signed(3, 2, 2, 2), *second, *result, c.fixed([90, -700, 0], "int32"))
    wide = c.random.integers(-9000, 9000, (2, 4, 4))
    c.op("ms.MatMulInteger16", c.given(wide[0], "int16"), c.given(wide[1], "int16"))
    c.op("ms.QLinearWhere", c.given([1, 0, 0, 1, 1], "bool"), image, *first, c.codes(5), *result, *result)
    ids, kinds = c.given([[3, 0, 4]], "int32"), c.given([[0, 1, 1]], "int32")
    tables = [c.packed(5, 8), c.packed(3, 8), c.packed(2, 8), c.packed(8), c.packed(8)]
    scales, zeros = zip(*(c.scaling(0.01 * (index + 1), 120 + index) for index in range(5)), strict=True)
    c.op("ms.QEmbedLayerNormalization", ids, kinds, *tables, c.given([[1, 1, 0]], "int32"), *scales, *zeros, outputs=2)


@case
def softmax_quantized(c: Case) -> None:
    c.op("ms.QLinearSoftmax", c.codes(3, 7), *c.scaling(0.02, 120), *c.scaling(1 / 256, 0), axis=-1, opset=13)


@case
def narrow_lstm(c: Case) -> None:
    """ONNX Runtime rounds the activations to bytes, so these are exact in bytes, and there is one step."""
    x = c.given(np.reshape([0, 255, 17, 3, 90, 201], (1, 2, 3)) / 128)
    scaling = [c.fixed([0.01], "float32"), c.fixed([0], "int8")]
    weights = [c.signed(1, 3, 16), c.signed(1, 4, 16), c.weight(1, 32)]
    c.op("ms.DynamicQuantizeLSTM", x, *weights, "", "", "", "", *scaling, *scaling, hidden_size=4, outputs=3)


@case
def columns(c: Case) -> None:
    c.ml_opset = 5
    x = c.real(6, 3)
    c.op("ml.ArrayFeatureExtractor", x, c.given([2, 0], "int64"))
    c.op("ml.Binarizer", x, threshold=0.3)
    c.op("ml.ZipMap", x, classlabels_int64s=[4, 7, 9])
    words = {"cats_int64s": [5, 2, 8], "cats_strings": ["five", "two", "eight"], "default_string": "none"}
    # Compiled code gives a string's position in the list of all that it could be.
    codes = c.given([2, 8, 3, 5], "int64")
    places = c.step("ml.LabelEncoder", codes, keys_int64s=[5, 2, 8], values_int64s=[0, 1, 2], default_int64=3)
    c.defined_as(places, "ml.CategoryMapper", codes, **words)
    splits = {"nodes_featureids": [0, 2], "nodes_splits": numpy_helper.from_array(np.float32([0.1, -0.4]))}
    splits |= {"nodes_modes": numpy_helper.from_array(np.uint8([0, 3])), "tree_roots": [0]}
    splits |= {"nodes_truenodeids": [1, 0], "nodes_trueleafs": [0, 1]}
    splits |= {"nodes_falsenodeids": [2, 1], "nodes_falseleafs": [1, 1]}
    leaves = {"leaf_targetids": [0, 1, 0], "leaf_weights": numpy_helper.from_array(np.float32([1.5, -2, 4]))}
    c.op("ml.TreeEnsemble", x, n_targets=2, **splits, **leaves)
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1, "ngram_counts": [0, 2]}
    pool = {"pool_int64s": [2, 3, 1, 3, 3, 2], "ngram_indexes": [0, 1, 2, 3]}
    c.op("TfIdfVectorizer", c.given([[1, 1, 3, 3, 2], [3, 7, 2, 1, 3]], "int64"), mode="TF", **grams, **pool)


@case
def old_scatter(c: Case) -> None:
    c.opset = 9
    x = c.real(3, 4)
    c.op("Scatter", x, c.given([[1, 3], [0, 2], [3, 0]], "int64"), c.real(3, 2), axis=1)
    filled = c.step("ConstantOfShape", c.fixed([2, 3]), value=numpy_helper.from_array(np.float32([1.5])))
    c.defined_as(filled, "ConstantFill", shape=[2, 3], value=1.5)


@case
def gpu_fusions(c: Case) -> None:
    """ONNX Runtime has no CPU kernels for these, so it answers for the operators that they are fused from."""
    x, bias, skip, weights = c.real(2, 3, 8), c.weight(8), c.real(2, 3, 8), c.weight(8, 8)
    biased = c.step("Add", x, bias)
    c.defined_as(c.step("Add", biased, skip), "ms.BiasAdd", x, bias, skip)
    c.defined_as(c.step("Softmax", biased), "ms.BiasSoftmax", x, bias, axis=2, is_inner_broadcast=0)
    left, right = (c.step("Slice", biased, c.fixed([at]), c.fixed([at + 4]), c.fixed([2])) for at in (0, 4))
    c.defined_as(c.step("Mul", left, c.step("Gelu", right)), "ms.BiasSplitGelu", x, bias)
    dense = c.step("Add", c.step("MatMul", x, weights), bias)
    c.defined_as(c.step("Gelu", dense, approximate="tanh"), "ms.GemmFastGelu", x, weights, bias)

    def channels_first(image: str) -> str:
        return c.step("Transpose", image, perm=[0, 3, 1, 2])

    def in_nhwc(name: str, image: str, *others: str, **attributes: Any) -> str:
        return c.step("Transpose", c.step(name, channels_first(image), *others, **attributes), perm=[0, 2, 3, 1])

    image, other, filters, scale = c.real(2, 4, 5, 8), c.real(2, 4, 5, 8), c.weight(3, 2, 3, 8), c.weight(8)
    convolved = in_nhwc("Conv", image, channels_first(filters), strides=[2, 1])
    c.defined_as(convolved, "ms.NhwcConv", image, filters, strides=[2, 1])
    normalized = in_nhwc("GroupNormalization", image, scale, bias, num_groups=2)
    activated = c.step("Mul", normalized, c.step("Sigmoid", normalized))
    c.defined_as(activated, "ms.GroupNorm", image, scale, bias, groups=2, activation=1)
    normalized = in_nhwc("GroupNormalization", c.step("Add", image, other), scale, bias, num_groups=2)
    c.defined_as(normalized, "ms.SkipGroupNorm", image, scale, bias, other, groups=2, activation=0)


@case
def recent(c: Case) -> None:
    c.opset, c.asks_reference = 29, True
    x, y = c.real(2, 3, 4), c.real(2, 3, 4)
    c.op("BitCast", x, to=onnx.TensorProto.INT32)
    c.op("CumProd", x, c.fixed(1), exclusive=1, reverse=1)
    c.op("Log1p", c.op("Expm1", x))
    c.op("LogCumSumExp", x, axis=1)
    c.op("Swish", x, alpha=0.7)
    c.op("SwiGLU", x, y, alpha=1.3)
    c.op("GeGLU", x, y)
    c.op("CausalConvWithState", x, c.weight(3, 1, 3), c.weight(3), c.real(2, 3, 2), activation="silu", outputs=2)
    c.op("GroupedMatMul", c.real(3, 4), c.weight(2, 4, 5), c.given([[0, 1], [1, 1], [1, 0]], "int64"), c.weight(2, 5))
    c.op("LinearAttention", x, y, c.real(2, 3, 6), q_num_heads=2, kv_num_heads=2, update_rule="linear", outputs=2)
    c.op("TensorScatter", c.real(2, 5, 4), x, c.given([1, 4], "int64"), mode="circular")
    c.op("Unpack", c.op("Pack", c.given(c.random.integers(0, 8, (2, 7)), "uint8"), bits=3), c.fixed(7), bits=3)
    c.op("ai.onnx.preview.FlexAttention", c.real(1, 4, 3, 4), c.real(1, 2, 5, 4), c.real(1, 2, 5, 3), scale=0.4)


@case
def random_numbers(c: Case) -> None:
    """Each runtime has its own generator, so only the rounded mean and mean square of many draws are compared."""
    count = 40_000
    like = c.step("Expand", c.given(0.25), c.fixed([count]))
    classes = c.step("Multinomial", c.given(np.log([[0.5, 0.25, 0.25]])), sample_size=count)
    # ONNX Runtime draws a one with probability 1 - p, where the specification says p.
    below = c.step("Cast", c.step("Less", c.step("RandomUniformLike", like), like), to=onnx.TensorProto.FLOAT)
    c.hidden.add(coins := c.defined_as(below, "Bernoulli", like))
    for draws in [
        c.step("RandomUniform", shape=[count], low=-1.0, high=2.0),
        c.step("RandomUniformLike", like, low=-2.0, high=1.0),
        c.step("RandomNormal", shape=[count], mean=1.0, scale=0.5),
        c.step("RandomNormalLike", like, mean=-0.5, scale=1.0),
        coins,
        c.step("Cast", classes, to=onnx.TensorProto.FLOAT),
    ]:
        for power in (draws, c.step("Mul", draws, draws)):
            c.op("Round", c.step("Mul", c.step("ReduceMean", power), c.fixed(4, "float32")))


if __name__ == "__main__":
    by_name = {recipe.__name__: recipe for recipe in RECIPES}
    for recipe in [by_name[name] for name in sys.argv[1:] or by_name]:
        built = Case()
        recipe(built)
        built.write(CASES / ("onnx-" + recipe.__name__.replace("_", "-")))
