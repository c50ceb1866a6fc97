"""A model that runs as ONNX Runtime's `InferenceSession` does."""

import os
import re
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from numpy.typing import ArrayLike

from . import _native
from ._builds import Build, Builds
from ._cache import Cache
from ._compiler import Compiler
from ._containers import Encoder, encoders
from ._cores import physical_cores
from ._options import CHANGING_OPERATORS, KEEPING_PORTS, Array, ModelOptions, Options, dense, listed
from ._placement import Device, Placement, Precision

if TYPE_CHECKING:
    from ._fallback import Fallback

ONNX_TYPES = {"float32": "float", "float64": "double"}
# Loading a library runs it, so `model.so.onnx` must not pass for one.
LIBRARY_NAME = re.compile(r"\.so(\.[0-9]+)*\Z")


@dataclass(frozen=True)
class Port:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class Metadata:
    """All but the map are known only of an ONNX file."""

    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0


def ports(listed: list[Any]) -> list[Port]:
    def port(entry: Any) -> Port:
        extents = entry.get("stand_in", entry)["shape"] if entry.get("type") == "tensor(string)" else entry["shape"]
        shape = [None if extent == "?" else extent for extent in extents or []]
        spelling = entry.get("type") or f"tensor({ONNX_TYPES.get(entry['dtype'], entry['dtype'])})"
        return Port(entry["name"], spelling, shape)

    return [port(entry) for entry in listed]


def _cache(folder: str | os.PathLike[str] | bool | None) -> Cache | None:
    if folder is None or isinstance(folder, bool):
        return Cache.default() if folder else None
    return Cache(Path(folder))


