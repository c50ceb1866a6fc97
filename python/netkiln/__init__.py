"""Compile neural networks to native code, and run them."""

from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from . import _native
from ._native import Error
from ._options import ModelOptions, Options
from ._session import Session

__all__ = ["Error", "Session", "build", "load"]
__version__ = _native.VERSION

load = Session


def build(
    model: str | PathLike[str] | bytes,
    output: str | PathLike[str],
    *,
    name: str | None = None,
    target: str | None = None,
    cpu: str | None = None,
    tune: str | None = None,
    **options: Unpack[ModelOptions],
) -> None:
    """Write a library and its header, as `netkiln build` does."""
    source = model if isinstance(model, bytes) else Path(model)
    _native.Model(source, Options.of(**options)).build(Path(output), name, target, cpu, tune)


def __getattr__(name: str) -> Any:
    # It needs the onnx package, which nothing else does.
    if name == "backend":
        return import_module(".backend", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
