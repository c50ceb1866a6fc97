"""Long native calls that Ctrl-C can break off."""

import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def interruptibly(work: Callable[[], T]) -> T:
    """Python handles a signal only between the main thread's bytecodes, so that thread waits while another works.

    After an interrupt the work runs on to its end, unless the process ends first, and its result is dropped.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    results: list[T] = []
    failures: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as failure:
            failures.append(failure)

    worker = threading.Thread(target=run, name="netkiln", daemon=True)
    try:
        worker.start()
    except RuntimeError:
        # No thread can start once the interpreter is shutting down.
        return work()
    while worker.is_alive():
        # The signal may have gone to another thread, which would not end a wait without a limit.
        worker.join(0.1)
    if failures:
        raise failures.pop()
    return results.pop()
