"""Reads one digit, as 64 numbers from 0 to 16, and says which it is.

python classify.py ../digits/digits.onnx < ../digits/sample.txt
"""

import sys

import netkiln
import numpy as np

session = netkiln.load(sys.argv[1])  # in place of onnxruntime.InferenceSession(sys.argv[1])
image = np.loadtxt(sys.stdin, np.float32).reshape(1, 1, 8, 8)
(probabilities,) = session.run(None, {"image": image})
print(probabilities.argmax())
