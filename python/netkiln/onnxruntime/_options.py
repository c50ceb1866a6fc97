"""The options of sessions and of calls. One that could change an answer is honoured or refused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from . import _errors
from ._values import OrtValue

# How the keys start that only tune ONNX Runtime's threads, memory and rewrites, or allow it to be less exact.
TUNING_KEYS = (
    "memory.",
    "mlas.",
    "optimization.",
    "session.disable_aot_function_inlining",
    "session.disable_double_qdq_remover",
    "session.disable_prepacking",
    "session.disable_quant_qdq",
    "session.dynamic_block_base",
    "session.enable_quant_qdq_cleanup",
    "session.force_spinning_stop",
    "session.inter_op",
    "session.intra_op",
    "session.qdqisint8allowed",
    "session.set_denormal_as_zero",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
    "session.use_ort_model_bytes",
    "session.x64quantprecision",
)


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _refused(method: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise _errors.NotImplemented(f"Netkiln does not support {method}")

    return refuse


def _checked(key: str, value: str) -> str:
    if not key.startswith(TUNING_KEYS) and (key, value) != ("session.load_model_format", "ONNX"):
        raise _errors.NotImplemented(f"Netkiln does not support the configuration entry {key}={value}")
    return value


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry {key}")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    """Of these fields only `intra_op_num_threads` has an effect. Zero means one for each physical core."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict)
    _dims: dict[str, int] = field(default_factory=dict)
    _initializers: dict[str, OrtValue] = field(default_factory=dict)
    # Those of them that the model must have.
    _external: set[str] = field(default_factory=set)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = _checked(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def add_initializer(self, name: str, ort_value: OrtValue) -> None:
        """It replaces the initializer of that name, if a model has one. Its values are copied as a session opens."""
        if name in self._initializers:
            raise RuntimeError(f"the initializer `{name}` has been added already")
        self._initializers[name] = ort_value

    def add_external_initializers(self, names: Sequence[str], ort_values: Sequence[OrtValue]) -> None:
        if len(names) != len(ort_values):
            raise RuntimeError("there must be a value for each name")
        for name, value in zip(names, ort_values, strict=True):
            self.add_initializer(name, value)
        self._external.update(names)

    def has_providers(self) -> bool:
        return False

    add_external_initializers_from_files_in_memory = _refused("add_external_initializers_from_files_in_memory")
    add_free_dimension_override_by_denotation = _refused("add_free_dimension_override_by_denotation")
    add_provider = _refused("add_provider")
    register_custom_ops_library = _refused("register_custom_ops_library")


@dataclass(slots=True, eq=False)
class RunOptions:
    """`terminate` stops the calls that have not begun."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = _checked(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    add_active_adapter = _refused("add_active_adapter")
