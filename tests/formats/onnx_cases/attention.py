"""Attention and its rotations."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from .case import Case, case


@case
def attention(c: Case) -> None:
    c.opset = 23
    query, key, value = c.real(2, 4, 3, 4), c.real(2, 2, 3, 4), c.real(2, 2, 3, 2)
    c.op("Attention", query, key, value, is_causal=1)
    c.op("Attention", query, key, value, c.real(3, 3), scale=0.3)
    c.op("RotaryEmbedding", key, c.real(2, 3, 2), c.real(2, 3, 2), interleaved=1)
    c.op("RMSNormalization", key, c.weight(4))


@case
def fused_attention(c: Case) -> None:
    x = [c.real(2, 3, 4), c.weight(4, 12), c.weight(12)]
    for mask in [[3, 2], [3, 2, 1, 0], [[1, 1, 0], [1, 0, 1]]]:
        c.op("ms.Attention", *x, c.given(mask, "int32"), num_heads=2)
    past = c.real(2, 2, 2, 2, 2)
    c.op("ms.Attention", *x, "", past, outputs=2, num_heads=2, unidirectional=1)
    c.op("ms.Attention", *x, "", "", c.real(1, 2, 3, 3), num_heads=2, scale=0.2)
    scales = [c.fixed(0.01, "float32"), c.fixed(0.02, "float32")]
    operands = [c.codes(2, 3, 4), c.signed(4, 12), x[2], *scales]
    c.op("ms.QAttention", *operands, "", c.fixed(120, "uint8"), num_heads=2)


@case
def multi_head_attention(c: Case) -> None:
    name, query = "ms.MultiHeadAttention", c.real(2, 3, 4)
    pair, past = [c.real(2, 3, 4) for _ in "kv"], [c.real(2, 2, 2, 2) for _ in "kv"]
    mask = c.given([[1, 1, 0], [1, 1, 1]], "int32")
    c.op(name, query, *pair, c.weight(12), mask, c.real(2, 2, 3, 3), num_heads=2)
    c.op(name, query, *pair, "", "", "", *past, outputs=3, num_heads=2)
    c.op(name, query, *pair, num_heads=2, unidirectional=1)
    c.op(name, query, *past, num_heads=2)


@case
def group_query_attention(c: Case) -> None:
    name = "ms.GroupQueryAttention"
    heads: dict[str, Any] = {"outputs": 3, "num_heads": 2, "kv_num_heads": 1}
    prompt = [c.real(1, 4, 16), c.real(1, 4, 8), c.real(1, 4, 8), "", ""]
    prompt += [c.given([3], "int32"), c.fixed(4, "int32")]
    c.op(name, *prompt, local_window_size=2, softcap=1.5, **heads)
    for smoothing in (1, -1):
        c.op(name, *prompt, smooth_softmax=smoothing, **heads)
    step = [c.real(1, 1, 64), "", "", c.real(1, 1, 2, 16), c.real(1, 1, 2, 16)]
    step += [c.given([2], "int32"), c.fixed(3, "int32")]
    c.op(name, *step, c.weight(4, 8), c.weight(4, 8), do_rotary=1, **heads)


@case
def fused_rotation(c: Case) -> None:
    x, tables = c.real(2, 3, 8), [c.weight(6, 2), c.weight(6, 2)]
    c.op("ms.RotaryEmbedding", x, c.given([2], "int64"), *tables)
    positions = c.given([[0, 1, 2], [5, 3, 1]], "int64")
    options: dict[str, Any] = {"num_heads": 1, "rotary_embedding_dim": 4}
    c.op("ms.RotaryEmbedding", x, positions, *tables, interleaved=1, **options)


@case
def group_query_caches(c: Case) -> None:
    name, heads = "ms.GroupQueryAttention", {"num_heads": 4, "kv_num_heads": 2}
    new = [c.real(1, 3, 32), c.real(1, 3, 16), c.real(1, 3, 16)]

    def lengths(total: int) -> list[str]:
        return [c.given([total - 1], "int32"), c.fixed(total, "int32")]

    def cache(length: int) -> list[str]:
        return [c.real(1, 2, length, 8) for _ in "kv"]

    def attend(*inputs: str, **attributes: Any) -> None:
        """The rows of the cache that are not in use are unspecified."""
        c.op(name, *inputs, outputs=3, **heads, **attributes)
        c.hidden.update(c.nodes[-1].output[1:])

    for stage in (1, 2):
        inputs = [*new, *cache(2), *lengths(5), "", "", "", c.real(1, 1, 3, 5)]
        c.op(name, *inputs, outputs=4, qk_output=stage, softcap=2.0, local_window_size=3, **heads)
    c.op(name, *new, "", "", *lengths(3), outputs=3, causal=0, **heads)
    for bits, past in [(8, c.signed(1, 2, 2, 8)), (4, c.packed(1, 2, 2, 4))]:
        for kind, shape in [("PER_TENSOR", [1]), ("PER_CHANNEL", [1, 2, 1, 8])]:
            scales = [c.fixed(c.random.uniform(0.5, 1, shape) / bits**2 * 3, "float32") for _ in "kv"]
            coding = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
            c.op(name, *new, past, past, *lengths(5), *[""] * 5, *scales, outputs=3, **coding, **heads)
    sliding = {"sliding_window_cache": 1, "local_window_size": 3}
    # These totals leave the cache full.
    for room, total in [(3, 9), (4, 4), (4, 10)]:
        inputs = [*new, *cache(room), *lengths(total), "", "", "", c.real(1, 1, 3, total)]
        c.op(name, *inputs, outputs=3, **sliding, **heads)
    attend(*new, *cache(5), *lengths(7), **sliding)
    chunk = [*new, *cache(8), c.given([3], "int32"), c.fixed(8, "int32"), *[""] * 9, c.given([2], "int32")]
    attend(*chunk)
    c.hidden.add(padded := c.nodes[-1].output[0])
    c.op("Slice", padded, c.fixed([0]), c.fixed([2]), c.fixed([1]))


@case
def shared_caches(c: Case) -> None:
    step, past = [c.real(4, 1, 16) for _ in "qkv"], [c.real(4, 2, 5, 8) for _ in "kv"]
    length, bias = c.given([3], "int32"), c.weight(48)
    beams = c.given(c.random.integers(0, 2, (2, 2, 5)), "int32")
    c.op("ms.MultiHeadAttention", *step, bias, "", "", *past, length, outputs=3, num_heads=2)
    c.op("ms.MultiHeadAttention", *step, "", "", c.real(1, 2, 1, 6), *past, outputs=4, num_heads=2)
    c.stated_types[c.nodes[-1].output[3]] = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    name, shared = "ms.DecoderMaskedMultiHeadAttention", {"num_heads": 2, "past_present_share_buffer": 1}
    c.op(name, *step, "", "", *past, length, "", "", bias, outputs=3, **shared)
    c.op(name, *step, "", "", *past, length, c.fixed([2], "int32"), beams, outputs=3, **shared)
    c.op(name, step[0], *past, num_heads=2)


@case
def gpu_attention(c: Case) -> None:
    """ONNX Runtime has these forms only on GPUs, so it answers for the operators that they are fused from."""
    x, heads = [c.real(2, 3, 4), c.weight(4, 48), c.weight(48)], {"num_heads": 2}
    joined = c.step("Add", c.step("MatMul", *x[:2]), x[2])
    query, key, value = (c.step("Slice", joined, c.fixed([at]), c.fixed([at + 16]), c.fixed([2])) for at in (0, 16, 32))
    for turned in (8, 4):
        angles = np.outer(range(3), 1e4 ** -(np.arange(0, turned, 2) / turned))
        rotation = [c.fixed([0]), c.fixed(np.cos(angles), "float32"), c.fixed(np.sin(angles), "float32")]
        sizes = {"rotary_embedding_dim": turned, **heads}
        pair = [c.step("ms.RotaryEmbedding", part, *rotation, **sizes) for part in (query, key)]
        c.defined_as(c.step("ms.MultiHeadAttention", *pair, value, **heads), "ms.Attention", *x, do_rotary=1, **sizes)
    mask = c.random.integers(0, 2, (2, 1, 5, 5)) | np.eye(5, dtype=int)
    masked = c.step("ms.Attention", *x, c.given(mask[:, 0, :3, :3], "int32"), **heads)
    c.defined_as(masked, "ms.Attention", *x, c.given(mask, "int32"), **heads)
    room = c.real(2, 2, 2, 6, 8)
    used = c.step("Slice", room, c.fixed([0]), c.fixed([2]), c.fixed([3]))
    appended = c.op("ms.Attention", *x, "", used, outputs=2, unidirectional=1, **heads)
    shared = {"past_present_share_buffer": 1, "unidirectional": 1, **heads}
    c.defined_as(appended, "ms.Attention", *x, "", room, "", c.given(2, "int32"), **shared)
    weights, grouped = [c.weight(8), c.weight(8)], {"kv_num_heads": 2, **heads}

    def normalized(part: str, weight: str) -> str:
        split = c.step("Reshape", part, c.fixed([2, 3, 2, 8]))
        return c.step(
            "Reshape", c.step("SimplifiedLayerNormalization", split, weight, epsilon=0.1), c.fixed([2, 3, 16])
        )

    rest = [value, "", "", c.given([2, 2], "int32"), c.fixed(3, "int32")]
    plain = c.op("ms.GroupQueryAttention", *map(normalized, (query, key), weights), *rest, outputs=3, **grouped)
    c.defined_as(
        plain, "ms.GroupQueryAttention", query, key, *rest, *[""] * 7, *weights, qk_norm_epsilon=0.1, **grouped
    )
