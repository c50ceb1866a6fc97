"""Writes the TensorFlow cases under cases/, with TensorFlow's own answers. Run it with TensorFlow installed.

The arguments name the cases to write, as their folders do after `tensorflow-`; with none, it writes all.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf  # type: ignore[import-untyped, import-not-found, unused-ignore]
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2

CASES = Path(__file__).parent / "cases"
SHAPE = (2, 5, 6, 4)
v1, raw = tf.compat.v1, tf.raw_ops

# Maps an input of SHAPE to the tensors to check.
Case = Callable[[Any], list[Any]]


def random(*shape: int) -> Any:
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def unary(x: Any) -> list[Any]:
    row = x[0, 0]
    functions = [tf.acos, tf.asin, tf.asinh, tf.atanh, tf.cosh, tf.sinh, tf.tan, tf.math.erfc, tf.nn.selu]
    return [function(row) for function in functions] + [tf.acosh(row + 2)]


def binary(x: Any) -> list[Any]:
    a, b = x[0, 0], x[1, 0]
    whole = tf.cast(a * 20, tf.int32)
    return [tf.atan2(a, b), tf.math.xlogy(a, b + 1), whole // -3, whole % 7, tf.where(a > b, a, 2.0)]


def reductions(x: Any) -> list[Any]:
    scan = tf.cumsum(x[0, 0], 1, exclusive=True, reverse=True)
    return [tf.reduce_mean(x, [1, -2]), tf.argmax(x, 1), scan, tf.math.reduce_euclidean_norm(x, [0, 1])]


def segments(x: Any) -> list[Any]:
    rows, ids = x[0, 0], [0, 0, 2, 2, 2, 3]
    unsorted = tf.math.unsorted_segment_sum(rows, [1, -1, 0, 1, 3, 0], 4)
    return [tf.math.segment_mean(rows, ids), tf.math.segment_max(rows, ids), unsorted]


def slices(x: Any) -> list[Any]:
    position = tf.argmax(x[0, 0, 0], output_type=tf.int32)
    return [x[..., ::-2, None, -1], x[1, position], tf.roll(x[0, 0], [2, -1], [0, 1])]


def gathers(x: Any) -> list[Any]:
    batched = tf.gather(x, [[1, 0], [5, 2]], axis=2, batch_dims=1)
    return [batched, tf.tensor_scatter_nd_add(x[0, 0], [[1], [1]], x[1, 0, :2]), tf.one_hot(tf.argmax(x[0, 0]), 6)]


def blocks(x: Any) -> list[Any]:
    batches = tf.space_to_batch(x[:1], [2, 3], [[1, 0], [0, 0]])
    return [batches, tf.batch_to_space(batches, [3, 2], [[1, 2], [0, 1]]), tf.nn.depth_to_space(x[:1], 2)]


def convolutions(x: Any) -> list[Any]:
    explicit = tf.nn.conv2d(x, random(3, 2, 4, 2), 2, [[0, 0], [2, 0], [1, 1], [0, 0]])
    depthwise = tf.nn.depthwise_conv2d(x, random(3, 3, 4, 2), [1, 2, 2, 1], "SAME")
    return [explicit, depthwise, tf.nn.conv2d_transpose(x[:1], random(3, 3, 1, 4), [1, 10, 11, 1], 2, "SAME")]


def pools(x: Any) -> list[Any]:
    morphed = tf.nn.dilation2d(x, random(2, 2, 4), [1, 2, 2, 1], "SAME", "NHWC", [1, 2, 1, 1])
    return [tf.nn.avg_pool2d(x, 3, 2, "SAME"), *tf.nn.max_pool_with_argmax(x, 2, 2, "SAME"), morphed]


def norms(x: Any) -> list[Any]:
    return [*v1.nn.fused_batch_norm(x, random(4), random(4)), tf.nn.local_response_normalization(x[:1], 1)]


def images(x: Any) -> list[Any]:
    resized = [tf.image.resize(x[:1], [3, 7], method) for method in ("bilinear", "nearest", "bicubic")]
    return [*resized, tf.image.crop_and_resize(x, [[0.1, -0.2, 0.9, 0.7]], [1], [3, 4])]


def searches(x: Any) -> list[Any]:
    whole = tf.cast(tf.reshape(x[0, 0], [-1]) * 4, tf.int32)
    kept = tf.image.non_max_suppression(tf.reshape(x[0], [30, 4]), tf.reshape(x[1, ..., 0], [30]), 9, 0.2)
    return [*tf.math.top_k(x[0, 0], 2), *tf.unique_with_counts(whole), tf.where(x[0, 0] > 0), kept]


def matrices(x: Any) -> list[Any]:
    products = [tf.einsum("...ij,...kj->...ki", x[0], x[1, :, :2]), tf.einsum("abcd->da", x)]
    diagonals = [tf.linalg.diag_part(x[0], k=-1), tf.linalg.diag(x[0, 0, 0], k=1)]
    return [*products, *diagonals, tf.linalg.band_part(x[0, 0], 1, 0)]


def quantization(x: Any) -> list[Any]:
    rounded = tf.quantization.quantize_and_dequantize_v2(x[0], -0.5, 0.8, num_bits=4, range_given=True)
    return [rounded, tf.quantization.fake_quant_with_min_max_args(x[0], -0.3, 0.7, 5)]


def conditionals(x: Any) -> list[Any]:
    row = x[0, 0]
    nested = tf.cond(row[0, 0] < 2, lambda: tf.cond(row[0, 1] > 2, lambda: row, lambda: -row), lambda: row * 2)
    index = tf.argmax(row[0], output_type=tf.int32)
    return [nested, tf.switch_case(index, [lambda: row + 1, lambda: row + 2, lambda: row + 3])]


def loops(x: Any) -> list[Any]:
    sums = tf.map_fn(lambda rows: tf.scan(lambda total, row: tf.tanh(total + row), rows), x[0])
    return [sums, *tf.while_loop(lambda total: total < 50, lambda total: [total * 2], [tf.abs(x[0, 0, 0, 0]) + 1])]


def growing(x: Any) -> list[Any]:
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    _, rows = tf.while_loop(lambda i, _: i < 3, lambda i, rows: (i + 1, rows.write(i, x[0, i])), [0, rows])
    return [rows.stack()]


def checks(x: Any) -> list[Any]:
    with tf.control_dependencies([tf.debugging.assert_less(x, 2.0)]):
        return [tf.debugging.check_numerics(x[0, 0], "a row"), tf.searchsorted(tf.sort(x[0, 0]), x[1, 0])]


def narrow_types(x: Any) -> list[Any]:
    """Each result fits its type, though a step on the plain way to it would not."""
    row = x[0, 0]
    pixels, ends = tf.cast(x * 100 + 150, tf.uint8), tf.cast(tf.where(row > 0, 127, -128), tf.int8)
    means = [tf.reduce_mean(pixels, [1, 2]), tf.reduce_mean(tf.cast(row * 2e9, tf.int32), 0)]
    return [*means, ends // 3, ends // -3, tf.asinh(tf.cast(row * 9000, tf.float16))]


def block_lstm(x: Any) -> list[Any]:
    state = {"x": x[0], "cs_prev": random(6, 3), "h_prev": random(6, 3) / 2, "seq_len_max": np.int64(4)}
    weights = {"w": random(7, 12), "b": random(12), "wci": random(3), "wcf": random(3) / 2, "wco": -random(3)}
    plain = tf.raw_ops.BlockLSTM(**state, **weights)
    peeping = tf.raw_ops.BlockLSTMV2(**state, **weights, use_peephole=True, cell_clip=0.4)
    # Past the length, TensorFlow sets only the cell and the output.
    return [plain.cs, plain.h, peeping.cs, peeping.h, *[gate[:4] for gate in peeping]]


def fused(x: Any) -> list[Any]:
    """The operators that TensorFlow's optimizer writes, which have no Python functions."""

    def node(op: str, steps: str, operands: list[Any], **attributes: Any) -> Any:
        inputs = [tf.convert_to_tensor(operand) for operand in operands]
        value = v1.AttrValue
        given = {
            "T": value(type=tf.float32.as_datatype_enum),
            "num_args": value(i=len(inputs) - 2),
            "fused_ops": value(list=value.ListValue(s=steps.encode().split())),
        }
        return x.graph.create_op(op, inputs, name="fused", attrs=given | attributes).outputs[0]

    def conv(steps: str, *operands: Any, **attributes: Any) -> Any:
        value = v1.AttrValue
        types = value(list=value.ListValue(type=[tf.float32.as_datatype_enum] * len(operands)))
        counts = {"TArgs": types, "num_host_args": value(i=0)}
        window = {"strides": value(list=value.ListValue(i=[1, 2, 1, 1])), "padding": value(s=b"SAME")}
        return node("_FusedConv2D", steps, [x, random(3, 2, 4, 3), *operands], **counts, **window, **attributes)

    norm = [random(3), -random(3), random(3) / 2, random(3) + 1.5]
    convolved = [
        conv("BiasAdd Relu6", random(3) * 6),
        conv("BiasAdd LeakyRelu", random(3), leakyrelu_alpha=v1.AttrValue(f=0.3)),
        conv("FusedBatchNorm Elu", *norm, epsilon=v1.AttrValue(f=0.1)),
    ]
    product = [x[0, 0], random(3, 4), random(3)]
    turned = {"transpose_b": v1.AttrValue(b=True)}
    return convolved + [node("_FusedMatMul", f"BiasAdd {last}", product, **turned) for last in ("", "Relu", "Elu")]