class Session:
    """Compiles a model for the inputs that it is given, and runs it.

    `model` is a path, the bytes of a file, or the path of a `.so` that Netkiln built (under `name`, if that is not its
    default). Builds are kept from process to process in `cache_dir`: a folder, `True` for the user's own cache, or
    `None`. With `threads=0` it takes a thread for each physical core. `device`, `precision` and `gpu` are the
    command line's flags.

    With `fallback="onnxruntime"`, that runs the nodes of an ONNX model that Netkiln cannot compile, and those whose
    name or operator matches a pattern in `keep_out`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        *,
        threads: int = 1,
        device: Device = "cpu",
        precision: Precision = "f32",
        gpu: int = 0,
        cache_dir: str | os.PathLike[str] | bool | None = True,
        name: str | None = None,
        fallback: Literal["onnxruntime"] | None = None,
        keep_out: str | Sequence[str] = (),
        **options: Unpack[ModelOptions],
    ) -> None:
        source = model if isinstance(model, bytes) else Path(model).absolute()
        alike = partial(Session, source, threads=threads, cache_dir=cache_dir, name=name, **options)
        alike, placement = (
            partial(alike, device=device, precision=precision, gpu=gpu),
            Placement(device, precision, gpu),
        )
        self._again = partial(alike, fallback=fallback, keep_out=keep_out)
        threads = threads or physical_cores()
        compiler = Compiler(source, threads, placement, _cache(cache_dir))
        self._builds = Builds(compiler, Options.of(**options))
        self._locks: dict[int, threading.Lock] = {}
        self._is_built = isinstance(source, Path) and bool(LIBRARY_NAME.search(source.name))
        # The build that ran last, and how many inputs it takes.
        self._last: tuple[Build, int] | None = None
        self._declared = None
        if isinstance(source, Path) and self._is_built:
            if placement.code != Placement().code:
                raise _native.Error("a library's device and precision were settled when it was built")
            self._builds.kept = [Build(_native.Library.open(source, name, threads, placement))]
        elif declared := compiler.declared():
            self._builds.declared = declared
            self._declared = declared if options.keys() <= KEEPING_PORTS else None
            if declared["unsupported"] and not fallback and not options.keys() & CHANGING_OPERATORS:
                raise _native.Error(declared["unsupported"])
        self._fallback: Fallback | None = None
        if fallback not in (None, "onnxruntime") or (keep_out and not fallback):
            raise _native.Error('fallback can only be "onnxruntime", and keep_out needs it')
        if fallback:
            if others := options.keys() - {"ops", "weights"}:
                raise _native.Error(
                    f"a model that falls back takes its shapes from each call, and not {sorted(others)}"
                )
            from . import _fallback  # It needs onnx and onnxruntime, which nothing else does.

            definitions = self._builds.options.definitions
            self._fallback = _fallback.Fallback(
                source, listed(keep_out), definitions, threads, lambda feed, fetch: alike(feed=feed, fetch=fetch)
            )

    @property
    def clusters(self) -> list[dict[str, Any]]:
        """The parts of a model that falls back, as `netkiln explain --fallback --json` has them. Runs may add cuts."""
        return self._fallback.parts if self._fallback else []

    @property
    def device(self) -> str | None:
        """The name of the GPU that it runs on, or `cpu`. It is `None` until something has been compiled."""
        return self._builds.kept[0].library.device() if self._builds.kept else None

    def __reduce__(self) -> tuple[Any, tuple[()]]:
        return self._again, ()

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike], run_options: object = None
    ) -> list[Any]:
        """The named outputs, or all of them."""
        outputs: list[Any] | None = None
        last = self._last
        if last and type(input_feed) is dict and len(input_feed) == last[1]:
            build = last[0]
            try:
                outputs = build.run(input_feed)
            except _native.Status as failure:
                if not self._builds.can_mend(build, failure):
                    raise
        if outputs is None:
            if self._fallback:
                return self._fallback.run(output_names, input_feed)
            build, outputs = self._find_and_run(self._arrays(input_feed))
        for place, decode in build.decoders.items():
            outputs[place] = decode(outputs[place])
        if not output_names:
            return outputs
        places = build.output_places
        try:
            return [outputs[places[name]] for name in output_names]
        except KeyError:
            unknown = [name for name in output_names if name not in places]
            hint = _native.did_you_mean(unknown[0], list(places))
            raise _native.Error(f"{unknown} are not among the outputs, which are {list(places)}{hint}") from None

    def _arrays(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        return {name: self._encoders.get(name, dense)(value) for name, value in feeds.items()}

    @cached_property
    def _encoders(self) -> dict[str, Encoder]:
        if declared := self._builds.declared:
            return encoders(declared["inputs"], declared["meanings"])
        signature = self._builds.kept[0].signature if self._is_built else {"inputs": []}
        return encoders(signature["inputs"], signature.get("metadata", {}))

    def _find_and_run(self, feeds: dict[str, Array]) -> tuple[Build, list[Array]]:
        if missing := [port["name"] for port in self._known_inputs() if port["name"] not in feeds]:
            raise _native.Error(f"the inputs {missing} are not given")
        found = self._builds.run(feeds)
        # A forked child may inherit a lock that is held, so each process has its own.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            while not (found := found or self._builds.run(feeds)):
                build = self._builds.kept[0] if self._is_built else self._builds.add(feeds)
                if not build.recipe and (misfit := build.misfit(feeds)):
                    raise _native.Error(misfit)
        build = found[0]
        # A build lacks the inputs that nothing reads once another tensor is fed.
        known = {port["name"] for port in build.signature["inputs"] + self._known_inputs()}
        if unknown := feeds.keys() - known - build.frozen.keys():
            raise _native.Error(f"{sorted(unknown)} are not inputs of the model")
        self._last = None if build.frozen else (build, len(feeds))
        return found

    def _known_inputs(self) -> Any:
        return self._declared["inputs"] if self._declared else []

    def run_batch(self, feeds: Iterable[Mapping[str, ArrayLike]], replicas: int | None = None) -> list[list[Array]]:
        """Each feed's outputs, in order. The replicas run at once, and share the weights."""
        from concurrent.futures import ThreadPoolExecutor  # Importing it would take a good part of a warm start.

        with ThreadPoolExecutor(replicas or max(1, (os.cpu_count() or 1) // self._builds.compiler.threads)) as pool:
            return list(pool.map(partial(self.run, None), feeds))

    def reset(self) -> None:
        """Gives the model's variables their first values again."""
        for build in self._builds.kept:
            build.library.reset()

    def state_dims(self) -> dict[str, int]:
        """The extents of the variables that grow, such as the length of a cache. There are none before a call."""
        if not self._builds.kept:
            return {}
        build = self._builds.kept[0]
        names = [dim["name"] for dim in build.signature.get("state_dims", [])]
        return dict(zip(names, build.library.state_dims(), strict=False))

    def rewind(self, dims: Mapping[str, int]) -> None:
        """Sets some of those extents back, which forgets what was appended since."""
        now = self.state_dims()
        if unknown := dims.keys() - now.keys():
            raise _native.Error(f"{sorted(unknown)} are not among the variables' dimensions, which are {list(now)}")
        if now:
            self._builds.kept[0].library.rewind(list((now | dict(dims)).values()))

    @cached_property
    def _interface(self) -> Any:
        if not self._declared and not self._builds.kept:
            self._builds.kept = [self._builds.compile(self._builds.options)]
        return self._declared or self._builds.kept[0].signature

    def get_inputs(self) -> list[Port]:
        return ports(self._interface["inputs"])

    def get_outputs(self) -> list[Port]:
        return ports(self._interface["outputs"])

    def get_modelmeta(self) -> Metadata:
        return Metadata(self._interface.get("metadata", {}), **self._interface.get("about", {}))

    def get_providers(self) -> list[str]:
        return ["CPUExecutionProvider"]


class FreeSession(Session):
    """A session of an ONNX model that only ever uses its general build, so that equal calls give equal bits.

    `dims` and `initializers` may name what the model does not have. Calls give the initializers in `fed`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        threads: int,
        dims: Mapping[str, int] | None = None,
        initializers: Mapping[str, Array] | None = None,
        seed: int | None = None,
        fed: Collection[str] = (),
    ) -> None:
        super().__init__(model, threads=threads)
        if not self._declared:
            raise _native.Error("it is not an ONNX model")
        self.declared: Any = self._declared
        # ONNX Runtime takes such weights to be in the order of the CPU that it runs on.
        fixed = {"nchwc_block": _native.channel_block()} if self.declared["needs_block_size"] else {}
        for port in self.declared["inputs"] + self.declared["outputs"]:
            for axis, extent in enumerate(port["shape"] or []):
                if dims and extent in dims:
                    port["shape"][axis], fixed[extent] = dims[extent], dims[extent]
        constant = set(self.declared["initializers"]).difference(fed)
        replaced = {name: value for name, value in (initializers or {}).items() if name in constant}
        self._builds.options = Options.of(dim=fixed, feed=list(replaced), const=replaced)
        self._builds.specializes, self._builds.seed = False, seed
