"""Lists, strings and dictionaries, to and from the tensors that stand for them in compiled code."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ._native import Error
from ._options import Array, dense

Decoder = Callable[[Array], Any]
Encoder = Callable[[Any], Array]


def _dictionaries(labels: list[Any], rows: Array) -> list[dict[Any, float]]:
    return [dict(zip(labels, row, strict=True)) for row in rows.tolist()]


def _elements(rows: Array) -> list[Array]:
    return [rows[place, ...] for place in range(len(rows))]


def decoders(signature: Any) -> dict[int, Decoder]:
    """For the place of each output that the metadata says is no plain tensor, what makes its value."""
    metadata = signature.get("metadata", {})
    found: dict[int, Decoder] = {}
    for place, name in enumerate(port["name"] for port in signature["outputs"]):
        if labels := metadata.get(f"netkiln.labels/{name}"):
            found[place] = partial(_dictionaries, json.loads(labels))
        elif strings := metadata.get(f"netkiln.strings/{name}"):
            found[place] = np.array(json.loads(strings), object).take
        elif f"netkiln.sequence/{name}" in metadata:
            found[place] = _elements
    return found


def _positions(name: str, places: dict[str, int], strings: Any) -> Array:
    """A string that the model does not know is -1."""
    if isinstance(strings, np.ndarray) and strings.dtype == np.int64:
        return dense(strings)
    given = np.asarray(strings, object)
    if not all(isinstance(string, str | bytes) for string in given.flat):
        raise Error(f"the input `{name}` must hold strings")
    texts = (string if isinstance(string, str) else string.decode(errors="replace") for string in given.flat)
    return np.array([places.get(text, -1) for text in texts], np.int64).reshape(given.shape)


def _row(name: str, keys: list[Any], dtype: str, values: Any) -> Array:
    if isinstance(values, np.ndarray):
        return dense(values)
    if not isinstance(values, Mapping):
        raise Error(f"the input `{name}` must be a dictionary, not {type(values).__name__}")
    return np.array([[values.get(key, 0) for key in keys]], dtype)


def encoders(ports: list[Any], metadata: dict[str, str]) -> dict[str, Encoder]:
    """For each input that the metadata says has strings or is a map, what makes its tensor, unless that is given."""
    found: dict[str, Encoder] = {}
    for name, port in ((port["name"], port.get("stand_in", port)) for port in ports):
        if keys := metadata.get(f"netkiln.labels/{name}"):
            found[name] = partial(_row, name, json.loads(keys), port["dtype"])
        elif strings := metadata.get(f"netkiln.strings/{name}"):
            places = {string: place for place, string in enumerate(json.loads(strings))}
            found[name] = partial(_positions, name, places)
    return found