def spectra(x: Any) -> list[Any]:
    frames = tf.signal.stft(tf.reshape(x[0], [2, 60]), 12, 5, 16)
    turned = tf.signal.ifft(
        tf.signal.fft2d(tf.complex(x[0, 0], x[1, 0])) * tf.constant([1 + 2j, 3j, -1, 2], tf.complex64)
    )
    back = [tf.signal.irfft(frames), tf.signal.irfft2d(tf.signal.rfft2d(x[0]))]
    return [tf.abs(frames), tf.math.angle(turned), tf.math.imag(tf.math.conj(turned[1:])), *back]


def tables(x: Any) -> list[Any]:
    entries = tf.lookup.KeyValueTensorInitializer(np.int64([3, -1, 0]), np.float32([0.5, 1.5, 2.5]))
    table = tf.lookup.StaticHashTable(entries, -7.0)
    v1.tables_initializer().run()
    return [table.lookup(tf.cast(x[0, 0] * 4, tf.int64)), table.size()]


def detections(x: Any) -> list[Any]:
    corners = tf.reshape(x, [2, 30, 1, 4])[..., :2] * 0.6
    boxes, scores = tf.concat([corners, corners + 0.7], 3), tf.reshape(x[::-1], [2, 30, 4])
    suppress = tf.image.combined_non_max_suppression
    padded = tf.image.non_max_suppression_padded(boxes[:, :, 0], scores[..., 0], 5, 0.3, pad_to_max_output_size=True)
    return [
        *suppress(boxes, scores, 3, 7, 0.3, 0.1),
        *suppress(boxes, scores, 2, 20, 0.3, 0.9, clip_boxes=False),
        *padded,
    ]


