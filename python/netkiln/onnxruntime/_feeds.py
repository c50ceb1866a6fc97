"""The inputs of a call, taken in the forms that ONNX Runtime takes and checked as it checks them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._containers import Encoder
from .._native import Error
from .._options import Array, dense
from .._session import FreeSession
from . import _errors
from ._errors import InvalidArgument
from ._values import OrtValue


def _array(port: Any, value: Any, encode: Encoder | None) -> Array:
    name, tensor = port["name"], port.get("stand_in", port)
    dtype, shape = tensor["dtype"], tensor["shape"]
    if not dtype:
        raise _errors.NotImplemented(f"Netkiln does not support the input `{name}`, which is {port.get('type')}")
    if isinstance(value, OrtValue):
        value = value._value
    if isinstance(value, list | tuple) and port["dtype"]:
        value = np.array(value, dtype)
    try:
        array = (encode or dense)(value)
    except Error as error:
        raise InvalidArgument(str(error)) from None
    if array.dtype.name != dtype:
        raise InvalidArgument(f"the input `{name}` is {array.dtype.name}, but the model takes {dtype}")
    # ONNX Runtime takes an empty shape for an unknown one, so a scalar is often given with an axis.
    if shape == [] and array.size == 1:
        return array.reshape(())
    if shape is not None and (
        len(shape) != array.ndim
        or any(isinstance(extent, int) and extent != size for extent, size in zip(shape, array.shape, strict=True))
    ):
        raise InvalidArgument(f"the input `{name}` has the shape {list(array.shape)}, but the model takes {shape}")
    return array


class CheckingSession(FreeSession):
    """Checks only the inputs that the last build did not take as they were, so that other calls cost no more."""

    def _arrays(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        ports = {port["name"]: port for port in self.declared["inputs"] + self.declared["overridable"]}
        given = {name: value for name, value in feeds.items() if value is not None}
        if missing := [port["name"] for port in self.declared["inputs"] if port["name"] not in given]:
            raise ValueError(f"the inputs {missing} are not given")
        if unknown := [name for name in given if name not in ports]:
            raise InvalidArgument(f"{unknown} are not among the inputs, which are {list(ports)}")
        return {name: _array(ports[name], value, self._encoders.get(name)) for name, value in given.items()}
