from collections import Counter
from pathlib import Path

import netkiln
import numpy as np
import pytest
import ray
import with_ray

DIGITS = Path(__file__).parents[2] / "examples" / "digits" / "digits.onnx"


@pytest.fixture
def local_ray(tmp_path, monkeypatch):
    # Even with reporting and the dashboard off, Ray asks the clouds' metadata services where it is, unless this file
    # tells it. It also asks about any TPU that it finds.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    # The actors import the example by its name.
    monkeypatch.setenv("PYTHONPATH", str(Path(with_ray.__file__).parent))
    ray.init(address="local", num_cpus=3, resources={"TPU": 0}, include_dashboard=False, object_store_memory=200 << 20)
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    yield
    ray.shutdown()


def test_actors_count_what_one_process_does(local_ray):
    images = np.random.default_rng(0).uniform(0, 16, (1000, 1, 8, 8)).astype(np.float32)
    expected = Counter(netkiln.load(DIGITS).run(None, {"image": images})[0].argmax(axis=1).tolist())
    assert len(expected) > 1
    assert with_ray.count_digits(DIGITS, images) == expected
