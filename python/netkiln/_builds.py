"""The builds of one model: one with free dimensions, and those for single shapes where that will not do."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from . import _native
from ._compiler import Compiler
from ._containers import Decoder, decoders
from ._options import UNBOUNDED, Array, Options, Packed, pack
from ._specializer import Dims, Specializer

Shapes = dict[str, tuple[int, ...]]

# Of each kind of build.
MAX_BUILDS = 8
# Of the shapes that no build took, and of the recipes that were refused.
MAX_HISTORY = 32
# The bounds that are tried for a size that the data decides.
ROOMS = [1 << bits for bits in range(10, 31, 4)]
DIMENSION, BOUND_PASSED = 3, 5


@dataclass
class Build:
    library: _native.Library
    # The inputs whose values decide a shape, and so are constants here.
    frozen: dict[str, Packed] = field(default_factory=dict)
    # What a build with free dimensions was made from.
    recipe: Options | None = None
    has_variables: bool = False
    has_run: bool = False
    specializer: Specializer | None = None

    @cached_property
    def run(self) -> Callable[[dict[str, Any]], list[Array] | None]:
        return (self.specializer or self.library).run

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


def _specialize(compiler: Compiler, options: Options, general: _native.Library, dims: Dims) -> _native.Library:
    fixed = {name: (size, size) for name, size in dims}
    return compiler.compile(replace(options, dims=options.dims | fixed, expected={}), [general]).library


class Builds:
    def __init__(self, compiler: Compiler, options: Options) -> None:
        self.compiler, self.options = compiler, options
        self.kept: list[Build] = []
        # What an ONNX file says of its interface. The first build then leaves the open dimensions free.
        self.declared: Any = None
        # Whoever gives bounds gets the one build that they asked for, and the same bits from each call.
        self.specializes = not options.dims
        self.seed: int | None = None
        self._met: list[Shapes] = []
        self._unbounded: list[str] = []
        self._room = 0
        self._refused: list[Options] = []

    def run(self, feeds: dict[str, Array]) -> tuple[Build, list[Array]] | None:
        """The outputs from a build that takes `feeds`, if there is one."""
        for build in self.kept:
            if all(name in feeds and pack(feeds[name]) == value for name, value in build.frozen.items()):
                try:
                    if (outputs := build.run(feeds)) is not None:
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
        if failure.args[1] == BOUND_PASSED and self._unbounded:
            if not any(build is other for other in self.kept):
                return True
            if self._room + 1 < len(ROOMS):
                self._room += 1
                self.kept = []
                return True
        # A free extent does not broadcast, for one, where a build for the very shape does.
        return failure.args[1] == DIMENSION and build.recipe is not None

    def add(self, feeds: dict[str, Array]) -> Build:
        """Makes a build that may take `feeds`. One that has no recipe is the last resort."""
        self.kept = [build for build in self.kept if build.has_run or not build.has_variables]
        if any(build.has_variables for build in self.kept):
            raise _native.Error("these inputs do not fit the build that holds the state; give bounds with dim=")
        shapes = {name: array.shape for name, array in feeds.items()}
        met = self._met if shapes in self._met else [*self._met[-MAX_HISTORY:], shapes]
        build = self._general(feeds, met) or self.compile(self._sampled(self.options, feeds, list(feeds)))
        self._met = met
        newest = [build, *self.kept]
        general = [build for build in newest if build.recipe]
        # A new build with free dimensions is likely to take all that the single shapes did.
        single = [] if build.recipe else [build for build in newest if not build.recipe]
        self.kept = single[:MAX_BUILDS] + general[:MAX_BUILDS]
        return build

    def _general(self, feeds: dict[str, Array], met: list[Shapes]) -> Build | None:
        for options in self._recipes(feeds, met):
            recipe = replace(options, expected={})
            if recipe in self._refused or any(build.recipe == recipe for build in self.kept):
                continue
            try:
                return self.compile(options, recipe)
            except _native.Error:
                self._refused = [*self._refused[-MAX_HISTORY:], recipe]
        return None

    def _recipes(self, feeds: dict[str, Array], met: list[Shapes]) -> Iterator[Options]:
        """Options for builds that serve many shapes, the most general first."""
        if self.declared and (options := self._as_declared(feeds)):
            yield options
        if len(met) > 1 and not self.options.dims and not self.options.shapes:
            frozen = [name for name in feeds if any(name in build.frozen for build in self.kept)]
            if (options := self._as_met(met, feeds.keys() - frozen)).expected:
                yield self._sampled(options, feeds, frozen)

    def _as_declared(self, feeds: dict[str, Array]) -> Options | None:
        ports = self.declared["inputs"] + self.declared["overridable"]
        declared = {port["name"]: port.get("stand_in", port)["shape"] for port in ports}
        shapes = declared | self.options.shapes
        if any(shapes.get(name) is None for name in feeds):
            return None
        # Such a name takes its meaning from `shape=`, in the other inputs too.
        renamed = {extent for name in self.options.shapes for extent in declared.get(name) or []}
        expected = {
            f"{name}.{axis}" if extent == "?" else extent: size
            for name in sorted(feeds)
            for axis, (extent, size) in enumerate(zip(shapes[name], feeds[name].shape, strict=False))
            if isinstance(extent, str) and (name in self.options.shapes or extent not in renamed - {"?"})
        }
        overridden = [port["name"] for port in self.declared["overridable"] if port["name"] in feeds]
        fed = list(dict.fromkeys(self.options.feeds + overridden))
        # More can be proved of a dimension that is never empty. A call in which it is brings one more build.
        bounds = {name: (min(size, 1), UNBOUNDED) for name, size in expected.items()}
        return (
            replace(self.options, dims=bounds | self.options.dims, feeds=fed, expected=expected) if expected else None
        )

    def _as_met(self, met: list[Shapes], names: set[str]) -> Options:
        """Options with a dimension for each way that an extent of these inputs has varied."""
        ranks = {name: len(shape) for name, shape in met[-1].items()}
        alike = [shapes for shapes in met if {name: len(shape) for name, shape in shapes.items()} == ranks]
        dims: dict[tuple[int, ...], str] = {}

        def extent(name: str, axis: int) -> int | str:
            seen = tuple(shapes[name][axis] for shapes in alike)
            return seen[0] if len(set(seen)) == 1 else dims.setdefault(seen, f"free{len(dims)}")

        shapes = {name: [extent(name, axis) for axis in range(ranks[name])] for name in sorted(names)}
        bounds = {name: (min(*seen, 1), UNBOUNDED) for seen, name in dims.items()}
        expected = {name: 2 * max(seen) for seen, name in dims.items()}
        return replace(self.options, shapes=shapes, dims=self.options.dims | bounds, expected=expected)

    @staticmethod
    def _sampled(options: Options, feeds: dict[str, Array], names: list[str]) -> Options:
        return replace(options, samples={name: pack(feeds[name]) for name in sorted(names)})

    def compile(self, options: Options, recipe: Options | None = None) -> Build:
        while True:
            roomy = replace(options, dims=options.dims | dict.fromkeys(self._unbounded, (0, ROOMS[self._room])))
            try:
                compiled = self.compiler.compile(roomy, [build.library for build in self.kept])
                break
            except _native.Unbounded as missing:
                if missing.args[1] in self._unbounded:
                    raise
                self._unbounded.append(missing.args[1])
        build = Build(compiled.library, recipe=recipe, has_variables=compiled.has_variables)
        if compiled.is_random and self.seed is not None:
            build.library.reseed(self.seed)
        # Another library would start the variables and the random numbers again.
        if self.specializes and build.signature["dims"] and not (compiled.has_variables or compiled.is_random):
            fix = partial(_specialize, self.compiler, roomy, build.library)
            build.specializer = Specializer(build.library, build.signature, fix)
        inputs = {port["name"] for port in build.signature["inputs"]}
        build.frozen = {name: value for name, value in options.samples.items() if name not in inputs}
        return build
