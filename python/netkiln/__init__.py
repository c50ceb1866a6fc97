"""Compile neural networks to native code, and run them."""

import sys
from collections.abc import Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from . import _native
from ._interrupt import interruptibly
from ._language import LanguageModel
from ._native import Error
from ._options import ModelOptions, Options
from ._placement import Device, Placement, Precision
from ._session import Session

if TYPE_CHECKING:
    import torch

__all__ = ["Error", "LanguageModel", "Session", "build", "load"]
__version__ = _native.VERSION

load = Session


def build(
    model: "str | PathLike[str] | bytes | torch.nn.Module | torch.export.ExportedProgram",
    output: str | PathLike[str],
    *,
    name: str | None = None,
    target: str | None = None,
    cpu: str | None = None,
    tune: str | None = None,
    device: Device = "cpu",
    precision: Precision = "f32",
    example_inputs: Sequence[Any] | None = None,
    **options: Unpack[ModelOptions],
) -> None:
    """Write a library and its header, as `netkiln build` does.

    `model` may also be a PyTorch module, whose shapes are those of `example_inputs`, or an exported program.
    """
    if "torch" in sys.modules and not isinstance(model, str | PathLike | bytes):
        from ._torch_export import export  # It needs PyTorch and its exporter, which nothing else does.

        model, bounds = export(model, example_inputs)
        options["dim"] = {**bounds, **options.get("dim", {})}
    elif example_inputs is not None:
        raise TypeError("example_inputs= is for a PyTorch module")
    source, settled = model if isinstance(model, bytes) else Path(model), Options.of(**options)
    loaded = interruptibly(lambda: _native.Model(source, settled, []))
    interruptibly(lambda: loaded.build(Path(output), name, (target, cpu, tune), Placement(device, precision)))


def __getattr__(name: str) -> Any:
    # The first needs the onnx package, which nothing else does.
    if name in ("backend", "onnxruntime"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
