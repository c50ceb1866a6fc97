"""Each runtime as a call with its inputs in place. The peers are told the shapes in advance."""

import ctypes
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from models import Tensors

Call = Callable[[], Any]


class Library:
    """One context of a library that was built under the name `model`, with the time to its first result."""

    def __init__(self, path: Path, inputs: Tensors, threads: int) -> None:
        start = time.perf_counter()
        self.code = ctypes.CDLL(str(path))
        self.code.model_signature.restype, self.code.model_context_size.restype = ctypes.c_char_p, ctypes.c_size_t
        signature = json.loads(self.code.model_signature())
        self.memory = np.empty(self.code.model_context_size(threads), np.uint8)
        self.context = ctypes.c_void_p(self.memory.ctypes.data)
        self.inputs = [inputs[port["name"]] for port in signature["inputs"]]
        self.outputs = [np.empty(port["shape"], port["dtype"]) for port in signature["outputs"]]
        lists = self.inputs, self.outputs
        self.lists = [(ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays)) for arrays in lists]
        if status := self.code.model_init(self.context, threads) or self():
            raise RuntimeError(f"{path} gave the status {status}")
        self.first_result_seconds = time.perf_counter() - start

    def __call__(self) -> Any:
        return self.code.model_call(self.context, *self.lists, None)

    def close(self) -> None:
        self.code.model_close(self.context)


def onnxruntime(path: Path, inputs: Tensors, threads: int) -> tuple[Call, list[Any]]:
    """The call, and its outputs."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    ports = ort.InferenceSession(path, options).get_inputs()
    named = {(dim, size) for port in ports for dim, size in zip(port.shape, inputs[port.name].shape, strict=True)}
    for dim, size in named:
        if isinstance(dim, str) and sum(other == dim for other, _ in named) == 1:
            options.add_free_dimension_override_by_name(dim, size)
    session = ort.InferenceSession(path, options)
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    return lambda: session.run_with_iobinding(binding), session.run(None, inputs)


def litert(path: Path, inputs: Tensors, threads: int) -> tuple[Call, list[Any]]:
    """The call, through XNNPACK, and its outputs."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], inputs[port["name"]])
    interpreter.invoke()
    return interpreter.invoke, [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def openvino(path: Path, inputs: Tensors, threads: int) -> Call | None:
    """Held to float32 like the others. None if it cannot read the model."""
    import openvino as ov

    core = ov.Core()
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    try:
        graph = core.read_model(path)
        graph.reshape({name: list(array.shape) for name, array in inputs.items()})
        request = core.compile_model(graph, "CPU", settings | {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    except Exception:  # its front ends have error types of their own
        return None
    for name, array in inputs.items():
        request.get_tensor(name).data[...] = array
    return lambda: request.infer(share_outputs=True)
