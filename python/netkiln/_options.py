"""The model options, as users give them and as the native part takes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Packed = tuple[str, tuple[int, ...], bytes]


class ModelOptions(TypedDict, total=False):
    """Each is the command line's flag of that name."""

    shape: Mapping[str, Sequence[int | str]]
    dim: Mapping[str, int | tuple[int, int]]
    const: Mapping[str, ArrayLike]
    feed: Sequence[str]
    fetch: Sequence[str]
    state: Mapping[str, str]
    signature: str
    weights: Literal["f16", "int8", "int4"]


def dense(value: ArrayLike) -> Array:
    """Row-major and in this machine's byte order, copied only if it is not so already."""
    array = np.asarray(value)
    return np.asarray(array, array.dtype.newbyteorder("="), "C")


def pack(value: ArrayLike) -> Packed:
    array = dense(value)
    return array.dtype.name, array.shape, array.tobytes()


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
    samples: dict[str, Packed] = field(default_factory=dict)

    @staticmethod
    def of(**given: Unpack[ModelOptions]) -> "Options":
        if unknown := given.keys() - ModelOptions.__optional_keys__:
            raise TypeError(f"unknown options {sorted(unknown)}; they are {sorted(ModelOptions.__optional_keys__)}")
        return Options(
            shapes={name: list(shape) for name, shape in given.get("shape", {}).items()},
            dims={
                name: (at, at) if isinstance(at, int) else (at[0], at[1]) for name, at in given.get("dim", {}).items()
            },
            consts={name: pack(value) for name, value in given.get("const", {}).items()},
            feeds=list(given.get("feed", [])),
            fetches=list(given.get("fetch", [])),
            states=dict(given.get("state", {})),
            signature=given.get("signature"),
            weights=given.get("weights"),
        )
