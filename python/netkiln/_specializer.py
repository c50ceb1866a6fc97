"""Builds for the very shapes that keep coming back, made while a general build goes on serving them."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

from . import _native
from ._options import Array

Dims = tuple[tuple[str, int], ...]

# The calls from one timed call to the next. It is prime, so that no short cycle of shapes hides one of them.
SAMPLING_PERIOD = 17
# A shape is hot once its calls have taken about as long as a build does.
HOT_SECONDS = 2.0
MAX_SPECIALIZATIONS = 4
MAX_CANDIDATES = 64


class Specializer:
    """Stands for `general`. `compile` gives a library in which the free dimensions have some sizes."""

    def __init__(self, general: _native.Library, signature: Any, compile: Callable[[Dims], _native.Library]) -> None:
        self.general, self._compile = general, compile
        self.specialized: list[_native.Library] = []
        self.worker: threading.Thread | None = None
        free = {dim["name"] for dim in signature["dims"]}
        self._axes = {
            extent: (port["name"], axis)
            for port in signature["inputs"]
            for axis, extent in enumerate(port["shape"])
            if extent in free
        }
        self._calls = 0
        self._seconds: dict[Dims, float] = {}
        self._begun: set[Dims] = set()

    def run(self, feeds: dict[str, Any]) -> list[Array] | None:
        for library in self.specialized:
            if (outputs := library.run(feeds)) is not None:
                return outputs
        self._calls += 1
        if self._calls % SAMPLING_PERIOD or len(self._begun) >= MAX_SPECIALIZATIONS:
            return self.general.run(feeds)
        started = perf_counter()
        if (outputs := self.general.run(feeds)) is not None:
            dims = tuple((name, feeds[port].shape[axis]) for name, (port, axis) in self._axes.items())
            self._count(dims, SAMPLING_PERIOD * (perf_counter() - started))
        return outputs

    def _count(self, dims: Dims, seconds: float) -> None:
        # A shape that was met only once has not come back, however long it took.
        earlier = self._seconds.pop(dims, 0.0)
        self._seconds = dict([*list(self._seconds.items())[-MAX_CANDIDATES:], (dims, earlier + seconds)])
        is_busy = self.worker and self.worker.is_alive()
        if earlier and earlier + seconds >= HOT_SECONDS and dims not in self._begun and not is_busy:
            self._begun.add(dims)
            self._begin(dims)

    def _begin(self, dims: Dims) -> None:
        # The thread does not hold `self`, so that it is stopped when the session goes or the program ends.
        token, compile, specialized = _native.Cancellation(), self._compile, self.specialized
        weakref.finalize(self, token.cancel)

        def work() -> None:
            token.adopt()
            with suppress(_native.Error, OSError, KeyboardInterrupt):
                specialized.append(compile(dims))

        self.worker = threading.Thread(target=work, name="netkiln", daemon=True)
        # No thread can start once the interpreter is shutting down.
        with suppress(RuntimeError):
            self.worker.start()
