"""Writes the ONNX operator cases into cases/, with ONNX Runtime's answers.

Needs numpy, onnx and onnxruntime. Every node's outputs are outputs of its case, unless they are hidden.
The arguments name the functions in onnx_cases/ whose cases to write; with none, it writes all.
"""

import sys
from pathlib import Path

from onnx_cases import RECIPES, Case

CASES = Path(__file__).parent / "cases"

if __name__ == "__main__":
    by_name = {recipe.__name__: recipe for recipe in RECIPES}
    for recipe in [by_name[name] for name in sys.argv[1:] or by_name]:
        built = Case()
        recipe(built)
        built.write(CASES / ("onnx-" + recipe.__name__.replace("_", "-")))
