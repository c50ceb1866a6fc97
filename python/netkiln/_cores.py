"""How many threads a session takes if it is left to choose."""

import os
from functools import cache
from pathlib import Path


@cache
def _core_of(cpu: int) -> str:
    try:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)


def physical_cores() -> int:
    """ONNX Runtime's default, but counting only the cores that this process may run on."""
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return len({_core_of(cpu) for cpu in cpus})
