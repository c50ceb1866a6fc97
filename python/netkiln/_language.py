"""Text from a language model."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._interrupt import interruptibly
from ._placement import Device, Placement, Precision


class LanguageModel:
    """A GGUF file or a Hugging Face folder, compiled for this machine.

    `context` is the room of the cache in tokens, and `weights` rounds the weights as `--weights` does.
    `device`, `precision` and `gpu` are the flags of those names.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        *,
        threads: int | None = None,
        context: int | None = None,
        weights: Literal["f16", "int8", "int4"] | None = None,
        device: Device = "cpu",
        precision: Precision = "f32",
        gpu: int = 0,
    ) -> None:
        placement = Placement(device, precision, gpu)
        self._model = interruptibly(
            lambda: _native.LanguageModel(Path(model), threads, context, weights, placement, Path(_native.__file__))
        )

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, str]],
        *,
        max_tokens: int | None = None,
        temperature: float = 0.8,
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.05,
        repeat_penalty: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[str]:
        """The pieces of text that continue a string, or that answer a list of messages with a `role` and `content`."""
        given = prompt if isinstance(prompt, str) else [(each["role"], each["content"]) for each in prompt]
        reply = self._model.reply(given, (repeat_penalty, top_k, top_p, min_p, temperature), seed, max_tokens)
        return (piece for piece in iter(reply.next, None) if piece)

    def tokenize(self, text: str) -> list[int]:
        """The tokens that `generate` makes of a string."""
        return self._model.tokenize(text)

    def logits(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """For the token after these. What the last call had of their beginning is not computed again."""
        return self._model.logits(list(tokens))
