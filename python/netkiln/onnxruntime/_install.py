"""Standing in for the `onnxruntime` package."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

NAME = "onnxruntime"
# The real package's modules, while others have their names.
_displaced: dict[str, ModuleType] = {}


def _is_installed() -> bool:
    return sys.modules.get(NAME) is import_module("..", __name__)


def install() -> None:
    """Makes later imports of `onnxruntime` in this process give `netkiln.onnxruntime`."""
    if _is_installed():
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
        _displaced[name] = sys.modules.pop(name)
    package = import_module("..", __name__)
    inner = {f"{NAME}.capi.{name}": getattr(package.capi, name) for name in package.capi.__all__}
    sys.modules.update({NAME: package, f"{NAME}.capi": package.capi, **inner})


def the_real_one() -> Any:
    """ONNX Runtime itself, which a model that falls back needs even after `install`."""
    if not _is_installed():
        return import_module(NAME)
    for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
        del sys.modules[name]
    sys.modules.update(_displaced)
    try:
        return import_module(NAME)
    finally:
        install()
