"""Write the TFLite cases, with LiteRT's answers.

pip install ai-edge-litert tensorflow-cpu
python make_tflite.py
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers
from numpy.typing import NDArray

Array = NDArray[Any]

CASES = Path(__file__).parent / "cases"
random = np.random.default_rng(0)


def values(*shape: int) -> Array:
    return random.uniform(-1, 1, shape).astype(np.float32)


def save(name: str, model: bytes, kernels: Any = OpResolverType.BUILTIN_REF) -> None:
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    inputs = {}
    for port in interpreter.get_input_details():
        scale, zero_point = port["quantization"]
        real = values(*port["shape"])
        inputs[port["name"]] = (real * 0.9 / scale + zero_point if scale else real).astype(port["dtype"])
        interpreter.set_tensor(port["index"], inputs[port["name"]])
    interpreter.invoke()
    folder = CASES / f"tflite-{name}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.tflite").write_bytes(model)
    np.savez_compressed(folder / "inputs.npz", **inputs)
    outputs = {port["name"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()}
    np.savez_compressed(folder / "expected.npz", **outputs)


def convert(function: Callable[[Any], Any], shape: list[int], owner: Any = None, **settings: Any) -> bytes:
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape, name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], owner)
    converter.target_spec.supported_ops = settings.pop("ops", [tf.lite.OpsSet.TFLITE_BUILTINS])
    converter.target_spec.supported_types = settings.pop("types", [])
    for key, value in settings.items():
        setattr(converter, key, value)
    return bytes(converter.convert())


def assemble(code: int, custom: str, options: Any, inputs: list[Any], outputs: list[list[int]]) -> bytes:
    """A model of one float operator. Each input is a constant, a shape, a tuple for a variable's shape, or None."""
    model, graph = schema.ModelT(), schema.SubGraphT()
    operator, kind = schema.OperatorT(), schema.OperatorCodeT()
    model.version, model.subgraphs, model.operatorCodes, model.buffers = 3, [graph], [kind], [schema.BufferT()]
    kind.builtinCode, kind.deprecatedBuiltinCode, kind.customCode = code, code, custom
    graph.tensors, graph.operators = [], [operator]
    for number, given in enumerate([*inputs, *outputs]):
        tensor = schema.TensorT()
        tensor.name, tensor.isVariable = f"t{number}", isinstance(given, tuple)
        tensor.shape = list(given.shape if isinstance(given, np.ndarray) else given or [])
        if isinstance(given, np.ndarray):
            model.buffers.append(schema.BufferT())
            tensor.buffer, model.buffers[-1].data = len(model.buffers) - 1, given.view(np.uint8).ravel()
        graph.tensors.append(tensor)
    operator.inputs = [-1 if given is None else number for number, given in enumerate(inputs)]
    graph.inputs = [number for number, given in enumerate(inputs) if isinstance(given, list)]
    graph.outputs = operator.outputs = list(range(len(inputs), len(graph.tensors)))
    if custom:
        operator.customOptions = list(options)
    else:
        operator.builtinOptions = options
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
    return packed(model)


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def networks() -> None:
    first, depthwise, mix, dense = values(3, 3, 3, 8) / 3, values(3, 3, 8, 1) / 2, values(1, 1, 8, 8), values(16, 70)
    bias, up = values(8), values(2, 2, 4, 8)

    def network(x: Any) -> Any:
        y = tf.nn.relu6(tf.nn.conv2d(x, first, 2, "SAME") + bias)
        z = tf.nn.conv2d(tf.nn.relu(tf.nn.depthwise_conv2d(y, depthwise, [1] * 4, "SAME")), mix / 3, 1, "SAME") + y
        joined = tf.concat([tf.nn.max_pool2d(z, 2, 2, "SAME"), tf.nn.avg_pool2d(y, 3, 2, "SAME")], 3)
        return tf.matmul(tf.reduce_mean(joined, [1, 2]), dense), tf.nn.conv2d_transpose(y, up, [1, 10, 12, 4], 2)

    shape, small = [1, 9, 11, 3], [tf.lite.Optimize.DEFAULT]
    calibrated = {"optimizations": small, "representative_dataset": lambda: ([values(*shape)] for _ in range(20))}
    save("network", convert(network, shape))
    save("network-half", convert(network, shape, optimizations=small, types=[tf.float16]))
    for dtype in (tf.int8, tf.uint8):
        ends = {"inference_input_type": dtype, "inference_output_type": dtype}
        save(f"{dtype.name}-quantized", convert(network, shape, **calibrated, **ends))
    wide = [tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8]
    ends = {"inference_input_type": tf.int16, "inference_output_type": tf.int16}
    save("int16-quantized", convert(lambda x: tf.nn.conv2d(x, first, 2, "SAME"), shape, ops=wide, **calibrated, **ends))
    holes = values(16, 32) * np.repeat(random.random((4, 32)) < 0.15, 4, 0)
    save("sparse", convert(lambda x: x @ holes, [2, 16], optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY]))


