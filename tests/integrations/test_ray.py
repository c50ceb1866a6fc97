from collections import Counter
from pathlib import Path

import netkiln
import numpy as np
import pytest
import with_ray

DIGITS = Path(__file__).parents[2] / "examples" / "digits" / "digits.onnx"


@pytest.fixture
def local_ray(monkeypatch):
    # The actors import the example by its name.
    monkeypatch.setenv("PYTHONPATH", str(Path(with_ray.__file__).parent))
    with with_ray.local_ray(num_cpus=3, object_store_memory=200 << 20):
        assert [node["NodeManagerAddress"] for node in with_ray.ray.nodes()] == ["127.0.0.1"]
        yield


def test_actors_count_what_one_process_does(local_ray):
    images = np.random.default_rng(0).uniform(0, 16, (1000, 1, 8, 8)).astype(np.float32)
    expected = Counter(netkiln.load(DIGITS).run(None, {"image": images})[0].argmax(axis=1).tolist())
    assert len(expected) > 1
    assert with_ray.count_digits(DIGITS, images) == expected
