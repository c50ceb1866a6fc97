"""The folder that keeps builds from process to process.

    KEY.code.so, KEY.code.json   a build's code, and the list of its weights; the list's time is that of its last use
    weights/HASH                 a part of the weights, which builds may share
    notes/HASH                   what was learned from some files, which holds for as long as they are unchanged

It has no locks. Each file is replaced whole, a mapping outlives its file, and whatever is missing is made again.
"""

import json
import os
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import _native

DEFAULT_MEGABYTES = 4096
# Each new build lists the folder, so the number of entries has a limit as their size has.
MAX_ENTRIES = 2000
# Weights that no build lists may belong to one that is still being written.
ORPHAN_SECONDS = 3600

HASH = re.compile(r"[0-9a-f]{64}")
BUILD_FILE = re.compile(r"[0-9][\w.+-]*-[0-9a-f]{32}\.code\.(json|so)")


def digest(*parts: object) -> str:
    return _native.digest(repr(parts).encode())


def stamp(path: str | Path) -> list[int] | None:
    """What changes when a file is written or replaced. Unlike the time of writing, `st_ctime` cannot be set back."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def _was_settled(stamp: list[int] | None, since_ns: int) -> bool:
    """A file could be written again within one tick of its clock, and keep its stamp. Some clocks tick in seconds."""
    return not stamp or stamp[-1] + (20_000_000 if stamp[-1] % 10**9 else 2 * 10**9) < since_ns


def _limit() -> int:
    given = os.environ.get("NETKILN_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not given.isdecimal():
        raise _native.Error(f"NETKILN_CACHE_MB must be a whole number of megabytes, not `{given}`")
    return int(given) << 20


def _files(folder: Path, names: re.Pattern[str]) -> dict[Path, os.stat_result]:
    """Only files with the cache's own kinds of name, since the folder may hold others."""
    found = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if names.fullmatch(entry.name):
                    found[folder / entry.name] = entry.stat()
    return found


def _users_folder() -> Path:
    home = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    given = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (given if given.is_absolute() else home) / "netkiln"


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder, self._limit = folder.absolute(), _limit()

    @staticmethod
    def default() -> "Cache | None":
        """There is none if it is turned off, cannot be made, or could hold another user's code."""
        given = os.environ.get("NETKILN_CACHE_DIR")
        if given is not None:
            return Cache(Path(given)) if given else None
        try:
            folder = _users_folder()
            folder.mkdir(0o700, parents=True, exist_ok=True)
            status = folder.stat()
        except (OSError, RuntimeError):
            return None
        is_private = os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
        return Cache(folder) if is_private else None

    def recall(self, question: str) -> Any:
        """The answer that was noted, or `None` if there is none or any of its files has changed."""
        path = self.folder / "notes" / question
        try:
            answer, stamps = json.loads(path.read_bytes())
        except (OSError, ValueError):
            return None
        if any(stamp(file) != then for file, then in stamps.items()):
            return None
        with suppress(OSError):
            os.utime(path)
        return answer

    def note(self, question: str, answer: object, files: Iterable[str], since_ns: int) -> None:
        """Keeps an answer that came from reading `files`, at `since_ns` or later."""
        stamps = {file: stamp(file) for file in files}
        if not all(_was_settled(each, since_ns) for each in stamps.values()):
            return
        notes = self.folder / "notes"
        with suppress(OSError):
            notes.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=notes) as scratch:
                staged = Path(scratch, question)
                staged.write_text(json.dumps([answer, stamps]))
                staged.replace(notes / question)

    def mark_used(self, key: str) -> None:
        with suppress(OSError):
            os.utime(self.folder / f"{key}.code.json")

    def trim(self) -> None:
        """Removes what has gone unused for longest, until the rest is within the limits."""
        builds, notes = _files(self.folder, BUILD_FILE), _files(self.folder / "notes", HASH)
        weights = _files(self.folder / "weights", HASH)
        files = builds | notes | weights
        size = sum(status.st_size for status in files.values())
        # Code whose list is gone, or not written yet, is an entry by itself.
        entries = [path for path in builds if path.suffix == ".json" or path.with_suffix(".json") not in builds]
        entries = sorted([*entries, *notes], key=lambda path: files[path].st_mtime_ns, reverse=True)
        if size <= self._limit and len(entries) <= MAX_ENTRIES:
            return

        def remove(path: Path) -> int:
            with suppress(OSError):
                path.unlink()
            return files.pop(path).st_size if path in files else 0

        parts = {entry: self._parts_of(entry) & weights.keys() for entry in entries if entry.suffix == ".json"}
        users = Counter(part for listed in parts.values() for part in listed)
        for part in weights.keys() - users.keys():
            if weights[part].st_mtime < time.time() - ORPHAN_SECONDS:
                size -= remove(part)
        while entries and (size > self._limit or len(entries) > MAX_ENTRIES):
            entry = entries.pop()
            size -= remove(entry)
            if entry in parts:
                users.subtract(parts[entry])
                size -= remove(entry.with_suffix(".so")) + sum(remove(part) for part in parts[entry] if not users[part])

    def _parts_of(self, listing: Path) -> set[Path]:
        try:
            return {self.folder / "weights" / name for name, _ in json.loads(listing.read_bytes())}
        except (OSError, ValueError):
            return set()