def call(name: str, *inputs: Any, **attributes: Any) -> Any:
    """Exactly this operator, where TensorFlow's functions would choose another. Its inputs go by position."""
    return getattr(raw, name).__wrapped__(*inputs, **attributes)


def flat(*results: Any) -> list[Any]:
    return list(tf.nest.flatten(results))


def functions(x: Any) -> list[Any]:
    row = x[0, 0] * 4
    special = tf.concat([row[0], [np.inf, -np.inf, np.nan, 0.5, 1.5, -2.5]], 0)
    anywhere = "Atan Erf Exp Expm1 Floor Inv L2Loss LogSoftmax Reciprocal Sigmoid Sign Sin Softmax Softplus Softsign"
    same = "DeepCopy GuaranteeConst PreventGradient Snapshot StopGradient"
    return flat(
        [call(name, row) for name in f"{anywhere} {same} Square OnesLike ZerosLike Rank Size".split()],
        [call(name, tf.abs(row)) for name in ("Log", "Log1p", "Rsqrt", "Sqrt")],
        [call(name, special) for name in ("IsFinite", "IsInf", "IsNan", "Rint", "Round")],
        call("CheckNumericsV2", row, "a row"),
        call("EnsureShape", row, [6, None]),
        call("IdentityN", [row, special]),
        call("Bitcast", row, tf.int32),
        call("ClipByValue", row, -1.0, 2.0),
        [call("Elu", row), call("Relu6", row * 3), call("LeakyRelu", row, 0.3), call("BiasAdd", row, random(4))],
    )


def pairs(x: Any) -> list[Any]:
    a, b, holed = x[0, 0], x[1, 0], tf.nn.relu(x[0, 1])
    whole, divisors = tf.cast(a * 20, tf.int32), [3, -3, 5, 1]
    bitwise = ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Mod", "NotEqual", "TruncateDiv", "TruncateMod")
    return flat(
        [call(name, a, b) for name in ("Add", "Div", "Mod", "SquaredDifference")],
        [call(name, whole, divisors) for name in bitwise],
        [call(name, whole, [0, 1, 3, 9]) for name in ("LeftShift", "RightShift")],
        [call("DivNoNan", a, holed), call("MulNoNan", 1 / holed, holed), call("Xdivy", holed, holed * b)],
        [call("Xlog1py", holed, b), call("Pow", holed, b), call("Invert", whole), call("LogicalOr", a > 0, b > 0)],
        [call("AddN", [a, b, holed]), call("AccumulateNV2", [a, b], a.shape), call("ApproximateEqual", a, b, 0.5)],
        [call("Cross", a[:, :3], b[:, :3]), call("BiasAddV1", a, b[0]), call("LinSpace", a[0, 0], b[0, 0], 5)],
    )


