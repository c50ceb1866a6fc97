"""What a model runs on."""

from dataclasses import dataclass
from typing import Literal, get_args

from ._native import Error

Device = Literal["cpu", "gpu", "gpu,cpu"]
Precision = Literal["f32", "f16", "bf16"]


@dataclass(frozen=True)
class Placement:
    """Each is the command line's flag of that name. With `gpu=0`, a session takes the best."""

    device: Device = "cpu"
    precision: Precision = "f32"
    gpu: int = 0

    def __post_init__(self) -> None:
        for name, given, known in [("device", self.device, Device), ("precision", self.precision, Precision)]:
            if given not in get_args(known):
                raise Error(f"{name} can be {' or '.join(map(repr, get_args(known)))}, not {given!r}")
        if not 0 <= self.gpu < 1 << 16:
            raise Error(f"gpu must be one of the numbers that `netkiln devices` lists, not {self.gpu}")

    @property
    def code(self) -> tuple[str, str]:
        """What a build depends on."""
        return self.device, self.precision
