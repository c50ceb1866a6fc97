"""Classifies many digits with Ray Data. The session pickles, so each actor compiles the model for its own CPU.

    pip install "ray[data]"
    python with_ray.py ../digits/digits.onnx ../digits/sample.npy

It uses the Ray that is running, or else starts one.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import netkiln
import numpy as np
import ray
from numpy.typing import NDArray

BATCH = 64


class Classify:
    def __init__(self, session: netkiln.Session) -> None:
        self.session = session

    def __call__(self, batch: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        (probabilities,) = self.session.run(None, {"image": batch["data"]})
        return {"digit": probabilities.argmax(axis=1)}


def count_digits(model: Path, images: NDArray[np.float32]) -> Counter[int]:
    # From bytes, so that other machines need no copy of the file.
    session = netkiln.load(model.read_bytes(), dim={"batch": (1, BATCH)})
    digits = ray.data.from_numpy(np.array_split(images, 4)).map_batches(
        Classify, fn_constructor_args=(session,), batch_size=BATCH, compute=ray.data.ActorPoolStrategy(size=2)
    )
    return Counter(int(row["digit"]) for row in digits.iter_rows())


if __name__ == "__main__":
    print(count_digits(Path(sys.argv[1]), np.load(sys.argv[2]).repeat(1000, axis=0)))
