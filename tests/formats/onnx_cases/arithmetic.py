"""Elementwise operators, reductions and random numbers."""

import numpy as np
import onnx

from .case import Case, case


@case
def elementwise(c: Case) -> None:
    x, y = c.real(2, 5), c.real(5)
    for name in ["Elu", "Selu", "Celu", "Mish", "Softsign", "HardSwish", "Shrink"]:
        c.op(name, x)
    for name in ["Sub", "Div", "Max", "PRelu", "Less"]:
        c.op(name, x, y)
    c.op("Mod", c.given([-7, 7, 5], "int32"), c.given([3, -3, 5], "int32"))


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
def half_powers(c: Case) -> None:
    x = c.given([-np.inf, -4, -0.0, 0, 4, np.inf, np.nan])
    for base in (x, c.op("Mul", x, x), c.op("Mul", x, c.fixed(2, "float32"))):
        for exponent in (0.5, -0.5):
            c.op("Pow", base, c.fixed(exponent, "float32"))


@case
def extreme_arguments(c: Case) -> None:
    for name in ("Sin", "Cos", "Tan"):
        c.op(name, c.given([1e20, -3e38, 5e6, 0.5, 1e10, -1e30, np.inf, 2e7, 1e15]))
    for name in ("Sinh", "Cosh"):
        c.op(name, c.given([89, -89, 19, -21, 1e-3, 90]))


@case
def edges(c: Case) -> None:
    c.op("Celu", c.real(3, 4), alpha=-2.0)
    for start in (-9, -2):
        c.op("Slice", c.real(5), c.fixed([start]), c.fixed([-9]), c.fixed([0]), c.fixed([-1]))
    c.op("ReduceL2", c.given([[50_000, 50_000]], "int32"), c.fixed([1]))
    c.op("ReduceMean", c.given([[2e9, 2e9, 1], [-5, 2, 1]], "int32"), c.fixed([1]))


@case
def reductions(c: Case) -> None:
    x = c.real(2, 3, 3)
    for name in ["L1", "L2", "LogSumExp", "Mean", "Prod", "Min"]:
        c.op("Reduce" + name, x, c.fixed([0, -1]), keepdims=0)
    c.op("CumSum", x, c.fixed(1), exclusive=1, reverse=1)
    c.op("TopK", x, c.fixed([2]), outputs=2, axis=1, largest=0)
    c.op("Det", x)


@case
def summation(c: Case) -> None:
    x, y = c.real(2, 3, 3), c.real(3, 4)
    c.op("Einsum", x, y, c.real(4, 2), equation="bij,jk,kb->ib")
    c.op("Einsum", x, y, equation="...ii,ik->k...")
    c.op("Einsum", y, c.real(5), equation="ca,b")
    c.op("LRN", c.real(1, 5, 2, 2), size=3, alpha=0.5)


@case
def spectra(c: Case) -> None:
    c.op("DFT", c.real(1, 6, 2), c.fixed(8), inverse=1)
    c.op("STFT", c.real(1, 20, 1), c.fixed(3), c.op("HannWindow", c.fixed(8)))
    c.op("BlackmanWindow", c.fixed(7), periodic=0)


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
