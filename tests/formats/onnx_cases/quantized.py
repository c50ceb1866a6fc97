"""Quantized operators and narrow weights."""

from typing import Any

import numpy as np

from .case import Case, case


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
def channels_last(c: Case) -> None:
    x, scalings = c.codes(1, 4, 5, 2), [c.scaling(0.02, 120), c.scaling(0.01, 0, "int8"), c.scaling(0.037, 131)]
    c.op("ms.NhwcMaxPool", x, kernel_shape=[2, 3], strides=[2, 1])
    c.op("ms.QLinearConv", x, *scalings[0], c.signed(3, 2, 2, 2), *scalings[1], *scalings[2], channels_last=1)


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
def codebooks(c: Case) -> None:
    sizes: dict[str, Any] = {"K": 21, "N": 3, "block_size": 16}
    weights = [c.packed(32), c.weight(4)]
    for kind in (0, 1):
        c.op("ms.MatMulBnb4", c.real(2, 4, 21), *weights, quant_type=kind, **sizes)
    # ONNX Runtime's CPU kernel fills only part of the result without the transposition.
    x, matrix = c.real(2, 3), c.step("ms.MatMulBnb4", c.fixed(np.eye(21), "float32"), *weights, quant_type=1, **sizes)
    c.defined_as(c.step("Gemm", x, matrix, transB=1), "ms.MatMulBnb4", x, *weights, quant_type=1, transB=0, **sizes)


@case
def mean_quantized(c: Case) -> None:
    x, result = [c.codes(2, 3, 4), *c.scaling(0.0213, 120)], c.scaling(0.0107, 110)
    mean = c.step("ReduceMean", c.step("DequantizeLinear", *x), c.fixed([0, -1]), keepdims=0)
    c.defined_as(c.step("QuantizeLinear", mean, *result), "ms.QLinearReduceMean", *x, *result, axes=[0, -1], keepdims=0)
