"""The ONNX cases, in a module for each family of operators."""

from . import arithmetic, attention, classical, fused, layers, legacy, movement, quantized, structure
from .case import RECIPES, Case

__all__ = [
    "RECIPES",
    "Case",
    "arithmetic",
    "attention",
    "classical",
    "fused",
    "layers",
    "legacy",
    "movement",
    "quantized",
    "structure",
]
