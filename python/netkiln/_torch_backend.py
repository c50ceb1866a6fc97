"""The backend of `torch.compile`.

Dynamo hands over a graph whose arguments are the call's tensors, the module's weights, and the free sizes. Netkiln
packs weights as it compiles, so here they become constants, and a change to one brings another build.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ._native import Error
from ._session import FreeSession
from ._torch_export import export

# Modules of one class share a graph, each with its own weights, and the layers of a model may be such modules.
MAX_BUILDS = 64


def backend(graph: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Sequence[Any]]:
    return Compiled(graph, example_inputs).run


def _is_weight(value: Any) -> bool:
    """Dynamo marks a module's buffers as static."""
    return isinstance(value, torch.nn.Parameter) or getattr(value, "_dynamo_static_input_type", None) is not None


def _is_wrapped_number(node: torch.fx.Node) -> bool:
    """With free sizes, Dynamo passes even a layer's epsilon in a tensor, where the exporter needs its value."""
    return bool(node.users) and all(user.op == "call_method" and user.target == "item" for user in node.users)


def _number(value: Any) -> Any:
    """One that can be hashed, and still has `item` if it had."""
    return np.array(value.item())[()] if isinstance(value, torch.Tensor) else value


def _free_axes(traced: torch.Tensor) -> dict[int, Any]:
    sizes = {axis: size.node.expr for axis, size in enumerate(traced.shape) if isinstance(size, torch.SymInt)}
    return {axis: size for axis, size in sizes.items() if not size.is_number}


def _as_tensor(result: Any) -> Any:
    """The exporter takes no number for an output."""
    if isinstance(result, torch.Tensor):
        return result
    kinds = {bool | torch.SymBool: torch.bool, int | torch.SymInt: torch.int64, float | torch.SymFloat: torch.float64}
    return torch.full((), result, dtype=next(dtype for kind, dtype in kinds.items() if isinstance(result, kind)))


class Compiled:
    def __init__(self, graph: torch.fx.GraphModule, examples: Sequence[Any]) -> None:
        self.graph = graph
        nodes = graph.graph.find_nodes(op="placeholder")
        traced = [node.meta["example_value"] for node in nodes]
        tensors = [
            place
            for place, value in enumerate(examples)
            if isinstance(value, torch.Tensor) and not _is_wrapped_number(nodes[place])
        ]
        if others := {str(examples[place].device) for place in tensors} - {"cpu"}:
            raise Error(f"Netkiln runs on the CPU, not on {sorted(others)}")
        # Each of these holds places among the graph's arguments.
        self.free_axes = {place: _free_axes(traced[place]) for place in tensors}
        self.weights = [place for place in tensors if _is_weight(examples[place]) and not self.free_axes[place]]
        self.inputs = [place for place in tensors if place not in self.weights]
        axes = {size: (place, axis) for place in self.inputs for axis, size in self.free_axes[place].items()}
        self.sizes = {
            place: axes[value.node.expr]
            for place, value in enumerate(traced)
            if isinstance(value, torch.SymInt) and value.node.expr in axes
        }
        self.numbers = [place for place in range(len(examples)) if place not in tensors and place not in self.sizes]
        (output,) = graph.graph.find_nodes(op="output")
        results = [node.meta["example_value"] for node in output.args[0]]
        self.gradients = [getattr(result, "requires_grad", False) for result in results]
        self.are_tensors = [isinstance(result, torch.Tensor) for result in results]
        self._builds: dict[tuple[Any, ...], tuple[Any, FreeSession, list[str], Any]] = {}

    def run(self, *arguments: Any) -> Sequence[Any]:
        session, names = self._build_for(arguments)
        arrays = [np.from_dlpack(arguments[place].detach()) for place in self.inputs]
        outputs = session.run(None, dict(zip(names, arrays, strict=True)))
        results = [
            torch.from_dlpack(output) if is_tensor else output.item()
            for output, is_tensor in zip(outputs, self.are_tensors, strict=True)
        ]
        if torch.is_grad_enabled():
            for place in (place for place, needs in enumerate(self.gradients) if needs):
                results[place] = WithoutBackward.apply(results[place].requires_grad_())
        return results

    def _build_for(self, arguments: Sequence[Any]) -> tuple[FreeSession, list[str]]:
        weights = [arguments[place] for place in self.weights]
        key = (*map(id, weights), *(_number(arguments[place]) for place in self.numbers))
        # A tensor that was made under `inference_mode` does not count its changes.
        versions = [(weight.data_ptr(), weight.is_inference() or weight._version) for weight in weights]
        build = self._builds.get(key)
        if not build or build[0] != versions:
            session = FreeSession(self._export(arguments), torch.get_num_threads())
            # Holding the weights keeps other tensors from taking their identities.
            build = self._builds[key] = (versions, session, [port.name for port in session.get_inputs()], weights)
            if len(self._builds) > MAX_BUILDS:
                del self._builds[next(iter(self._builds))]
        return build[1], build[2]

    def _export(self, arguments: Sequence[Any]) -> bytes:
        # Copies, since the exporter would take a tensor that is given twice for one input.
        inputs = [arguments[place].detach().clone() for place in self.inputs]
        free = tuple(dict.fromkeys(self.free_axes[place], torch.export.Dim.AUTO) for place in self.inputs)
        with torch.no_grad():
            return export(Closed(self, arguments).eval(), inputs, (free,) if any(free) else None)[0]


class Closed(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """The graph as a module that holds its weights, and takes only the call's tensors."""

    def __init__(self, compiled: Compiled, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.compiled, self.graph = compiled, compiled.graph
        self.numbers = {place: _number(arguments[place]) for place in compiled.numbers}
        for place in compiled.weights:
            self.register_buffer(f"weight{place}", arguments[place].detach())

    def forward(self, *inputs: torch.Tensor) -> Any:
        compiled = self.compiled
        arguments = self.numbers | dict(zip(compiled.inputs, inputs, strict=True))
        arguments |= {place: getattr(self, f"weight{place}") for place in compiled.weights}
        arguments |= {place: arguments[source].shape[axis] for place, (source, axis) in compiled.sizes.items()}
        return [_as_tensor(result) for result in self.graph(*(arguments[place] for place in sorted(arguments)))]


class WithoutBackward(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Lets a program run without `no_grad`, and fails if it trains, which would otherwise silently learn nothing."""

    @staticmethod
    def forward(context: Any, result: torch.Tensor) -> torch.Tensor:
        return torch.from_dlpack(result.detach())

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> None:
        raise Error("Netkiln's backend for torch.compile is for inference, and gives no gradients")