def movement(x: Any) -> list[Any]:
    a, b, image = x[0, 0], x[1, 0], x[:1, :4]
    batches = call("SpaceToBatch", image, [[1, 1], [0, 0]], 2)
    return flat(
        [batches, call("BatchToSpace", batches, [[0, 1], [2, 0]], 2), call("SpaceToDepth", image, 2)],
        call("BroadcastTo", a, call("BroadcastArgs", call("ShapeN", [a, x])[0], [2, 1, 1])),
        [call("Concat", 1, [a, b]), call("ParallelConcat", [a[:1], b[:1]], [2, 4]), call("Squeeze", image, [0])],
        [call("SplitV", a, [1, -1, 2], 0, 3), call("Unpack", a, 4, 1), call("Empty", [2, 3], tf.float32, True)],
        [call("MirrorPad", a, [[2, 1], [0, 3]], mode) for mode in ("REFLECT", "SYMMETRIC")],
        [call("PadV2", a, [[1, 0], [0, 2]], 7.0), call("ReverseV2", a, [1])],
        call("ReverseSequence", a, [4, 1, 0, 3, 2, 4], 1),
        call("ExtractImagePatches", image, [1, 2, 3, 1], [1, 2, 2, 1], [1, 1, 1, 1], "SAME"),
        call("ExtractVolumePatches", x[None, ..., :1], [1, 2, 2, 3, 1], [1, 1, 2, 3, 1], "VALID"),
    )


def indexing(x: Any) -> list[Any]:
    a, b, order = x[0, 0], x[1, 0], tf.argsort(x[0, 0, :, 0])
    whole, rows = tf.cast(tf.abs(tf.reshape(a, [-1])) * 5, tf.int32), [[4], [0], [2]]
    updates = ("TensorScatterMax", "TensorScatterMin", "TensorScatterSub", "TensorScatterUpdate")
    return flat(
        [call("Gather", a, order), call("GatherNd", a, [[3, 1], [0, 2]]), call("InvertPermutation", order)],
        [call(name, a, rows, b[:3]) for name in (*updates, "ScatterNdNonAliasingAdd")],
        [call("ScatterNd", [[4], [0], [4]], b[:3], [5, 4]), call("SparseToDense", [1, 4, 5, 8], [9], a[0], -3.0)],
        call("TensorStridedSliceUpdate", a, [1, 3], [6, 0], [2, -1], b[:3, :3]),
        call("DynamicPartition", a, order % 2, 2),
        [call(name, [[4, 0], [1, 3, 2]], [a[:2], b[:3]]) for name in ("DynamicStitch", "ParallelDynamicStitch")],
        call("Bincount", whole, 4, tf.reshape(b, [-1])),
        call("DenseBincount", tf.reshape(whole, [6, 4]), 5, tf.zeros([0]), True),
        [call("Unique", whole), call("ListDiff", whole, [1, 3]), call("UpperBound", tf.sort(a), b)],
        [call("InTopK", a, order % 4, 2), call("InTopKV2", a, order % 4, 2), call("ArgMin", a, 1)],
        [call("Prod", a, 0), call("Cumprod", a, 1, True)],
    )


def more_segments(x: Any) -> list[Any]:
    rows, ids, picks = x[0, 0], [0, 0, 2, 2, 2, 3], [5, 1, 1, 0, 3, 2]
    sparse = [f"SparseSegment{kind}" for kind in ("Mean", "SqrtN", "Sum")]
    return flat(
        [call(f"Segment{kind}", rows, ids) for kind in ("Min", "Prod", "Sum")],
        [call(f"UnsortedSegment{kind}", rows, [1, -1, 0, 1, 3, 0], 4) for kind in ("Max", "Min", "Prod")],
        [call(name, rows, picks, ids) for name in sparse],
        [call(f"{name}WithNumSegments", rows, picks, ids, 5) for name in sparse],
    )


def counted_segments(x: Any) -> list[Any]:
    """TensorFlow has only XLA's kernels for these."""

    def reduce(rows: Any) -> list[Any]:
        return [call(f"Segment{kind}V2", rows, [0, 0, 2, 2, 2, 3], 5) for kind in ("Max", "Min", "Prod", "Sum")]

    return flat(tf.function(reduce, jit_compile=True, autograph=False)(x[0, 0]))


