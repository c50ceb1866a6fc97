"""Early opsets and withdrawn operators."""

import numpy as np
from onnx import numpy_helper

from .case import Case, case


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
def old_scatter(c: Case) -> None:
    c.opset = 9
    x = c.real(3, 4)
    c.op("Scatter", x, c.given([[1, 3], [0, 2], [3, 0]], "int64"), c.real(3, 2), axis=1)
    filled = c.step("ConstantOfShape", c.fixed([2, 3]), value=numpy_helper.from_array(np.float32([1.5])))
    c.defined_as(filled, "ConstantFill", shape=[2, 3], value=1.5)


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
def first_opset(c: Case) -> None:
    """No runtime has kernels for these, so NumPy answers."""
    c.opset = 1
    values = c.random.normal(size=(1, 2, 2, 4)).astype(np.float32)
    x, powers = c.given(values), np.abs(values) ** 1.5
    c.answers[c.op("Cast", x, to="INT32")] = values.astype(np.int32)
    c.answers[c.op("Tile", x, c.fixed(3, "float32"), c.fixed(2, "float32"))] = np.tile(values, [1, 1, 3, 1])
    c.answers[c.op("GlobalLpPool", x, p=1.5)] = powers.sum((2, 3), keepdims=True) ** (1 / 1.5)
    pooled = (powers[..., 1:] + powers[..., :-1]) ** (1 / 1.5)
    c.answers[c.op("LpPool", x, p=1.5, kernel_shape=[1, 2])] = pooled
