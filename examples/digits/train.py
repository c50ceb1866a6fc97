"""Train the example model, and write digits.onnx and sample.npy beside this file.

    pip install numpy onnx scikit-learn
    python train.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak (UCI
Machine Learning Repository, CC BY 4.0): 1,797 images of 8 by 8 pixels, with values from 0 to 16.
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits

Array = NDArray[np.float64]
Weights = dict[str, Array]

HERE = Path(__file__).parent
CHANNELS = 16
HELD_OUT = 360


def patches(images: Array) -> Array:
    """Each pixel's 3 by 3 neighbourhood, as [image, row, column, 9]."""
    padded = np.pad(images / 16, ((0, 0), (1, 1), (1, 1)))
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).reshape(-1, 8, 8, 9)


def forward(weights: Weights, images: Array) -> tuple[Array, Array, Array]:
    """The convolution's activations by pooling window, the pooled features, and the probabilities."""
    active = np.maximum(patches(images) @ weights["filters"] + weights["filter_bias"], 0)
    windows = active.reshape(-1, 4, 2, 4, 2, CHANNELS)
    features = windows.max((2, 4)).transpose(0, 3, 1, 2).reshape(len(images), -1)
    logits = features @ weights["dense"] + weights["dense_bias"]
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return windows, features, powers / powers.sum(1, keepdims=True)


def gradients(weights: Weights, images: Array, labels: NDArray[np.int64]) -> Weights:
    windows, features, probabilities = forward(weights, images)
    error = (probabilities - np.eye(10)[labels]) / len(images)
    pooled = (error @ weights["dense"].T).reshape(-1, CHANNELS, 4, 4).transpose(0, 2, 3, 1)
    chosen = (windows == windows.max((2, 4), keepdims=True)) & (windows > 0)
    active = (chosen * pooled[:, :, None, :, None]).reshape(-1, CHANNELS)
    return {
        "filters": patches(images).reshape(-1, 9).T @ active,
        "filter_bias": active.sum(0),
        "dense": features.T @ error,
        "dense_bias": error.sum(0),
    }


def train(images: Array, labels: NDArray[np.int64]) -> Weights:
    random = np.random.default_rng(0)
    weights: Weights = {
        "filters": random.normal(0, 0.4, (9, CHANNELS)),
        "filter_bias": np.zeros(CHANNELS),
        "dense": random.normal(0, 0.05, (16 * CHANNELS, 10)),
        "dense_bias": np.zeros(10),
    }
    for _ in range(60):
        for batch in np.array_split(random.permutation(len(images)), 45):
            for name, gradient in gradients(weights, images[batch], labels[batch]).items():
                weights[name] -= 0.2 * (gradient + 1e-4 * weights[name])
    return weights


def export(weights: Weights) -> onnx.ModelProto:
    stored = weights | {"filters": weights["filters"].T.reshape(CHANNELS, 1, 3, 3), "white": np.array(16.0)}
    nodes = [
        helper.make_node("Div", ["image", "white"], ["scaled"], "scale"),
        helper.make_node("Conv", ["scaled", "filters", "filter_bias"], ["edges"], "conv", pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["edges"], ["active"], "relu"),
        helper.make_node("MaxPool", ["active"], ["pooled"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Flatten", ["pooled"], ["features"], "flatten"),
        helper.make_node("Gemm", ["features", "dense", "dense_bias"], ["logits"], "dense"),
        helper.make_node("Softmax", ["logits"], ["probabilities"], "softmax"),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in stored.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    digits = load_digits()
    weights = train(digits.images[:-HELD_OUT], digits.target[:-HELD_OUT])
    images, labels = digits.images[-HELD_OUT:], digits.target[-HELD_OUT:]
    print(f"{np.mean(forward(weights, images)[2].argmax(1) == labels):.1%} of {HELD_OUT} held-out images are right")
    onnx.save(export(weights), HERE / "digits.onnx")
    np.save(HERE / "sample.npy", images[labels == 7][:1, None].astype(np.float32))


if __name__ == "__main__":
    main()
