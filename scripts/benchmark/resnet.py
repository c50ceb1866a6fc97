"""Writes a ResNet as ONNX, from the trained weights that timm publishes. Their names give its depth and its blocks."""

from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import load_file


def write(checkpoint: Path, output: Path) -> None:
    weights = {name: array for name, array in load_file(checkpoint).items() if array.dtype.kind == "f"}
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        padding = weights[f"{conv}.weight"].shape[2] // 2
        y = add("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=[padding] * 4)
        parts = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        return add("BatchNormalization", norm, y, *parts)

    x = add("Relu", "act1", convolve("input", "conv1", "bn1", 2))
    x = add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    blocks = {name.removesuffix(".conv1.weight") for name in weights if name.endswith(".conv1.weight")}
    for block in sorted(blocks, key=lambda block: [int(number) for number in block.removeprefix("layer").split(".")]):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        # The first 3×3 convolution takes the stride.
        count, y = 3 if f"{block}.conv3.weight" in weights else 2, x
        for number in range(1, count + 1):
            y = convolve(y, f"{block}.conv{number}", f"{block}.bn{number}", stride if number == count - 1 else 1)
            y = add("Relu", f"{block}.act{number}", y) if number < count else y
        if f"{block}.downsample.0.weight" in weights:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = add("Relu", f"{block}.act{count}", add("Add", f"{block}.add", y, x))
    x = add("Flatten", "flatten", add("GlobalAveragePool", "pool", x))
    add("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    image = helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", len(weights["fc.bias"])])
    constants = [numpy_helper.from_array(array, name) for name, array in sorted(weights.items())]
    graph = helper.make_graph(nodes, "resnet", [image], [logits], constants)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), output)
