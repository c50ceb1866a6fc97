"""Inputs and outputs that are given once, for many calls."""

import ctypes
import math
from collections.abc import Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from .._options import Array
from ._options import RunOptions
from ._values import OrtValue, dtype_of, require_cpu

if TYPE_CHECKING:
    from ._session import InferenceSession


def _view(address: int, element_type: Any, shape: Sequence[int]) -> OrtValue:
    dtype = dtype_of(element_type)
    size = dtype.itemsize * math.prod(shape)
    if size and not address:
        raise RuntimeError("the address of a bound tensor is null")
    memory = memoryview((ctypes.c_char * size).from_address(address) if size else b"")
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))


class IOBinding:
    """Inputs are read where they are. An output that is bound to memory is copied there."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # `None` leaves the memory to each call.
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._bind_input(name, arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        require_cpu(device_type)
        self._bind_input(name, _view(buffer_ptr, element_type, shape))

    def _bind_input(self, name: str, value: Any) -> None:
        if all(port.name != name for port in self._session.get_inputs() + self._session.get_overridable_initializers()):
            raise RuntimeError(f"`{name}` is not an input of the model")
        self._inputs[name] = value

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output that is bound to memory needs element_type and shape")
        else:
            self.bind_ortvalue_output(name, _view(buffer_ptr, element_type, shape))

    def _run(self, run_options: RunOptions | None) -> None:
        if not self._outputs:
            raise RuntimeError("no output is bound")
        results = self._session.run(list(self._outputs), self._inputs, run_options)
        for (name, bound), result in zip(self._outputs.items(), results, strict=True):
            if bound is None:
                self._results[name] = OrtValue(result)
                continue
            room = bound.numpy()
            if (room.dtype, room.shape) != (result.dtype, result.shape):
                given = f"{room.dtype}{list(room.shape)}"
                raise RuntimeError(
                    f"the output `{name}` is {result.dtype}{list(result.shape)}, but is bound to {given}"
                )
            room[...] = result

    def get_outputs(self) -> list[OrtValue]:
        return [self._results.get(name) or OrtValue(None) for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [deepcopy(output._value) for output in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is no device to wait for."""

    def synchronize_outputs(self) -> None:
        """There is no device to wait for."""