def diagonals(x: Any) -> list[Any]:
    a, b = x[0, :2], x[1, :2]
    return flat(
        [call("MatMul", a[0], b[0], True), call("BatchMatMul", a, b, False, True)],
        [call("BatchMatMulV3", a, b[0], tf.float32, True), call("ConjugateTranspose", a, [2, 0, 1])],
        [call("MatrixDiag", a[0]), call("MatrixDiagV2", a[0], -1, -1, -1, 7.0)],
        [call("MatrixDiagPart", a), call("MatrixDiagPartV2", a, 1, 0.0), call("MatrixSetDiag", a, b[:, 0])],
        [call(name, a, b[:, 0, :3], 1) for name in ("MatrixSetDiagV2", "MatrixSetDiagV3")],
    )


def layers(x: Any) -> list[Any]:
    volume, steps, a = x[None], [1, 1, 2, 2, 1], x[0, 0]
    convolved = call("Conv3D", volume, random(2, 2, 3, 4, 2), steps, "SAME")
    depthwise = [[1, 10, 12, 2], random(3, 3, 2, 2), x[:1], [1, 2, 2, 1], "SAME"]
    norm, state = [random(4), -random(4), random(4) / 2, random(4) + 1.5], [random(6, 3), -random(6, 3)]
    gates = [random(7, 12), random(3), random(3) / 2, -random(3), random(12)]
    return flat(
        [convolved, call("Conv3DBackpropInputV2", [1, 2, 5, 6, 1], random(2, 2, 3, 1, 2), convolved, steps, "SAME")],
        call("Conv", x, random(2, 3, 4, 2), [1, 2, 1, 1], "VALID"),
        call("DepthwiseConv2dNativeBackpropInput", *depthwise),
        [call(name, volume, [1, 2, 3, 2, 1], steps, "SAME") for name in ("AvgPool3D", "MaxPool3D")],
        [call(name, x, [1, 3, 2, 1], [1, 2, 2, 1], "SAME") for name in ("MaxPool", "MaxPoolV2")],
        [call(name, x[:1], *norm, is_training=False)[0] for name in ("FusedBatchNorm", "FusedBatchNormV2")],
        call("SoftmaxCrossEntropyWithLogits", a, tf.nn.softmax(x[1, 0])),
        call("SparseSoftmaxCrossEntropyWithLogits", a, [3, 0, 1, 1, 2, 0]),
        call("LSTMBlockCell", a, *state, *gates, use_peephole=True, cell_clip=0.4),
        call("GRUBlockCell", a, state[0], random(7, 6), random(7, 3), random(6), random(3)),
    )


def more_quantization(x: Any) -> list[Any]:
    a = x[0, 0]
    return [
        call("FakeQuantWithMinMaxVars", a, -0.3, 0.7, 5),
        call("FakeQuantWithMinMaxVarsPerChannel", a, [-0.3, -1.0, 0.1, -0.6], [0.7, 1.0, 0.9, -0.1], 4, True),
        call("QuantizeAndDequantizeV2", a, 0.0, 0.0, num_bits=5),
        call("QuantizeAndDequantizeV3", a, -0.5, 0.8, 4),
    ]


def suppression(x: Any) -> list[Any]:
    found = [tf.reshape(x[0], [30, 4]), tf.reshape(x[1, ..., 0], [30]), 9]
    return flat(
        [call(name, *found, 0.2) for name in ("NonMaxSuppression", "NonMaxSuppressionV2")],
        call("NonMaxSuppressionV4", *found, 0.2, 0.6, True),
        call("NonMaxSuppressionV5", *found, 1.0, 0.1, 0.5),
    )


def more_spectra(x: Any) -> list[Any]:
    z, lengths = tf.complex(x[0, :2, :3], x[1, :2, :3]), [2, 3, 4]
    half = call("RFFT3D", x[0, :2, :3], lengths)
    spectra = [half, *(call(name, z) for name in ("FFT", "FFT3D", "IFFT2D", "IFFT3D"))]
    return flat([(call("Real", y), call("Imag", y)) for y in spectra], call("IRFFT3D", half, lengths))


