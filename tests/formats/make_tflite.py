"""Write the TFLite cases, with LiteRT's answers.

pip install ai-edge-litert tensorflow-cpu
python make_tflite.py [FUNCTION...]
"""

import json
import sys
from collections.abc import Callable
from functools import partial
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


def stablehlo_elementwise() -> None:
    a = Assembly(x := values(4, 6))
    other, bits = np.abs(values(4, 6)) + np.float32(0.2), random.integers(0, 9, (4, 6), np.int32)
    second, shifts = a.constant(other), a.constant(bits)

    def add(name: str, inputs: list[int], expected: Array, options: Any = None) -> int:
        a.add(f"STABLEHLO_{name}", inputs, expected, options)
        return int(a.graph.outputs[-1])

    for name, function in {"COSINE": np.cos, "FLOOR": np.floor, "NEGATE": np.negative, "TANH": np.tanh}.items():
        add(name, [0], function(x))
    binary = {"DIVIDE": np.divide, "MAXIMUM": np.maximum, "MINIMUM": np.minimum, "REMAINDER": np.fmod}
    for name, pairwise in binary.items():
        add(name, [0, second], pairwise(x, other))
    size = add("ABS", [0], np.abs(x))
    add("EXPONENTIAL", [0], np.exp(x))
    add("LOGISTIC", [0], 1 / (1 + np.exp(-x)))
    add("LOG", [size], np.log(np.abs(x)))
    add("RSQRT", [size], 1 / np.sqrt(np.abs(x)))
    add("POWER", [size, second], np.abs(x) ** other)
    add("CLAMP", [a.constant(np.float32(-0.3)), 0, second], np.clip(x, -0.3, other))
    add("SELECT", [a.constant(bits > 4), 0, second], np.where(bits > 4, x, other))
    add("RESHAPE", [0], x.reshape(3, 8))
    add("TRANSPOSE", [0], x.T.copy(), schema.StablehloTransposeOptionsT([1, 0]))
    whole = (x * 50).astype(np.int32)
    converted = add("CONVERT", [add("MULTIPLY", [0, a.constant(np.full_like(x, 50))], x * 50)], whole)
    for name, pairwise in {"AND": np.bitwise_and, "OR": np.bitwise_or, "SHIFT_LEFT": np.left_shift}.items():
        add(name, [converted, shifts], pairwise(whole, bits))
    a.save("stablehlo-elementwise")


