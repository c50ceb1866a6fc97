"""Each program here takes the file for its results, and then any that it reads. None of them knows of Netkiln."""

import sys

import numpy as np


def save(**arrays):
    np.savez(sys.argv[1], runtime=sys.modules["onnxruntime"].__name__, **arrays)
