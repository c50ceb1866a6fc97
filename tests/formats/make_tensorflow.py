"""Writes the TensorFlow cases under cases/, with TensorFlow's own answers. Run it with TensorFlow installed."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf  # type: ignore[import-untyped, import-not-found, unused-ignore]

CASES = Path(__file__).parent / "cases"
SHAPE = (2, 5, 6, 4)
v1 = tf.compat.v1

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
    cases += [spectra, tables, detections]
    for case in [*cases, searches, matrices, conditionals, loops, growing, checks, narrow_types, block_lstm, fused]:
        write_graph(case.__name__.replace("_", "-"), case)
    write_graph("quantization", quantization, as_text=True)
    write_saved_model()
    write_scatters()
    write_tensors_as_keys()
    v1.disable_control_flow_v2()
    write_graph("switch-conditionals", conditionals)
    write_graph("switch-loops", loops)
    write_graph("switch-growing", growing)


if __name__ == "__main__":
    main()