def stablehlo_windows() -> None:
    a = Assembly(x := values(4, 2, 5, 6))

    def convolution(kernel: Array, strides: Any, pads: Any, spread: Any, dilations: Any, groups: Any) -> None:
        """The image is NCHW, the kernel OHWI and reversed along its width, and the result is CHWN."""
        layout = [0, 1, [2, 3], 3, 0, [1, 2], 3, 0, [1, 2]]
        options = schema.StablehloConvolutionOptionsT(strides, pads, spread, dilations, [False, True], *layout, *groups)
        image = np.zeros((4, 2, 4 * spread[0] + 1, 5 * spread[1] + 1), np.float32)
        image[:, :, :: spread[0], :: spread[1]] = x
        image = np.pad(image, [(0, 0), (0, 0), (pads[0], pads[1]), (0, pads[3])])[..., -pads[2] :]
        spans = [(taps - 1) * step + 1 for taps, step in zip(kernel.shape[1:3], dilations, strict=True)]
        windows = np.lib.stride_tricks.sliding_window_view(image, spans, (2, 3))
        windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
        parts = np.split(windows, max(groups), 0 if groups[1] > 1 else 1)
        pairs = zip(parts, np.split(kernel[:, :, ::-1], max(groups)), strict=True)
        expected = np.concatenate([np.einsum("nchwyx,oyxc->ohwn", *pair) for pair in pairs])
        a.add("STABLEHLO_CONVOLUTION", [0, a.constant(kernel)], np.ascontiguousarray(expected), options)

    convolution(values(3, 2, 3, 2), [2, 1], [1, 0, -1, 2], [1, 2], [2, 1], [1, 1])
    convolution(values(4, 2, 2, 1), [1, 1], [0, 0, 0, 0], [1, 1], [1, 1], [2, 1])
    convolution(values(4, 2, 2, 2), [1, 2], [0, 1, 0, 0], [1, 1], [1, 1], [1, 2])
    one, ones = a.constant(np.float32(1)), [1] * 4
    spaced = np.insert(x, [1, 2, 3, 4, 5], 1, 3)
    a.add("DILATE", [0, a.constant(np.int32([1, 1, 1, 2])), one], spaced)
    options = schema.StablehloReduceWindowOptionsT([1, 2, 1, 3], ones, [1, 1, 1, 2], ones, [0] * 8)
    options.bodySubgraphIndex = a.body("STABLEHLO_MINIMUM")
    least = np.lib.stride_tricks.sliding_window_view(spaced, [2, 3], (1, 3)).min((4, 5))
    a.add("STABLEHLO_REDUCE_WINDOW", [0, one], least, options)
    sizes = [a.constant(np.int64(it)) for it in ([1, 1, 2, 2], [1, 1, 1, 3], [1, 1, 4, 1])]
    product = (x[:, :, :1] * x[:, :, 4:]).reshape(4, 2, 1, 2, 3)[..., :2].prod(4)
    a.add("REDUCE_WINDOW", [0, one, *sizes], product, schema.ReduceWindowOptionsT(schema.ReduceWindowFunction.MUL))
    a.save("stablehlo-windows")


def stablehlo_control() -> None:
    x = np.round(values(3, 11) * 4)
    x[0, :4] = [np.inf, -0.0, 0, -1e30]
    a = Assembly(x)
    real, whole, truth = np.float32(0), np.int32(0), np.bool_(False)
    less, greater = (
        getattr(schema.StablehloComparisonDirection, f"STABLEHLO_COMPARISON_DIRECTION_{it}") for it in ("LT", "GT")
    )

    def add(name: str, inputs: list[int], *expected: Any, options: Any = None) -> int:
        """It gives the first output's number."""
        a.add(f"STABLEHLO_{name}", inputs, np.asarray(expected[0]), options)
        for further in expected[1:]:
            a.graph.operators[-1].outputs.append(number := a.tensor(further))
            a.graph.outputs.append(number)
            a.expected[f"t{number}"] = further
        return int(a.graph.operators[-1].outputs[0])

    def body(inputs: list[Any], build: Callable[[], list[int]]) -> int:
        """A subgraph whose first tensors are its inputs."""
        main, answers = a.graph, dict(a.expected)
        a.graph = schema.SubGraphT([], list(range(len(inputs))), [], [])
        for like in inputs:
            a.tensor(np.asarray(like))
        a.graph.outputs = build()
        a.model.subgraphs.append(a.graph)
        a.graph, a.expected = main, answers
        return len(a.model.subgraphs) - 1

    def compare(left: int, right: int, direction: int, kind: int = 0) -> int:
        return add("COMPARE", [left, right], truth, options=schema.StablehloCompareOptionsT(direction, kind))

    add("CBRT", [0], np.cbrt(x))
    starts = [a.constant(np.int32(at)) for at in (1, 9)]
    add("DYNAMIC_SLICE", [0, *starts], x[1:, 7:], options=schema.StablehloDynamicSliceOptionsT([2, 4]))
    updated, patch = x.copy(), values(1, 3)
    updated[1, 8:] = patch
    add("DYNAMIC_UPDATE_SLICE", [0, a.constant(patch), *starts], updated)
    columns = np.tile(np.arange(11, dtype=np.int32), (3, 1))
    places = add("IOTA", [], columns, options=schema.StablehloIotaOptionsT(1))
    total = schema.StablehloComparisonType.STABLEHLO_COMPARISON_TYPE_FLOAT_TOTAL_ORDER
    for direction, kind, keys in [(greater, 0, -x), (less, total, np.where(np.signbit(x), x - 0.1, x))]:
        comparator = body([real, real, whole, whole], partial(lambda *how: [compare(0, 1, *how)], direction, kind))
        order = np.argsort(keys, 1, stable=True).astype(np.int32)
        options = schema.StablehloSortOptionsT(1, True, comparator)
        add("SORT", [0, places], np.take_along_axis(x, order, 1), order, options=options)

    def keep_greater() -> list[int]:
        wins = compare(2, 0, greater)
        return [add("SELECT", [wins, 2, 0], real), add("SELECT", [wins, 3, 1], whole)]

    firsts = [a.constant(np.float32(-np.inf)), a.constant(whole)]
    options = schema.StablehloReduceOptionsT([1], body([real, whole, real, whole], keep_greater))
    add("REDUCE", [0, places, *firsts], x.max(1), x.argmax(1).astype(np.int32), options=options)
    goes_on = body([whole, x], lambda: [compare(0, a.constant(np.int32(3)), less)])
    turn = body([whole, x], lambda: [add("ADD", [0, a.constant(np.int32(1))], whole), add("ADD", [1, 1], x)])
    loop = schema.StablehloWhileOptionsT(goes_on, turn)
    add("WHILE", [a.constant(whole), 0], np.int32(3), x * 8, options=loop)
    functions = {"NEGATE": np.negative, "ABS": np.abs, "TANH": np.tanh}
    branches = [body([x], partial(lambda name: [add(name, [0], x)], name)) for name in functions]
    nothing = add("SLICE", [0], x[:1, 2:3], options=schema.StablehloSliceOptionsT([0, 2], [1, 3], [1, 1]))
    zero = add("RESHAPE", [add("CONVERT", [nothing], np.int32([[0]]))], whole)
    for index, chosen in [(0, "NEGATE"), (1, "ABS"), (-1, "TANH"), (7, "TANH")]:
        computed = add("ADD", [zero, a.constant(np.int32(index))], np.int32(index))
        add("CASE", [computed, 0], functions[chosen](x), options=schema.StablehloCaseOptionsT(branches))
    a.save("stablehlo-control")