def structure() -> None:
    def operators(x: Any) -> Any:
        image, order = tf.reshape(x, [1, 4, 6, 2]), tf.argsort(x[0])
        return [
            tf.image.resize(image, [7, 5]),
            tf.compat.v1.image.resize_nearest_neighbor(image, [7, 9], align_corners=True),
            tf.nn.local_response_normalization(image, 1, 1.5, 0.3, 0.75),
            tf.nn.space_to_depth(tf.pad(image, [[0, 0], [1, 1], [2, 0], [0, 0]], "REFLECT"), 2),
            tf.math.l2_normalize(x, 1) + tf.nn.gelu(x) + tf.nn.log_softmax(x) + tf.cumsum(x, 1, True, True),
            tf.gather(x, tf.stack([order[:3]] * 4), batch_dims=1),
            tf.one_hot(tf.argmax(x, 1), 12) * x[::-1, None, 1],
            tf.matmul(x, x, transpose_b=True),
        ]

    def flow(x: Any) -> Any:
        def step(turn: Any, y: Any) -> Any:
            return turn + 1, tf.cond(tf.reduce_sum(y) > 0, lambda: y - 0.4, lambda: tf.tanh(y) + 0.5)

        return tf.while_loop(lambda turn, _: turn < 5, step, [0, x])[1]

    owner = tf.Module()
    owner.total = tf.Variable(values(3))

    def remember(x: Any) -> Any:
        owner.total.assign_add(x)
        return owner.total * 2

    # The reference kernel of the local response norm leaves out the last channel of each window.
    save("operators", convert(operators, [4, 12]), OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    save("flow", convert(flow, [5]))
    save("variable", convert(remember, [3], owner))


def recurrent() -> None:
    codes, tanh = schema.BuiltinOperator, schema.ActivationFunctionType.TANH

    def gates(outputs: int) -> list[Any]:
        return [*values(4, 5, 3), *values(4, 5, outputs), *values(3, 5), *values(4, 5)]

    lstm = schema.UnidirectionalSequenceLSTMOptionsT(fusedActivationFunction=tanh, cellClip=0.7)
    inputs = [[2, 6, 3], *gates(4), values(4, 5), values(4), (2, 4), (2, 5)]
    save("lstm", assemble(codes.UNIDIRECTIONAL_SEQUENCE_LSTM, "", lstm, inputs, [[2, 6, 4]]))
    normed = [*inputs, *values(4, 5)]
    normed[1] = normed[5] = normed[9] = normed[12] = normed[20] = None
    save("lstm-normed", assemble(codes.UNIDIRECTIONAL_SEQUENCE_LSTM, "", lstm, normed, [[2, 6, 4]]))
    both = schema.BidirectionalSequenceLSTMOptionsT(fusedActivationFunction=tanh, mergeOutputs=True)
    inputs = [[6, 2, 3], *gates(5), None, None, *gates(5), None, None, *[(2, 5)] * 4, *[None] * 9]
    save("lstm-both-ways", assemble(codes.BIDIRECTIONAL_SEQUENCE_LSTM, "", both, inputs, [[6, 2, 10]]))
    rnn = schema.SequenceRNNOptionsT(fusedActivationFunction=tanh)
    inputs = [[2, 6, 3], values(5, 3), values(5, 5), values(5), (2, 5)]
    save("rnn", assemble(codes.UNIDIRECTIONAL_SEQUENCE_RNN, "", rnn, inputs, [[2, 6, 5]]))
    inputs = [[2, 3], values(8, 3), values(8, 5), values(4), (2, 40)]
    save("svdf", assemble(codes.SVDF, "", schema.SVDFOptionsT(rank=2), inputs, [[2, 4]]))


def custom() -> None:
    code = schema.BuiltinOperator.CUSTOM
    inputs = [[1, 3, 4, 2], values(5, 2, 2, 2), values(5)]
    model = assemble(code, "Convolution2DTransposeBias", np.int32([1, 2, 2]).tobytes(), inputs, [[1, 6, 8, 5]])
    save("transpose-bias", model, OpResolverType.AUTO)
    scales = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    limits = {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4, "max_detections": 6, "num_classes": 3}
    inputs = [[1, 40, 4], [1, 40, 4], values(40, 4) * np.float32(0.2) + np.float32(0.5)]
    for name, regular in (("detection", False), ("detection-by-class", True)):
        options = flexbuffers.Dumps(scales | limits | {"max_classes_per_detection": 1, "use_regular_nms": regular})
        outputs = [[1, 6, 4], [1, 6], [1, 6], [1]]
        save(name, assemble(code, "TFLite_Detection_PostProcess", options, inputs, outputs), OpResolverType.AUTO)


def searches() -> None:
    def find(x: Any) -> Any:
        boxes, scores = tf.concat([x[:, :2], x[:, :2] + 1.5], 1), x[:, 2]
        soft = tf.image.non_max_suppression_with_scores(boxes, scores, 12, 0.4, -0.5, soft_nms_sigma=0.5)
        return [*tf.unique(tf.cast(scores * 4, tf.int32)), *soft]

    save("searches", convert(find, [30, 3]))


def rounding() -> None:
    def nearest(x: Any) -> Any:
        """Some positions are whole numbers, which one order of the arithmetic misses and another does not."""
        resize = tf.compat.v1.image.resize_nearest_neighbor
        rules = [{}, {"half_pixel_centers": True}, {"align_corners": True}]
        return [resize(x, [rows, rows + 12], **rule) for rule in rules for rows in (18, 22, 23, 46)]

    save("nearest", convert(nearest, [1, 14, 26, 1]))
    weights, bias = values(1, 1, 3, 4) / 100, values(4) * 30
    model = convert(
        lambda x: tf.nn.conv2d(x, weights, 1, "SAME") + bias,
        [1, 2, 2, 3],
        ops=[tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8],
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: ([values(1, 2, 2, 3)] for _ in range(20)),
        inference_input_type=tf.int16,
        inference_output_type=tf.int16,
    )
    # The converter keeps a bias within 32 bits, though the format does not.
    edited = schema.ModelT.InitFromPackedBuf(model)
    filters, offsets = (edited.subgraphs[0].tensors[index] for index in edited.subgraphs[0].operators[0].inputs[1:])
    for tensor in (filters, offsets):
        tensor.quantization.scale = tensor.quantization.scale / 8
    stored = edited.buffers[offsets.buffer]
    stored.data = (stored.data.view(np.int64) * 8).view(np.uint8)
    save("long-bias-quantized", packed(edited))


def unpooling() -> None:
    """Runtimes number the positions each in their own way, so those are only passed from one operator to the other."""
    no_padding, width, height = 2, 2, 3
    options = np.array([no_padding, width, height, width, height, 0, 0, 0, 0, 0], np.int32).tobytes()
    whole, pooled = [1, 6, 8, 3], [1, 2, 4, 3]
    pool = assemble(schema.BuiltinOperator.CUSTOM, "MaxPoolingWithArgmax2D", options, [whole], [pooled, pooled, whole])
    model = schema.ModelT.InitFromPackedBuf(pool)
    graph, code = model.subgraphs[0], schema.BuiltinOperator.CUSTOM
    graph.operators[0].outputs, graph.outputs = [1, 2], [1, 3]
    model.operatorCodes.append(schema.OperatorCodeT(code, "MaxUnpooling2D", builtinCode=code))
    graph.operators.append(schema.OperatorT(1, [1, 2], [3], customOptions=list(options)))
    save("unpooling", packed(model), OpResolverType.AUTO)


def composite() -> None:
    adding = schema.AddOptionsT(fusedActivationFunction=schema.ActivationFunctionType.RELU)
    inner = assemble(schema.BuiltinOperator.ADD, "", adding, [[2, 3], values(3)], [[2, 3]])
    model = schema.ModelT.InitFromPackedBuf(inner)
    model.operatorCodes.append(schema.OperatorCodeT(127, builtinCode=schema.BuiltinOperator.STABLEHLO_COMPOSITE))
    call = schema.OperatorT(1, [0], [1], builtinOptions2Type=schema.BuiltinOptions2.StableHLOCompositeOptions)
    call.builtinOptions2 = schema.StableHLOCompositeOptionsT("example.shift", 1, compositeAttributes=[0])
    tensors = [schema.TensorT([2, 3], name=name) for name in ("x", "y")]
    model.subgraphs.insert(0, schema.SubGraphT(tensors, [0], [1], [call]))
    save("composite", packed(model), OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def transposed() -> None:
    options = schema.TransposeConvOptionsT(schema.Padding.SAME, 2, 2)
    inputs = [np.array([1, 5, 6, 4], np.int32), values(4, 3, 3, 2), [1, 3, 3, 2]]
    model = assemble(schema.BuiltinOperator.TRANSPOSE_CONV, "", options, inputs, [[1, 5, 6, 4]])
    edited = schema.ModelT.InitFromPackedBuf(model)
    edited.subgraphs[0].tensors[0].type = schema.TensorType.INT32
    save("transpose-conv", packed(edited))


def spectrogram() -> None:
    def spectra(x: Any) -> Any:
        frames, plane = tf.signal.stft(x, 12, 5, 16), tf.signal.rfft2d(x, [4, 32])
        return tf.abs(frames), tf.math.real(plane), tf.math.imag(plane)

    save("spectrogram", convert(spectra, [3, 40]))


class Assembly:
    """A model of operators that LiteRT has few kernels for, so each comes with NumPy's answer."""

    def __init__(self, x: Array) -> None:
        self.graph = schema.SubGraphT([], [0], [], [])
        self.model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()])
        self.x, self.expected = x, dict[str, Array]()
        self.tensor(x)

    def tensor(self, value: Array, data: Array | None = None) -> int:
        kind = getattr(schema.TensorType, value.dtype.name.upper())
        self.graph.tensors.append(schema.TensorT(list(value.shape), kind, name=f"t{len(self.graph.tensors)}"))
        if data is not None:
            self.model.buffers.append(schema.BufferT(np.frombuffer(data.tobytes(), np.uint8)))
            self.graph.tensors[-1].buffer = len(self.model.buffers) - 1
        return len(self.graph.tensors) - 1

    def constant(self, value: Any) -> int:
        return self.tensor(np.asarray(value), np.asarray(value))

    def operator(self, name: str, inputs: list[int], output: int) -> Any:
        code = getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        return schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, [output])

    def add(self, name: str, inputs: list[int], expected: Array, options: Any = None) -> None:
        operator = self.operator(name, inputs, output := self.tensor(expected))
        if options:
            operator.builtinOptions2 = options
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, type(options).__name__[:-1])
        self.graph.operators.append(operator)
        self.graph.outputs.append(output)
        self.expected[f"t{output}"] = expected

    def body(self, name: str) -> int:
        tensors = [schema.TensorT([], name=name) for name in "abc"]
        self.model.subgraphs.append(schema.SubGraphT(tensors, [0, 1], [2], [self.operator(name, [0, 1], 2)]))
        return len(self.model.subgraphs) - 1

    def save(self, name: str) -> None:
        (folder := CASES / f"tflite-{name}").mkdir(exist_ok=True)
        (folder / "model.tflite").write_bytes(packed(self.model))
        np.savez_compressed(folder / "inputs.npz", t0=self.x)
        np.savez_compressed(folder / "expected.npz", allow_pickle=False, **self.expected)