def lists(x: Any) -> list[Any]:
    rows, kind = x[0, 0], tf.float32
    pushed = call("EmptyTensorList", [4], -1, kind)
    for row in (rows[0], rows[3]):
        pushed = call("TensorListPushBack", pushed, row)
    rest, last = call("TensorListPopBack", pushed, [4], kind)
    scattered = call("TensorListScatter", rows[:3], [2, 0, 1], [4])
    roomy = call("TensorListScatterV2", rows[:2], [3, 1], [4], 5)
    roomy = call("TensorListScatterIntoExistingList", roomy, rows[2:4], [0, 3])
    handle, flow = call("TensorArrayV3", 2, kind, [3, 4])
    for index in range(2):
        flow = call("TensorArrayWriteV3", handle, index, x[1, index, :3], flow)
    joined = call("TensorArrayConcatV3", handle, flow, kind)
    with tf.control_dependencies(joined), tf.control_dependencies([call("TensorArrayCloseV3", handle)]):
        closed = [tf.identity(part) for part in joined]
    return flat(
        [last, call("TensorListLength", rest), call("TensorListElementShape", scattered, tf.int32)],
        [call("TensorListGather", roomy, [3, 0, 1], [4], kind), closed],
        call("TensorListConcatV2", scattered, [4], tf.zeros([0], tf.int64), kind),
    )


def effects(x: Any) -> list[Any]:
    row = x[0, 0]
    steps = [tf.function(step, autograph=False).get_concrete_function(row) for step in (tf.sin, tf.cos, tf.tanh)]
    chosen = call("Case", tf.argmax(row[0], output_type=tf.int32), [row], [tf.float32], steps)
    # The random number makes it a While and not a StatelessWhile.
    looped = tf.while_loop(lambda n: n < 50, lambda n: [n * 2 + tf.floor(tf.random.uniform([]))], [row[0, 0] + 2])
    unused = [call("OptionalNone"), call("OptionalFromValue", [row]), call("ControlTrigger"), call("PrintV2", "")]
    with tf.control_dependencies(unused):
        printed = call("Print", row, [row], first_n=0)
    return flat(chosen, looped, printed, row + call("PlaceholderWithDefault", random(4), [4]))


def random_numbers(x: Any) -> list[Any]:
    """Each runtime has its own generator, so only the rounded mean and mean square of many draws are compared."""
    count, row = 40_000, tf.reshape(x[0], [-1])
    draws = [call(name, [count], tf.float32) for name in ("RandomUniform", "RandomStandardNormal")]
    draws += [call("RandomUniformInt", [count], -1, 2), call("Multinomial", np.log([[1 / 2, 1 / 3, 1 / 6]]), count)]
    moments = [tf.reduce_mean(tf.cast(some, tf.float32) ** power) for some in draws for power in (1, 2)]
    shuffled = call("RandomShuffle", row)
    return [tf.round(tf.stack(moments) * 6), tf.sort(shuffled), tf.reduce_any(tf.not_equal(shuffled, row))]


def old_tables(x: Any) -> list[Any]:
    keys, entries = tf.cast(x[0, 0] * 4, tf.int64), (np.int64([3, -1, 0]), np.float32([0.5, 1.5, 2.5]))
    results = []
    for filler, version in [("InitializeTable", ""), ("LookupTableImport", ""), ("InitializeTable", "V2")]:
        table = call(f"HashTable{version}", tf.int64, tf.float32, shared_name=filler + version)
        call(filler + version, table, *entries).run()
        results += [call(f"LookupTableFind{version}", table, keys, -7.0), call(f"LookupTableSize{version}", table)]
    return results


def fresh_folder(name: str) -> Path:
    folder = CASES / f"tensorflow-{name}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def write_arrays(folder: Path, expected: dict[str, Any]) -> None:
    np.savez_compressed(folder / "inputs.npz", x=random(*SHAPE))
    np.savez_compressed(folder / "expected.npz", **expected)


def write_graph(name: str, case: Case, *, as_text: bool = False) -> None:
    folder = fresh_folder(name)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, SHAPE, "x")
        outputs = {f"y{index}": tf.identity(y, f"y{index}") for index, y in enumerate(case(x))}
        write_arrays(folder, session.run(outputs, {x: random(*SHAPE)}))
    tf.io.write_graph(graph, str(folder), "model.pbtxt" if as_text else "model.pb", as_text=as_text)


def write_saved_model() -> None:
    folder, module = fresh_folder("saved-model"), tf.Module()
    module.weights, module.total = tf.Variable(random(4, 3)), tf.Variable(random(3))

    def serve(x: Any) -> dict[str, Any]:
        module.total.assign_add(tf.reduce_sum(x @ module.weights, [0, 1, 2]))
        return {"total": module.total * 2}

    function = tf.function(serve, input_signature=[tf.TensorSpec(SHAPE, name="x")], autograph=False)
    tf.saved_model.save(module, str(folder / "model"), function)
    write_arrays(folder, function(random(*SHAPE)))


