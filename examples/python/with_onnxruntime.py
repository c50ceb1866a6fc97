"""A program for ONNX Runtime, which runs on Netkiln as it is.

python -m netkiln with_onnxruntime.py ../digits/digits.onnx ../digits/sample.npy
"""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
(probabilities,) = session.run(None, {"image": np.load(sys.argv[2])})
print(f"{onnxruntime.__name__} reads a {probabilities.argmax()}")
