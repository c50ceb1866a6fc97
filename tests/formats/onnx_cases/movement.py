"""Operators on shapes and indices."""

import numpy as np
from onnx import numpy_helper

from .case import Case, case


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
def indexing(c: Case) -> None:
    x, at = c.real(3, 4), c.given([[0, -1], [2, 1]], "int64")
    c.op("GatherND", x, at)
    c.op("ScatterElements", x, at, c.real(2, 2), axis=1, reduction="add")
    c.op("ReverseSequence", x, c.given([1, 3, 2, 3], "int64"))
    c.op("CenterCropPad", x, c.fixed([6, 1]))
    c.op("EyeLike", x, k=1)
    c.op("NonZero", c.op("Relu", x))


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
def open_slices(c: Case) -> None:
    x, start, axes, steps = c.real(5, 4), c.fixed([3, 1]), c.fixed([0, 1]), c.fixed([-2, 1])
    for end in (2**63 - 1, 2**31 - 1):
        for ends in (c.fixed([end, end]), c.given([end, end], "int64")):
            c.op("Slice", x, start, ends, axes, steps)


@case
def selection(c: Case) -> None:
    boxes = c.given(c.random.uniform(size=(2, 9, 4)))
    limits = [c.fixed(4), c.fixed(0.2, "float32"), c.fixed(-0.3, "float32")]
    c.op("NonMaxSuppression", boxes, c.real(2, 3, 9), *limits)
    x = c.given(c.random.integers(0, 3, (9, 2)), "int64")
    c.op("Unique", x, outputs=4, axis=0, sorted=0)
    c.op("Unique", x, outputs=4)
