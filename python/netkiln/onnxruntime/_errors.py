"""ONNX Runtime's exceptions. Those without a description are never raised, but programs name them."""


class Fail(Exception):
    """The model could not be compiled, or a call failed."""


class InvalidArgument(Exception):
    """An input, an output or an index in the data does not fit the model."""


class NoSuchFile(Exception):
    """The model's file is not there."""


class InvalidProtobuf(Exception):
    """The file is no ONNX model."""


class NotImplemented(Exception):
    """Netkiln lacks an operator or an option."""


class EPFail(Exception): ...


class EngineError(Exception): ...


class InvalidGraph(Exception): ...


class ModelLoaded(Exception): ...


class NoModel(Exception): ...


class NotFound(Exception): ...


class RuntimeException(Exception): ...
