"""`OrtValue`, which here is a NumPy array or whatever else a call gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._options import Array, dense
from .._session import ONNX_TYPES
from . import _errors

# By their numbers in ONNX's `TensorProto.DataType`.
ELEMENT_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "object",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type or from ONNX's number."""
    if isinstance(element_type, int):
        if element_type not in ELEMENT_TYPES:
            raise _errors.NotImplemented(f"NumPy has no type for ONNX's element type {element_type}")
        return np.dtype(ELEMENT_TYPES[element_type])
    dtype: np.dtype[Any] = np.dtype(element_type)
    return dtype


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"Netkiln keeps tensors on the CPU, not on {device_type}")


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"seq({_spelled(value[0]) if value else ''})"
    if isinstance(value, dict):
        return f"map({'string' if isinstance(next(iter(value)), str) else 'int64'},tensor(float))"
    return f"tensor({(ONNX_TYPES | {'object': 'string'}).get(value.dtype.name, value.dtype.name)})"


class OrtValue:
    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(cls, array: Array, /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """It shares the array's memory, if that is dense."""
        require_cpu(device_type)
        return cls(dense(array))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        require_cpu(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls(dense(np.from_dlpack(data)))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise _errors.Fail(f"the value is {self.data_type()}, and not a tensor")
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        own, given = self.numpy(), np.asarray(data)
        if (given.dtype, given.size) != (own.dtype, own.size):
            raise RuntimeError(f"the value is {own.dtype}{self.shape()}, not {given.dtype}{list(given.shape)}")
        own[...] = given.reshape(own.shape)

    def data_ptr(self) -> int:
        return int(self.numpy().ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return _spelled(self._value)

    def element_type(self) -> int:
        return {name: number for number, name in ELEMENT_TYPES.items()}[self.numpy().dtype.name]

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(element, np.ndarray) for element in self._value)