def random_bits() -> None:
    """LiteRT gives the answers."""
    a = Assembly(np.uint64([0x1234_5678_9ABC_DEF1, 2**32 - 2]))
    longer = a.constant(np.uint64([7, 2**64 - 1, 99]))
    for algorithm, state in [("THREEFRY", 0), ("PHILOX", 0), ("DEFAULT", longer)]:
        for bits in [np.zeros((3, 3), np.uint32), np.zeros(5, np.int64)]:
            options = schema.StablehloRngBitGeneratorOptionsT(getattr(schema.RngAlgorithm, algorithm))
            a.add("STABLEHLO_RNG_BIT_GENERATOR", [state], np.zeros(3 if state else 2, np.uint64), options)
            a.graph.operators[-1].outputs.append(number := a.tensor(bits))
            a.graph.outputs.append(number)
    interpreter = Interpreter(model_content=packed(a.model))
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, a.x)
    interpreter.invoke()
    a.expected = {port["name"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()}
    a.save("random-bits")


class Builtins(Assembly):
    """A model of operators that the converter would rewrite. LiteRT gives their shapes and answers."""

    def __init__(self, *shape: int) -> None:
        super().__init__(values(*shape))

    def op(self, name: str, *inputs: Any, options: Any = None, gives: str = "float32", hidden: bool = False) -> int:
        """An input is a tensor's number or a constant. `gives` has each output's type. It returns the first output."""
        numbers = [given if isinstance(given, int) else self.constant(given) for given in inputs]
        operator = self.operator(name, numbers, 0)
        operator.outputs = list(range(len(self.graph.tensors), len(self.graph.tensors) + len(gives.split())))
        for number, kind in zip(operator.outputs, gives.split(), strict=True):
            self.graph.tensors.append(schema.TensorT([1], getattr(schema.TensorType, kind.upper()), name=f"t{number}"))
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.graph.operators.append(operator)
        self.graph.outputs += [] if hidden else operator.outputs
        return int(operator.outputs[0])

    def set_version(self, version: int) -> None:
        """Of the last operator, where LiteRT has no kernel for version 1."""
        self.model.operatorCodes[-1].version = version

    def state(self, *shape: int) -> int:
        number = self.tensor(np.zeros(shape, np.float32))
        self.graph.tensors[number].isVariable = True
        return number

    def reshaped(self, *shape: int) -> int:
        return self.op("RESHAPE", 0, np.int32(shape), hidden=True)

    def whole(self, scale: float) -> int:
        return self.op("CAST", self.op("MUL", 0, np.float32(scale), hidden=True), gives="int32")

    def save(self, name: str) -> None:
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=packed(self.model), experimental_op_resolver_type=kernels)
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, self.x)
        interpreter.invoke()
        for tensor in interpreter.get_tensor_details():
            if tensor["index"] < len(self.graph.tensors):
                self.graph.tensors[tensor["index"]].shape = list(tensor["shape"])
        save(name, packed(self.model), kernels)