def write_scatters() -> None:
    folder, module = fresh_folder("scatters"), tf.Module()
    module.rows = tf.Variable(random(5, 4))

    def serve(x: Any) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        rows = {"resource": module.rows.handle, "updates": x[0, 0, :3]}
        cells = {"ref": module.rows.handle, "updates": x[1, 0, 0, :2]}
        for name in ("Add", "Max", "Min", "Mul"):
            getattr(tf.raw_ops, f"ResourceScatter{name}")(indices=[len(seen), 4, 4], **rows)
            seen[name] = module.rows.read_value()
        tf.raw_ops.ResourceScatterUpdate(resource=module.rows.handle, indices=[[2], [0]], updates=x[0, 0, 0, 0])
        tf.raw_ops.ResourceScatterNdAdd(indices=[[1, 3], [1, 3]], **cells)
        tf.raw_ops.ResourceScatterNdUpdate(indices=[[3, 0], [4, 2]], **cells)
        return seen | {"last": module.rows.read_value()}

    function = tf.function(serve, input_signature=[tf.TensorSpec(SHAPE, name="x")], autograph=False)
    tf.saved_model.save(module, str(folder / "model"), function)
    write_arrays(folder, function(random(*SHAPE)))


def write_resources() -> None:
    folder, module = fresh_folder("resources"), tf.Module()
    module.rows = tf.Variable(random(6, 4))

    def serve(x: Any) -> dict[str, Any]:
        handle = module.rows.handle
        call("AssignSubVariableOp", handle, x[0, 0])
        return {
            "rows": call("ResourceGather", handle, [4, 0, 4], tf.float32),
            "cells": call("ResourceGatherNd", handle, [[1, 3], [5, 0]], tf.float32),
            "shape": call("VariableShape", handle),
            "ready": call("VarIsInitializedOp", handle),
        }

    function = tf.function(serve, input_signature=[tf.TensorSpec(SHAPE, name="x")], autograph=False)
    tf.saved_model.save(module, str(folder / "model"), function)
    write_arrays(folder, function(random(*SHAPE)))


def write_references() -> None:
    """TensorFlow 1's variables, which operators take by reference."""
    folder = fresh_folder("references")
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, SHAPE, "x")
        a, b, c, d, e = (v1.Variable(random(4) * scale, use_resource=False) for scale in range(1, 6))
        row = x[0, 0, 0]
        switched = call("RefSwitch", d, row[0] < 2)
        entered = call("RefEnter", e, "frame")
        merged = call("RefMerge", [entered, entered])[0]
        count = call("Enter", 0, "frame")
        count = call("Merge", [count, count])[0]
        with tf.control_dependencies([count]):
            limit, one = tf.constant(3), tf.constant(1)
        goes_on = call("LoopCond", count < limit)
        (counted, counting), (done, kept) = call("Switch", count, goes_on), call("RefSwitch", merged, goes_on)
        count.op._update_input(1, call("NextIteration", counting + one))
        merged.op._update_input(1, call("RefNextIteration", kept))
        outputs = {
            "assigned": call("Assign", a, row),
            "added": call("AssignAdd", b, row),
            "taken": call("AssignSub", c, row),
            "ready": call("IsVariableInitialized", a),
            "switched": call("RefMerge", [call("RefIdentity", side) for side in switched])[0],
            "looped": call("RefExit", done) * tf.cast(call("Exit", counted), tf.float32),
        }
        outputs = {name: tf.identity(y) for name, y in outputs.items()}
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder / "model"), {"x": x}, outputs)
        write_arrays(folder, session.run(outputs, {x: random(*SHAPE)}))
    # The first variable gets the older operator, which has the same attributes.
    file = folder / "model/saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    next(node for node in saved.meta_graphs[0].graph_def.node if node.op == "VariableV2").op = "Variable"
    file.write_bytes(saved.SerializeToString())


