"""Lists, strings and dictionaries, from the tensors that stand for them in compiled code."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._options import Array

Decoder = Callable[[Array], Any]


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
