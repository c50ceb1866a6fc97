"""Classifies many digits with Ray Data. The session pickles, so each actor compiles the model for its own CPU.

    pip install "ray[data]"
    python with_ray.py ../digits/digits.onnx ../digits/sample.npy

It uses the cluster that RAY_ADDRESS names, or else starts a Ray that contacts nothing outside this machine.
"""

import os
import site
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import netkiln
import numpy as np
from numpy.typing import NDArray

# Ray reads these as it is imported. The second keeps it on the loopback address, on any system.
if "RAY_ADDRESS" not in os.environ:
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import ray

BATCH = 64


@contextmanager
def local_ray(**options: Any) -> Iterator[None]:
    # Even with reporting and the dashboard off, Ray asks the clouds' metadata services where it is, unless a file in
    # its home folder tells it. It also asks about any TPU that it finds.
    with TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        with patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
            ray.init(address="local", resources={"TPU": 0}, include_dashboard=False, **options)
            try:
                yield
            finally:
                ray.shutdown()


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
    # Two actors, and room for the tasks that feed them.
    with nullcontext() if "RAY_ADDRESS" in os.environ else local_ray(num_cpus=3):
        print(count_digits(Path(sys.argv[1]), np.load(sys.argv[2]).repeat(1000, axis=0)))