def elementwise() -> None:
    a, other = Builtins(4, 6), values(6)
    wide = a.op("MUL", 0, np.float32(8))
    for name in ["CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "ROUND", "SIGN", "SIN", "SQUARE"]:
        a.op(name, wide)
    for name in ["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ZEROS_LIKE"]:
        a.op(name, wide)
    size = a.op("ABS", wide)
    for name in ["LOG", "RSQRT", "SQRT"]:
        a.op(name, size)
    for name in ["DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE"]:
        a.op(name, 0, other)
    a.op("POW", size, other)
    a.op("ATAN2", 0, values(4, 6))
    a.op("ADD_N", 0, wide, size)
    a.op("LEAKY_RELU", 0, options=schema.LeakyReluOptionsT(0.3))
    a.op("FAKE_QUANT", 0, options=schema.FakeQuantOptionsT(-0.3, 0.7, 5))
    a.op("BUCKETIZE", 0, options=schema.BucketizeOptionsT([-0.5, 0.0, 0.6]), gives="int32")
    a.op("BITCAST", 0, gives="int32")
    a.save("elementwise")


def logic() -> None:
    a = Builtins(4, 6)
    whole, others = a.whole(3), np.int32([-2, -1, 0, 1, 2, 0])
    names = ["EQUAL", "NOT_EQUAL", "GREATER_EQUAL", "LESS_EQUAL"]
    equal, unequal, above, below = (a.op(name, whole, others, gives="bool") for name in names)
    a.op("LOGICAL_AND", above, unequal, gives="bool")
    a.op("LOGICAL_OR", equal, a.op("LOGICAL_NOT", below, gives="bool"), gives="bool")
    for name, mask in [("REDUCE_ALL", unequal), ("REDUCE_ANY", equal)]:
        a.op(name, mask, np.int32([0]), options=schema.ReducerOptionsT(False), gives="bool")
    a.op("SELECT", above, 0, values(4, 6))
    a.op("SELECT_V2", above, 0, values(6))
    a.op("WHERE", equal, gives="int64")
    a.op("BITWISE_XOR", whole, others, gives="int32")
    a.op("RIGHT_SHIFT", a.whole(900), others + 2, gives="int32")
    a.save("logic")


def movement() -> None:
    a, ints = Builtins(4, 6), np.int32
    image = a.reshaped(1, 2, 3, 4)
    batches = a.op("SPACE_TO_BATCH_ND", image, ints([2, 2]), ints([[0, 0], [1, 0]]))
    a.op("BATCH_TO_SPACE_ND", batches, ints([2, 2]), ints([[0, 0], [0, 1]]))
    a.op("DEPTH_TO_SPACE", image, options=schema.DepthToSpaceOptionsT(2))
    shape = a.op("SHAPE", 0, options=schema.ShapeOptionsT(schema.TensorType.INT32), gives="int32")
    a.op("BROADCAST_TO", 0, a.op("BROADCAST_ARGS", shape, ints([2, 1, 1]), gives="int32"))
    a.set_version(2)
    a.op("FILL", shape, np.float32(2.5))
    a.op("RANGE", ints(9), a.op("RANK", 0, gives="int32"), ints(-3), gives="int32")
    a.op("SQUEEZE", a.op("EXPAND_DIMS", image, ints(-1)), options=schema.SqueezeOptionsT([0]))
    a.op("DYNAMIC_UPDATE_SLICE", 0, values(2, 3), ints([1, 5]))
    a.op("EMBEDDING_LOOKUP", ints([3, 0, 3]), 0)
    a.op("GATHER_ND", 0, ints([[3, 1], [0, 5]]))
    a.op("SCATTER_ND", ints([[4], [0], [4], [2]]), 0, ints([5, 6]))
    a.op("SPARSE_TO_DENSE", ints(np.arange(24) * 2), ints([50]), a.reshaped(24), np.float32(-3))
    a.op("MATRIX_DIAG", 0)
    a.op("MATRIX_SET_DIAG", 0, values(4))
    a.op("PADV2", 0, ints([[1, 0], [0, 2]]), np.float32(7))
    a.op("REVERSE_SEQUENCE", 0, ints([6, 1, 3, 4]), options=schema.ReverseSequenceOptionsT(1, 0))
    a.op("REVERSE_V2", 0, ints([1]))
    a.graph.tensors[a.op("SLICE", 0, ints([1, 2]), ints([2, -1]))].shape = [2, 4]
    a.op("SPLIT", ints(1), 0, options=schema.SplitOptionsT(2), gives="float32 " * 2)
    a.op("SPLIT_V", 0, ints([1, -1]), ints(1), options=schema.SplitVOptionsT(2), gives="float32 " * 2)
    a.op("UNPACK", 0, options=schema.UnpackOptionsT(4, 0), gives="float32 " * 4)
    a.op("TILE", 0, ints([2, 2]))
    a.op("TRANSPOSE", image, ints([3, 1, 0, 2]))
    a.save("movement")


def layers() -> None:
    a, ints, same = Builtins(4, 6), np.int32, schema.Padding.SAME
    for name in ["REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"]:
        a.op(name, 0, ints([0]), options=schema.ReducerOptionsT(True))
    a.op("ARG_MIN", 0, ints(1), options=schema.ArgMinOptionsT(schema.TensorType.INT32), gives="int32")
    a.op("SEGMENT_SUM", 0, ints([0, 0, 1, 2]))
    for name in ["MAX", "MIN", "PROD", "SUM"]:
        a.op(f"UNSORTED_SEGMENT_{name}", 0, ints([2, 0, -1, 2]), ints(4))
    a.op("SOFTMAX", 0, options=schema.SoftmaxOptionsT(1.5))
    a.op("BATCH_MATMUL", a.reshaped(2, 3, 4), values(2, 3, 5), options=schema.BatchMatMulOptionsT(adjX=True))
    a.op("L2_POOL_2D", a.reshaped(1, 3, 4, 2), options=schema.Pool2DOptionsT(same, 2, 1, 2, 2))
    volume, window = a.reshaped(1, 2, 3, 2, 2), schema.Conv3DOptionsT(same, 1, 1, 2)
    a.op("CONV_3D", volume, values(2, 2, 2, 2, 3), values(3), options=window)
    a.op("CONV_3D_TRANSPOSE", ints([1, 2, 6, 2, 3]), values(2, 2, 2, 3, 2), volume, options=window)
    limits = [ints(6), np.float32(0.1), np.float32(-0.8)]
    scores = a.op("REDUCE_MAX", 0, ints([0]), options=schema.ReducerOptionsT(False))
    a.op("NON_MAX_SUPPRESSION_V4", a.reshaped(6, 4), scores, *limits, gives="int32 int32")
    tanh = schema.ActivationFunctionType.TANH
    a.op("RNN", 0, values(5, 6), values(5, 5), values(5), a.state(4, 5), options=schema.RNNOptionsT(tanh))
    gates = [*values(4, 5, 6), *values(4, 5, 5), *values(3, 5), *values(4, 5)]
    a.op("LSTM", 0, *gates, -1, -1, a.state(4, 5), a.state(4, 5), options=schema.LSTMOptionsT(tanh))
    a.save("layers")


def random_numbers() -> None:
    """Each runtime has its own generator, so only the rounded mean and mean square of many draws are compared."""
    a = Builtins(2)
    a.op("ABS", 0)
    for name in ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"]:
        draws = a.op(name, np.int32([40_000]), options=schema.RandomOptionsT(1, 2), hidden=True)
        for power in (draws, a.op("SQUARE", draws, hidden=True)):
            mean = a.op("MEAN", power, np.int32([0]), options=schema.ReducerOptionsT(False), hidden=True)
            a.op("ROUND", a.op("MUL", mean, np.float32(6), hidden=True))
    a.save("random-numbers")


def densify() -> None:
    a, dense = Builtins(2, 3), schema.DimensionMetadataT(schema.DimensionType.DENSE, 2)
    kind, segments, indices = schema.SparseIndexVector.Int32Vector, [0, 2, 3], [0, 2, 1]
    rows = [kind, schema.Int32VectorT(segments), kind, schema.Int32VectorT(indices)]
    stored = a.tensor(np.zeros((2, 3), np.float32), values(3))
    axes = [dense, schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR, 0, *rows)]
    a.graph.tensors[stored].sparsity = schema.SparsityParametersT([0, 1], [], axes)
    a.op("ADD", 0, a.op("DENSIFY", stored, hidden=True))
    a.save("densify")


