"""The layers of networks."""

from typing import Any

import numpy as np

from .case import Case, case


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
def overhanging_pools(c: Case) -> None:
    x, size = c.real(1, 2, 2, 6), [3, 2]
    c.op("MaxPool", x, outputs=2, kernel_shape=size, strides=size)
    for name in ("LpPool", "AveragePool"):
        c.op(name, x, kernel_shape=size, strides=size)


@case
def resizing(c: Case) -> None:
    x, sizes = c.real(1, 1, 7, 9), c.fixed([1, 1, 3, 4])
    for mode in ["linear", "cubic"]:
        c.op("Resize", x, "", "", sizes, mode=mode, antialias=1)
        c.op("Resize", x, "", "", sizes, mode=mode)


@case
def integer_resizing(c: Case) -> None:
    c.op("Resize", c.given(np.full((1, 1, 2, 3), 64), "uint8"), "", "", c.fixed([1, 1, 4, 6]), mode="linear")
    # ONNX Runtime rounds only where it antialiases.
    c.op("Resize", c.codes(1, 1, 1, 14), "", "", c.fixed([1, 1, 1, 5]), mode="linear", antialias=1)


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
def recurrent(c: Case) -> None:
    x, lengths = c.real(4, 2, 3), c.given([4, 2], "int32")
    for name, gates, outputs in [("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3)]:
        rows = 2 * gates
        weights = [c.weight(2, rows, 3), c.weight(2, rows, 2), c.weight(2, 2 * rows)]
        options: dict[str, Any] = {"hidden_size": 2, "direction": "bidirectional"}
        c.op(name, x, *weights, lengths, c.real(2, 2, 2), outputs=outputs, **options)
