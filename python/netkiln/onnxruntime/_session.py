"""`InferenceSession`."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .. import _native
from .._session import Metadata, Port, ports
from . import _errors
from ._binding import IOBinding
from ._feeds import CheckingSession
from ._options import RunOptions, SessionOptions
from ._process import CPU, present_seed
from ._values import OrtValue

ModelMetadata, NodeArg = Metadata, Port
Providers = Sequence[str | tuple[str, dict[Any, Any]]]

# The status of an index in the data that is out of range.
INDEX = 4


def _check_providers(providers: Providers | None, options: Sequence[dict[Any, Any]] | None) -> None:
    if providers is None:
        return
    if options is not None and len(options) != len(providers):
        raise ValueError("providers and provider_options must be equally long")
    for provider in [providers] if isinstance(providers, str) else providers:
        if (name := provider if isinstance(provider, str) else provider[0]) != CPU:
            warnings.warn(f"{name} is not available, so the model runs on {CPU}", stacklevel=3)


def _translated(error: _native.Error) -> Exception:
    message = error.args[0]
    if isinstance(error, _native.Status):
        return (_errors.InvalidArgument if error.args[1] == INDEX else _errors.Fail)(message)
    return (_errors.NotImplemented if "not supported" in message else _errors.Fail)(message)


class InferenceSession:
    """A missing operator is refused at once. Compiling waits for the first call, and so does any other refusal."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        if self._model_path is not None and not os.path.exists(self._model_path):
            raise _errors.NoSuchFile(f"there is no file {self._model_path}")
        _check_providers(providers, provider_options)
        self._options = options = sess_options or SessionOptions()
        for name in ["enable_profiling", "optimized_model_filepath"]:
            if getattr(options, name):
                warnings.warn(f"Netkiln writes no file for {name}", stacklevel=2)
        initializers = {name: value.numpy().copy() for name, value in options._initializers.items()}
        threads, dims = max(options.intra_op_num_threads, 0), dict(options._dims)
        self._open = partial(CheckingSession, path_or_bytes, threads, dims, initializers, present_seed())
        try:
            self._plain = self._open()
        except _native.Error as error:
            is_lacking = "operators that are not supported" in str(error)
            raise (_errors.NotImplemented if is_lacking else _errors.InvalidProtobuf)(str(error)) from None
        if unknown := options._external.difference(self._plain.declared["initializers"]):
            raise _errors.Fail(f"the model has no initializers {sorted(unknown)} to replace")
        self._outputs = {port["name"] for port in self._plain.declared["outputs"]}
        self._overridable = {port["name"] for port in self._plain.declared["overridable"]}
        # An initializer is a constant unless it is fed, so each set of fed ones has builds of its own.
        self._overriding = {frozenset[str](): self._plain}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them."""
        if run_options and run_options.terminate:
            raise _errors.Fail("the call was stopped, since `terminate` is set")
        if output_names and not self._outputs.issuperset(output_names):
            unknown = [name for name in output_names if name not in self._outputs]
            raise _errors.InvalidArgument(f"{unknown} are not among the outputs, which are {sorted(self._outputs)}")
        try:
            return (self._session_for(input_feed) if self._overridable else self._plain).run(output_names, input_feed)
        except _native.Error as error:
            raise _translated(error) from None

    def _session_for(self, feeds: Mapping[str, Any]) -> CheckingSession:
        fed = frozenset(name for name, value in feeds.items() if name in self._overridable and value is not None)
        if fed not in self._overriding:
            self._overriding[fed] = self._open(fed=fed)
        return self._overriding[fed]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(output) for output in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, message)` from another thread. The message is empty on success."""
        feeds = dict(input_feed)

        def run() -> None:
            try:
                outputs, message = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=run).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise ValueError("the binding belongs to another session")
        iobinding._run(run_options)

    def get_inputs(self) -> list[Port]:
        return self._plain.get_inputs()

    def get_outputs(self) -> list[Port]:
        return self._plain.get_outputs()

    def get_overridable_initializers(self) -> list[Port]:
        return ports(self._plain.declared["overridable"])

    def get_modelmeta(self) -> Metadata:
        return self._plain.get_modelmeta()

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[dict[Any, Any]] | None = None
    ) -> None:
        _check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty since none is written."""
        return ""
