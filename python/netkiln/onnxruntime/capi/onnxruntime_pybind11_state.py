"""Where programs import the exceptions from."""

from .._errors import *  # noqa: F403
from .._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions  # noqa: F401
from .._process import get_all_providers, get_available_providers, get_device  # noqa: F401
from .._session import ModelMetadata, NodeArg  # noqa: F401
