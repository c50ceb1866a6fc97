"""What ONNX Runtime's optimizer writes, apart from attention."""

from typing import Any

import numpy as np

from .case import Case, case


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
def blocked_channels(c: Case) -> None:
    """The optimizer must run where a block has 8 channels, which the 24 of one layer then reveal."""
    c.is_optimized = True
    same: dict[str, Any] = {"pads": [1] * 4}
    stem = c.step("Relu", c.step("Conv", c.real(2, 3, 6, 5), c.weight(16, 3, 3, 3), c.weight(16), **same))
    depthwise = c.step("Conv", stem, c.weight(16, 1, 3, 3), group=16, **same)
    mixed = c.step("Tanh", c.step("Add", c.step("Conv", depthwise, c.weight(16, 8, 1, 1), group=2), stem))
    gate = c.step("Sigmoid", c.step("Conv", c.step("GlobalAveragePool", mixed), c.weight(16, 16, 1, 1)))
    wide = c.step("Conv", c.step("Mul", mixed, gate), c.weight(24, 16, 2, 3), strides=[2, 1], **same)
    pools = [c.step(name, wide, kernel_shape=[2, 2]) for name in ["MaxPool", "AveragePool"]]
    c.op("Conv", c.step("Concat", *pools, axis=1), c.weight(5, 48, 1, 1))
    c.op("Transpose", c.step("GlobalMaxPool", c.step("Mul", *pools)), perm=[0, 2, 3, 1])
    scales = c.fixed([1, 1, 2, 3], "float32")
    c.op("Resize", pools[0], "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for mapping in ["half_pixel", "align_corners", "asymmetric"]:
        c.op("Resize", pools[1], "", scales, mode="linear", coordinate_transformation_mode=mapping)
    c.op("Conv", c.step("Transpose", c.real(1, 3, 4, 12), perm=[0, 3, 1, 2]), c.weight(8, 12, 2, 2))


@case
def distances(c: Case) -> None:
    a, b = c.real(4, 3), c.weight(5, 3)
    for metric in ["sqeuclidean", "euclidean"]:
        c.op("ms.CDist", a, b, metric=metric)
    apart = c.step("Abs", c.step("Sub", c.step("Unsqueeze", a, c.fixed([1])), b))
    for metric, name in [("cityblock", "ReduceSum"), ("chebyshev", "ReduceMax")]:
        c.defined_as(c.step(name, apart, c.fixed([2]), keepdims=0), "ms.CDist", a, b, metric=metric)


@case
def other_processors(c: Case) -> None:
    """These have kernels only for ARM or GPUs, so the operators that they are fused from answer for them."""
    image, filters, bias, skip = c.real(2, 4, 5, 3), c.weight(6, 3, 2, 3), c.weight(6), c.real(2, 3, 3, 6)
    first = c.step("Transpose", image, perm=[0, 3, 1, 2])

    def last(name: str, *others: str, **attributes: Any) -> str:
        return c.step("Transpose", c.step(name, first, *others, **attributes), perm=[0, 2, 3, 1])

    activated = c.step("Relu", c.step("Add", last("Conv", filters, bias), skip))
    c.defined_as(activated, "ms.NhwcFusedConv", image, filters, bias, skip, activation="Relu")
    window: dict[str, Any] = {"kernel_shape": [2, 3]}
    for name, attributes in [("MaxPool", window), ("AveragePool", window), ("GlobalAveragePool", {})]:
        c.defined_as(last(name, **attributes), f"com.ms.internal.nhwc.{name}", image, **attributes)
    gate, up, limit = c.real(2, 5), c.real(2, 5), c.fixed(0.8, "float32")
    opened = c.step("ms.QuickGelu", c.step("Min", gate, limit), alpha=1.5)
    linear = c.step("Add", c.step("Clip", up, c.step("Neg", limit), limit), c.fixed(1, "float32"))
    options: dict[str, Any] = {"activation_alpha": 1.5, "activation_beta": 1.0, "limit": 0.8}
    for inputs in [[gate, up], [c.step("Concat", gate, up, axis=1)]]:
        c.defined_as(c.step("Mul", opened, linear), "ms.SwiGLU", *inputs, **options)
    # T5's buckets, for the distances from -9 to 9.
    behind, table = np.subtract.outer(range(10), range(10)), c.real(8, 2)
    by_head = c.step("Reshape", table, c.fixed([2, 8]))
    one_way, both_ways = np.array([0, 1, 2, 3, 4, 4, 4, 5, 5, 5]), np.array([0, 1, 2, 2, 2, 2, 2, 3, 3, 3])
    for flag, buckets in enumerate([one_way[behind.clip(0)], both_ways[abs(behind)] + 4 * (behind < 0)]):
        picked = c.step("Unsqueeze", c.step("Gather", by_head, c.fixed(buckets), axis=1), c.fixed([0]))
        lengths = [c.fixed([10])] * 2
        c.defined_as(picked, "ms.RelativePositionBias", table, *lengths, max_distance=22, is_bidirectional=flag)
