"""The functions that concern the whole process."""

CPU = "CPUExecutionProvider"

_seed: int | None = None


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this follows, since programs choose their calls by it."""
    return "1.32.0"


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def set_seed(seed: int) -> None:
    """Seeds the sessions that are made from now on. Their numbers are not those that ONNX Runtime would draw."""
    global _seed
    _seed = seed % 2**64


def present_seed() -> int | None:
    return _seed


def _needless(*arguments: object, **keywords: object) -> None:
    """Netkiln keeps no log, sends no telemetry and loads no provider's libraries."""


set_default_logger_severity = set_default_logger_verbosity = _needless
disable_telemetry_events = enable_telemetry_events = preload_dlls = _needless