def blockwise() -> None:
    a = Assembly(x := values(2, 64))
    codes, scales = random.integers(-8, 8, (3, 64), np.int8), np.abs(values(3, 2)).astype(np.float16)
    weights = a.graph.tensors[number := a.tensor(codes, codes[:, ::2] & 15 | codes[:, 1::2] << 4)]
    weights.type, weights.quantization = schema.TensorType.INT4, schema.QuantizationParametersT()
    weights.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    weights.quantization.details = schema.BlockwiseQuantizationT(a.constant(scales), -1, 32)
    a.add("FULLY_CONNECTED", [0, number, -1], x @ (codes * np.repeat(scales.astype(np.float32), 32, 1)).T)
    a.save("blockwise")


def stablehlo() -> None:
    a = Assembly(x := values(4, 6))
    zero, other, starts = a.constant(np.float32(0)), values(4, 6), a.constant(np.int32([[2, 1], [0, 3]]))
    second, summing = a.constant(other), a.body("STABLEHLO_ADD")

    def add(name: str, inputs: list[int], expected: Array, *options: Any) -> None:
        kind = getattr(schema, f"Stablehlo{name.title().replace('_', '')}OptionsT")(*options) if options else None
        a.add(f"STABLEHLO_{name}", inputs, expected, kind)

    add("SUBTRACT", [0, second], x - other)
    add("COMPARE", [0, second], x > other, schema.StablehloComparisonDirection.STABLEHLO_COMPARISON_DIRECTION_GT)
    add("BROADCAST_IN_DIM", [0], np.stack([x.T] * 2, 1), [2, 0])
    add("CONCATENATE", [0, second], np.hstack([x, other]), 1)
    add("SLICE", [0], x[1:, :5:2], [1, 0], [4, 5], [1, 2])
    add("IOTA", [], np.int32([[0, 1, 2]] * 2), 1)
    add("DOT_GENERAL", [0, second], x.T @ other, [], [], [0], [0])
    add("REDUCE", [0, zero], x.sum(0), [0], summing)
    add("REDUCE_WINDOW", [0, zero], x.reshape(2, 2, 2, 3).sum((1, 3)), [2, 3], [2, 3], [1, 1], [1, 1], [0] * 4, summing)
    add("PAD", [0, zero], np.pad(np.insert(x, [1, 2, 3], 0, 0), [(0, 0), (1, 0)])[:-1], [0, 1], [-1, 0], [1, 0])
    add("GATHER", [0, starts], np.stack([x[2, 1:5], x[0, 2:6]]), [1], [0], [0, 1], 1, [1, 4])
    scattered = x.copy()
    scattered[2, 1:4] += other[0, :3]
    scattered[0, 3:6] += other[1, :3]
    add("SCATTER", [0, starts, a.constant(other[:2, :3])], scattered, False, [1], [0], [0, 1], 1, False, summing)
    a.save("stablehlo")


if __name__ == "__main__":
    networks()
    structure()
    recurrent()
    custom()
    searches()
    rounding()
    unpooling()
    composite()
    transposed()
    spectrogram()
    blockwise()
    stablehlo()
