"""The builds of one model: for the shapes that it has met, and in time one with free dimensions."""

import hashlib
import json
import sys
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from . import _native
from ._containers import Decoder, decoders
from ._options import Array, Options, Packed, pack

Shapes = dict[str, tuple[int, ...]]

# After this many distinct shapes, one build with free dimensions is tried.
SPECIALIZED = 3
MOST_KEPT = 8
# The bounds that are tried for a size that the data decides.
ROOMS = [1 << bits for bits in range(10, 31, 4)]
DIMENSION, BOUND_PASSED = 3, 5


@cache
def _compiler() -> str:
    """Installs from git share a version number, and a cache must not keep the code of an earlier one."""
    with open(_native.__file__, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass
class Build:
    library: _native.Library
    # The inputs whose values decide a shape, and so are constants here.
    frozen: dict[str, Packed] = field(default_factory=dict)
    is_general: bool = False
    has_variables: bool = False
    has_run: bool = False

    @cached_property
    def signature(self) -> Any:
        return json.loads(self.library.signature())

    @cached_property
    def output_places(self) -> dict[str, int]:
        return {port["name"]: place for place, port in enumerate(self.signature["outputs"])}

    @cached_property
    def decoders(self) -> dict[int, Decoder]:
        return decoders(self.signature)

    def misfit(self, feeds: dict[str, Array]) -> str:
        """Why it does not take `feeds`, or nothing if it does."""
        bounds = {dim["name"]: range(dim["min"], (dim["max"] or sys.maxsize - 1) + 1) for dim in self.signature["dims"]}
        for port in self.signature["inputs"]:
            if (array := feeds.get(port["name"])) is None:
                return f"the input `{port['name']}` is not given"
            fits = array.dtype.name == port["dtype"] and array.ndim == len(port["shape"])
            for extent, size in zip(port["shape"], array.shape, strict=False):
                if isinstance(extent, str) and extent not in bounds:
                    extent = _native.size_from_text(extent, [(name, sizes[0]) for name, sizes in bounds.items()])
                fits &= size in bounds.get(extent, [extent])
                if extent in bounds:
                    bounds[extent] = range(size, size + 1)
            if not fits:
                wanted = f"{port['dtype']}{port['shape']} with {self.signature['dims']}"
                return f"the input `{port['name']}` is {array.dtype}{list(array.shape)}, but the model takes {wanted}"
        return ""


class Builds:
    def __init__(self, source: bytes | Path, options: Options, threads: int, cache: Path | None) -> None:
        self.source, self.options, self.threads, self.cache = source, options, threads, cache
        self.kept: list[Build] = []
        self._met: list[Shapes] = []
        self._unbounded: list[str] = []
        self._room = 0
        self._can_generalize = True

    def run(self, feeds: dict[str, Array]) -> tuple[Build, list[Array]] | None:
        """The outputs from a build that takes `feeds`, if there is one."""
        for build in self.kept:
            if all(name in feeds and pack(feeds[name]) == value for name, value in build.frozen.items()):
                try:
                    if (outputs := build.library.run(feeds)) is not None:
                        build.has_run = True
                        return build, outputs
                except _native.Status as failure:
                    if not self.can_mend(build, failure):
                        raise
        return None

    def can_mend(self, build: Build, failure: _native.Status) -> bool:
        """Whether another build could succeed where this one failed. If so, the next one will be such."""
        if build.has_variables and build.has_run:
            # Another would start from the variables' first values.
            return False
        if failure.args[1] == BOUND_PASSED and self._unbounded and self._room + 1 < len(ROOMS):
            self._room += 1
            self.kept = []
            return True
        if failure.args[1] == DIMENSION and build.is_general:
            self._can_generalize = False
            return True
        return False

    def add(self, feeds: dict[str, Array]) -> None:
        """Builds for `feeds`."""
        if any(build.has_variables for build in self.kept):
            raise _native.Error("these inputs do not fit the build that holds the state; give bounds with dim=")
        shapes = {name: array.shape for name, array in feeds.items()}
        if shapes not in self._met:
            self._met = [*self._met[-MOST_KEPT:], shapes]
        if self._can_generalize and len(self._met) > SPECIALIZED and not any(build.frozen for build in self.kept):
            try:
                self.kept = [replace(self.compile(self._freed()), is_general=True)]
                return
            except _native.Error:
                self._can_generalize = False
        samples = {name: pack(array) for name, array in feeds.items()}
        build = self.compile(replace(self.options, samples=samples))
        inputs = {port["name"] for port in build.signature["inputs"]}
        build.frozen = {name: value for name, value in samples.items() if name not in inputs}
        self.kept = [build, *self.kept[: MOST_KEPT - 1]]

    def _freed(self) -> Options:
        """Options with a dimension for each way that an extent has varied, and room to double."""
        latest = self._met[-1]
        ranks = {name: len(shape) for name, shape in latest.items()}
        alike = [shapes for shapes in self._met if {name: len(shape) for name, shape in shapes.items()} == ranks]
        dims: dict[tuple[int, ...], str] = {}

        def extent(name: str, axis: int) -> int | str:
            seen = tuple(shapes[name][axis] for shapes in alike)
            return seen[0] if len(set(seen)) == 1 else dims.setdefault(seen, f"free{len(dims)}")

        shapes = {name: [extent(name, axis) for axis in range(rank)] for name, rank in ranks.items()}
        bounds = {name: (min(*seen, 1), 2 * max(seen)) for seen, name in dims.items()}
        return replace(self.options, shapes=shapes, dims=self.options.dims | bounds)

    def compile(self, options: Options) -> Build:
        while True:
            roomy = replace(options, dims=options.dims | dict.fromkeys(self._unbounded, (0, ROOMS[self._room])))
            try:
                return self._compile(roomy)
            except _native.Unbounded as missing:
                if missing.args[1] in self._unbounded:
                    raise
                self._unbounded.append(missing.args[1])

    def _compile(self, options: Options) -> Build:
        model, others = _native.Model(self.source, options), [build.library for build in self.kept]
        library = model.compile(self.threads, others, (self.cache, _compiler()) if self.cache else None)
        return Build(library, has_variables=model.has_variables())
