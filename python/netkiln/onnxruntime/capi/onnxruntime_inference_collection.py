"""Where programs import the session's class from, mostly for annotations."""

from .._binding import IOBinding
from .._session import InferenceSession
from .._values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
