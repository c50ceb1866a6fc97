"""The model options, as users give them and as the native part takes them."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._native import Error

Array = NDArray[Any]
Packed = tuple[str, tuple[int, ...], bytes]

# As the greatest size of a dimension.
UNBOUNDED = sys.maxsize


class ModelOptions(TypedDict, total=False):
    """Each is the command line's flag of that name."""

    shape: Mapping[str, Sequence[int | str]]
    dim: Mapping[str, int | tuple[int, int]]
    const: Mapping[str, ArrayLike]
    feed: str | Sequence[str]
    fetch: str | Sequence[str]
    state: Mapping[str, str]
    signature: str
    weights: Literal["f16", "int8", "int4"]
    config: str | PathLike[str]
    allow_folder: str | PathLike[str] | Sequence[str | PathLike[str]]
    ops: Sequence[str | PathLike[str]]
    extern: str | Sequence[str]
    grad_of: str | Sequence[str]
    wrt: str | Sequence[str]
    cotangent: bool
    loss: Literal["softmax-cross-entropy", "mse"]
    train: str | Sequence[str]
    optimizer: Literal["sgd", "adam"]
    learning_rate: float


# The options that leave a model's inputs and outputs as its file declares them.
KEEPING_PORTS = {"shape", "dim", "signature", "weights", "ops", "allow_folder"}
# Those that supply operators, or cut them off.
CHANGING_OPERATORS = {"ops", "extern", "feed", "fetch"}


def dense(value: ArrayLike) -> Array:
    """Row-major and in this machine's byte order, copied only if it is not so already."""
    try:
        array = np.asarray(value)
    except ValueError as cause:
        raise Error(f"the elements of a list must all have one shape: {cause}") from None
    return np.asarray(array, array.dtype.newbyteorder("="), "C")


def pack(value: ArrayLike) -> Packed:
    array = dense(value)
    return array.dtype.name, array.shape, array.tobytes()


def listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _paths(given: str | PathLike[str] | Sequence[str | PathLike[str]]) -> list[Path]:
    return [Path(path).absolute() for path in ([given] if isinstance(given, str | PathLike) else given)]


def _bounds(size: ArrayLike) -> tuple[int, int]:
    least, greatest = np.broadcast_to(size, 2).tolist()
    return least, greatest


def _gradients(given: ModelOptions) -> list[tuple[str, str]]:
    """Pairs of an output and a tensor."""
    outputs, tensors = listed(given.get("grad_of", "loss")), listed(given.get("wrt", []))
    for option, needed in [("grad_of", "wrt"), ("train", "loss"), ("optimizer", "train"), ("learning_rate", "train")]:
        if option in given and needed not in given:
            raise TypeError(f"{option}= needs {needed}=")
    if len(outputs) not in (1, len(tensors)):
        raise TypeError("give one grad_of for all of wrt, or one for each")
    return list(zip(cycle(outputs), tensors))


@dataclass(frozen=True)
class Options:
    shapes: dict[str, list[int | str]]
    dims: dict[str, tuple[int, int]]
    consts: dict[str, Packed]
    feeds: list[str]
    fetches: list[str]
    states: dict[str, str]
    signature: str | None
    weights: str | None
    config: Path | None
    allowed_folders: list[Path]
    definitions: list[Path]
    externs: list[str]
    gradients: list[tuple[str, str]]
    cotangents: bool
    loss: str | None
    trained: list[str]
    optimizer: str | None
    learning_rate: float | None
    samples: dict[str, Packed] = field(default_factory=dict)
    # Sizes that unbounded dimensions are known to reach.
    expected: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def of(**given: Unpack[ModelOptions]) -> "Options":
        if unknown := given.keys() - ModelOptions.__optional_keys__:
            raise TypeError(f"unknown options {sorted(unknown)}; they are {sorted(ModelOptions.__optional_keys__)}")
        return Options(
            shapes={name: list(shape) for name, shape in given.get("shape", {}).items()},
            dims={name: _bounds(size) for name, size in given.get("dim", {}).items()},
            consts={name: pack(value) for name, value in given.get("const", {}).items()},
            feeds=listed(given.get("feed", [])),
            fetches=listed(given.get("fetch", [])),
            states=dict(given.get("state", {})),
            signature=given.get("signature"),
            weights=given.get("weights"),
            config=Path(given["config"]).absolute() if "config" in given else None,
            allowed_folders=_paths(given.get("allow_folder", [])),
            definitions=_paths(given.get("ops", [])),
            externs=listed(given.get("extern", [])),
            gradients=_gradients(given),
            cotangents=given.get("cotangent", False),
            loss=given.get("loss"),
            trained=listed(given.get("train", [])),
            optimizer=given.get("optimizer"),
            learning_rate=given.get("learning_rate"),
        )
