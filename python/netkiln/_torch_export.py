"""From PyTorch to ONNX, by PyTorch's own exporter."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export.graph_signature import OutputKind

from ._native import Error
from ._options import UNBOUNDED

Bounds = dict[str, tuple[int, int]]


def export(model: Any, example_inputs: Sequence[Any] | None, dynamic_shapes: Any = None) -> tuple[bytes, Bounds]:
    """The ONNX file of a module or of an exported program, and the bounds of its free dimensions."""
    if isinstance(model, torch.export.ExportedProgram):
        if example_inputs is not None:
            raise TypeError("an exported program has its shapes already, and takes no example_inputs=")
    elif not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"a model is a path, bytes, a PyTorch module or an exported program, not {type(model).__name__}"
        )
    elif example_inputs is None:
        raise TypeError("a PyTorch module needs example_inputs=")
    else:
        inputs = (example_inputs,) if isinstance(example_inputs, torch.Tensor) else tuple(example_inputs)
        model = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes, strict=False)
    # Netkiln folds and fuses by itself, in a small part of the exporter's time.
    exported = torch.onnx.export(model, dynamo=True, optimize=False, verbose=False)
    program = exported.exported_program
    if changed := [spec.target for spec in program.graph_signature.output_specs if spec.kind != OutputKind.USER_OUTPUT]:
        raise Error(f"the model changes {changed} in place, which Netkiln does not support; is it in eval() mode?")
    return exported.model_proto.SerializeToString(), _bounds(program)


def _bounds(program: Any) -> Bounds:
    inputs = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    sizes = [size for value in inputs if isinstance(value, torch.Tensor) for size in value.shape]
    bounds = {}
    for symbol in {size.node.expr for size in sizes if isinstance(size, torch.SymInt)}:
        if symbol.is_Symbol and (allowed := program.range_constraints.get(symbol)) is not None:
            # PyTorch reasons as if no size were 0 or 1, and then runs a program for those too.
            least = int(allowed.lower) if allowed.lower > 2 else 1
            bounds[str(symbol)] = (least, int(min(allowed.upper, UNBOUNDED)))
    return bounds
