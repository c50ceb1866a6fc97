"""From a model and its options to a library. What a cache has noted of a file saves reading it again."""

import json
import time
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from . import _native
from ._cache import Cache, digest, stamp
from ._interrupt import interruptibly
from ._options import Options
from ._placement import Placement

# Taken at import, since a later install may replace the file under this process.
INSTALL = (_native.VERSION, stamp(_native.__file__))


@cache
def _compiler() -> str:
    """Installs from git share a version number, and a cache must not keep the code of an earlier one."""
    return (
        _native.digest(Path(_native.__file__).read_bytes()) if stamp(_native.__file__) == INSTALL[1] else str(INSTALL)
    )


def _frozen(library: _native.Library, options: Options) -> list[str]:
    return sorted(options.samples.keys() - {port["name"] for port in json.loads(library.signature())["inputs"]})


@dataclass(frozen=True)
class Compiled:
    library: _native.Library
    has_variables: bool = False
    is_random: bool = False


class Compiler:
    def __init__(self, source: bytes | Path, threads: int, placement: Placement, cache: Cache | None) -> None:
        self.source, self.threads, self.placement, self._cache = source, threads, placement, cache
        self._files = [str(source)] if isinstance(source, Path) else []

    @cached_property
    def _subject(self) -> str:
        source = _native.digest(self.source) if isinstance(self.source, bytes) else str(self.source)
        return digest(INSTALL, _native.host(), self.placement.code, source)

    def declared(self) -> Any:
        """The interface that an ONNX file declares. Other formats have none."""
        if self._cache and (noted := self._cache.recall(digest(self._subject))):
            return noted["declared"]
        started = time.time_ns()
        declared = json.loads(_native.declared(self.source) or "null")
        if self._cache:
            self._cache.note(digest(self._subject), {"declared": declared}, self._files, started)
        return declared

    def compile(self, options: Options, others: list[_native.Library]) -> Compiled:
        """A library that shares what weights it can with `others`."""
        if self._cache and (found := self._recall(self._cache, options, others)):
            return found
        return interruptibly(lambda: self._build(options, others))

    def _question(self, options: Options, frozen: list[str] | None) -> str:
        """A build depends on the values only of the samples that it froze. With `None`, this asks which those are."""
        samples = {
            name: sample if name in (frozen or []) else (*sample[:2], b"") for name, sample in options.samples.items()
        }
        consts = {name: (*packed[:2], _native.digest(packed[2]).encode()) for name, packed in options.consts.items()}
        # The expected sizes only tune a build, so a process that begins with other sizes can take it too.
        return digest(self._subject, frozen, replace(options, samples=samples, consts=consts, expected={}))

    def _recall(self, cache: Cache, options: Options, others: list[_native.Library]) -> Compiled | None:
        frozen = cache.recall(self._question(options, None)) if options.samples else []
        if frozen is None or not (noted := cache.recall(self._question(options, frozen))):
            return None
        if refusal := noted.get("refusal"):
            raise (_native.Unbounded if noted["is_unbounded"] else _native.Error)(*refusal)
        if not (library := _native.Library.cached(cache.folder, noted["key"], self.threads, self.placement, others)):
            return None
        cache.mark_used(noted["key"])
        return Compiled(library, noted["has_variables"], noted["is_random"])

    def _build(self, options: Options, others: list[_native.Library]) -> Compiled:
        cache, started, files = self._cache, time.time_ns(), list(self._files)
        if not cache:
            model = _native.Model(self.source, options, files)
            return Compiled(
                model.compile(self.threads, self.placement, others, None), model.has_variables(), model.is_random()
            )

        def note(frozen: list[str], **answer: object) -> None:
            if options.samples:
                cache.note(self._question(options, None), frozen, files, started)
            cache.note(self._question(options, frozen), answer, files, started)

        is_read = False
        try:
            model, is_read = _native.Model(self.source, options, files), True
            key = f"{_native.VERSION}-{digest(_compiler(), _native.host(), self.placement.code, model.digest())[:32]}"
            try:
                library = model.compile(self.threads, self.placement, others, (cache.folder, key))
            except OSError:
                # The folder is full or cannot be written, or another process has just trimmed it.
                library = model.compile(self.threads, self.placement, others, None)
            else:
                cache.mark_used(key)
                note(
                    _frozen(library, options), key=key, has_variables=model.has_variables(), is_random=model.is_random()
                )
        except _native.Error as error:
            # A session may try several builds before one suits the model, and a warm start must not repeat those.
            # Other failures, such as a lack of memory, may pass.
            is_unbounded = isinstance(error, _native.Unbounded)
            is_small = all(len(sample[2]) <= 1024 for sample in options.samples.values())
            if (is_unbounded or not is_read) and is_small and "os error" not in str(error):
                note(sorted(options.samples), refusal=error.args, is_unbounded=is_unbounded)
            raise
        finally:
            cache.trim()
        return Compiled(library, model.has_variables(), model.is_random())
