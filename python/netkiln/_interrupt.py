"""Long native calls that Ctrl-C can break off."""

import threading
from collections.abc import Callable
from typing import TypeVar

from ._native import Cancellation

T = TypeVar("T")

# How long cancelled work is given to remove its unfinished files, in case the program is about to end.
GRACE_SECONDS = 0.5


def interruptibly(work: Callable[[], T]) -> T:
    """Python handles a signal only between the main thread's bytecodes, so that thread waits while another works.

    An interrupt cancels the work, which ends at its next node, weight or stage.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    results: list[T] = []
    failures: list[BaseException] = []
    # An interrupted `join` takes its thread for ended in Python 3.11, so an event says when it has.
    token, ended = Cancellation(), threading.Event()

    def run() -> None:
        token.adopt()
        try:
            results.append(work())
        except BaseException as failure:
            failures.append(failure)
        ended.set()

    worker = threading.Thread(target=run, name="netkiln", daemon=True)
    try:
        try:
            worker.start()
        except RuntimeError:
            # No thread can start once the interpreter is shutting down.
            return work()
        # The signal may have gone to another thread, which would not end a wait without a limit.
        while not ended.wait(0.1):
            pass
    except BaseException:
        token.cancel()
        ended.wait(GRACE_SECONDS)
        raise
    if failures:
        raise failures.pop()
    return results.pop()