def write_retired() -> None:
    """Python cannot write these operators, but TensorFlow runs most of them in a graph that says it is old."""
    folder, graph = fresh_folder("retired"), v1.GraphDef()
    with tf.Graph().as_default() as written:
        x = v1.placeholder(tf.float32, SHAPE, "x")
        constants = {"mean": random(4), "variance": random(4) + 1.5, "filters": random(2, 3, 4, 1), "two": 2}
        constants |= {"cube": random(2, 2, 3, 4, 4), "volume": x[None], "row": x[0, 0]}
        named = {name: tf.identity(value, name) for name, value in constants.items()}
        tf.nn.relu(call("DepthwiseConv2dNative", x, named["filters"], [1, 2, 2, 1], "SAME") + named["mean"], "y4")
        tf.nn.relu(call("Conv3D", named["volume"], named["cube"], [1, 1, 2, 2, 1], "SAME") + named["mean"], "y5")
    real = 'attr { key: "T" value { type: DT_FLOAT } }'
    fused = """attr { key: "num_args" value { i: 1 } } attr { key: "padding" value { s: "SAME" } }
        attr { key: "fused_ops" value { list { s: ["BiasAdd", "Relu"] } } }"""
    nodes = f"""
        node {{ name: "y0" op: "TopKV2" input: ["row", "two"] {real} }}
        node {{ name: "y1" op: "QuantizeAndDequantize" input: "row" {real} }}
        node {{ name: "y2" op: "BatchNormWithGlobalNormalization" input: ["x", "mean", "variance", "variance", "mean"]
            {real} attr {{ key: "variance_epsilon" value {{ f: 0.1 }} }}
            attr {{ key: "scale_after_normalization" value {{ b: true }} }} }}
        node {{ name: "y3" op: "HostConst" attr {{ key: "dtype" value {{ type: DT_INT32 }} }}
            attr {{ key: "value" value {{ tensor {{ dtype: DT_INT32 int_val: 7 }} }} }} }}"""
    without_kernels = f"""
        node {{ name: "y0" op: "TopK" input: "row" {real} attr {{ key: "k" value {{ i: 2 }} }} }}
        node {{ name: "y4" op: "_FusedDepthwiseConv2dNative" input: ["x", "filters", "mean"] {real} {fused}
            attr {{ key: "strides" value {{ list {{ i: [1, 2, 2, 1] }} }} }} }}
        node {{ name: "y5" op: "_FusedConv3D" input: ["volume", "cube", "mean"] {real} {fused}
            attr {{ key: "strides" value {{ list {{ i: [1, 1, 2, 2, 1] }} }} }} }}"""
    graph.node.extend(written.as_graph_def().node)
    graph.node[0].op = "PlaceholderV2"
    text_format.Merge(nodes, graph)
    graph.versions.producer = 6
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph, name="")
        write_arrays(folder, session.run({f"y{i}": f"y{i}:0" for i in range(6)}, {"x:0": random(*SHAPE)}))
    # These take the place of the equivalent nodes that gave the answers.
    for node in text_format.Parse(without_kernels, v1.GraphDef()).node:
        next(old for old in graph.node if old.name == node.name).CopyFrom(node)
    tf.io.write_graph(graph, str(folder), "model.pb", as_text=False)


def write_with_switches(name: str, case: Case) -> None:
    v1.disable_control_flow_v2()
    write_graph(name, case)
    v1.enable_control_flow_v2()


def write_tensors_as_keys() -> None:
    """TensorFlow 1's exporters often key a signature by its tensors' whole names."""
    folder = fresh_folder("tensors-as-keys")
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, SHAPE, "x")
        y = tf.reduce_sum(x, [1, 2], name="y")
        v1.saved_model.simple_save(session, str(folder / "model"), {x.name: x}, {y.name: y})
        np.savez_compressed(folder / "inputs.npz", **{x.name: random(*SHAPE)})
        np.savez_compressed(folder / "expected.npz", **session.run({y.name: y}, {x: random(*SHAPE)}))


def main() -> None:
    cases = [unary, binary, reductions, segments, slices, gathers, blocks, convolutions, pools, norms, images]
    cases += [spectra, tables, detections, searches, matrices, conditionals, loops, growing, checks, narrow_types]
    cases += [block_lstm, fused, functions, pairs, movement, indexing, more_segments, counted_segments, diagonals]
    cases += [layers, more_quantization, suppression, more_spectra, lists, effects, random_numbers, old_tables]
    writers: dict[str, Callable[[], None]] = {}
    for case in cases:
        name = case.__name__.replace("_", "-")
        writers[name] = partial(write_graph, name, case)
    for case in (conditionals, loops, growing):
        name = f"switch-{case.__name__}"
        writers[name] = partial(write_with_switches, name, case)
    writers["quantization"] = partial(write_graph, "quantization", quantization, as_text=True)
    for write in (write_saved_model, write_scatters, write_resources, write_references, write_retired):
        writers[write.__name__.removeprefix("write_").replace("_", "-")] = write
    writers["tensors-as-keys"] = write_tensors_as_keys
    for name in sys.argv[1:] or writers:
        writers[name]()


if __name__ == "__main__":
    main()