def hash_table() -> None:
    """LiteRT's tables need strings as keys or as values, so this one of integers has Python's answers."""
    a, entries = Assembly(x := np.int64([3, 7, -1, 0, 3])), {3: 30, -1: 10, 0: 5}
    a.graph.tensors.append(schema.TensorT([1], schema.TensorType.RESOURCE, name="table"))
    make, fill = a.operator("HASHTABLE", [], table := 1), a.operator("HASHTABLE_IMPORT", [table], 0)
    make.builtinOptions = schema.HashtableOptionsT(1, schema.TensorType.INT64, schema.TensorType.INT64)
    make.builtinOptionsType = schema.BuiltinOptions.HashtableOptions
    fill.inputs += [a.constant(np.int64(list(column))) for column in (entries, entries.values())]
    fill.outputs = []
    a.graph.operators += [make, fill]
    a.add("HASHTABLE_FIND", [table, 0, a.constant(np.int64([-9]))], np.int64([entries.get(key, -9) for key in x]))
    a.add("HASHTABLE_SIZE", [table], np.int64([len(entries)]))
    a.save("hash-table")


def write_codes() -> None:
    """The schema's name for each operator's code, with which the tests tell what the cases hold."""
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    (CASES.parent / "tflite_codes.json").write_text(json.dumps(names, indent=0) + "\n")


if __name__ == "__main__":
    recipes = [networks, structure, recurrent, custom, searches, rounding, unpooling, composite, transposed]
    recipes += [spectrogram, blockwise, stablehlo, stablehlo_elementwise, elementwise, logic, movement, layers]
    recipes += [stablehlo_windows, stablehlo_control, random_bits]
    by_name = {recipe.__name__: recipe for recipe in [*recipes, random_numbers, densify, hash_table]}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
    write_codes()
