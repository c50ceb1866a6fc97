"""The cache saves reading a model, follows its files, and keeps within its size."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import netkiln
import netkiln.onnxruntime as ort
import numpy as np
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper

SIDE = 512
MEGABYTE = 4 * SIDE * SIDE


def save(path, scale, **options):
    """A model of one megabyte that multiplies by `scale`."""
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", SIDE])] for name in "xy"]
    weights = numpy_helper.from_array(scale * np.eye(SIDE, dtype=np.float32), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "scale", *ports, [weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path, **options)
    settle()
    return path


def settle():
    """The cache takes no notes of a file that has only just been written."""
    time.sleep(0.05)


def scale_of(session, rows=2):
    return session.run(None, {"x": np.ones((rows, SIDE), np.float32)})[0].mean()


def without_reading():
    return patch.multiple(netkiln._native, Model=None, declared=None)


def test_a_warm_start_does_not_read_the_model(tmp_path):
    path = save(tmp_path / "model.onnx", 2)
    assert scale_of(ort.InferenceSession(path)) == scale_of(netkiln.load(path)) == 2
    with without_reading():
        assert scale_of(ort.InferenceSession(path), rows=7) == scale_of(netkiln.load(path)) == 2


def test_a_changed_file_is_read_again_though_its_size_and_time_are_the_same(tmp_path):
    path = save(tmp_path / "model.onnx", 2)
    before = path.stat()
    assert scale_of(ort.InferenceSession(path)) == 2
    os.utime(save(path, 3), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scale_of(ort.InferenceSession(path)) == 3


def test_changed_external_data_is_read_again(tmp_path):
    path = save(tmp_path / "model.onnx", 2, save_as_external_data=True, location="weights")
    assert scale_of(ort.InferenceSession(path)) == 2
    (5 * np.eye(SIDE, dtype=np.float32)).tofile(tmp_path / "weights")
    assert scale_of(ort.InferenceSession(path)) == 5


def test_a_value_that_decides_a_shape_is_part_of_the_key():
    text = '<ir_version: 9, opset_import: ["" : 20]> g (float[6] x, int64[2] to) => (float[] y) { y = Reshape(x, to) }'
    model = onnx.parser.parse_model(text).SerializeToString()

    def check(fill):
        for shape in [(2, 3), (3, 2)]:
            (y,) = netkiln.load(model).run(None, {"x": np.full(6, fill, np.float32), "to": np.array(shape)})
            assert y.tolist() == np.full(shape, fill).tolist()

    check(1)
    with without_reading():
        check(2)


def test_what_has_gone_unused_for_longest_is_removed(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("NETKILN_CACHE_MB", "3")
    (cache / "mine.so").write_text("not the cache's")
    paths = {scale: save(tmp_path / f"{scale}.onnx", scale) for scale in [1, 2, 3]}
    sessions = {}
    for scale in [1, 2, 1, 3]:
        assert scale_of(sessions.setdefault(scale, ort.InferenceSession(paths[scale]))) == scale
        assert scale_of(ort.InferenceSession(paths[scale])) == scale
        settle()
    assert sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) <= 3 * MEGABYTE
    with without_reading():
        assert [scale_of(ort.InferenceSession(paths[scale])) for scale in [1, 3]] == [1, 3]
        assert scale_of(sessions[2]) == 2
    assert scale_of(ort.InferenceSession(paths[2])) == 2
    assert (cache / "mine.so").exists()


def test_processes_may_fill_and_trim_it_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("NETKILN_CACHE_MB", "2")
    paths = [save(tmp_path / f"{scale}.onnx", scale) for scale in range(3)]
    program = f"""
import sys, netkiln, numpy
for scale, path in 4 * list(enumerate(sys.argv[1:])):
    assert netkiln.load(path).run(None, dict(x=numpy.ones((2, {SIDE}), numpy.float32)))[0].mean() == scale
"""
    processes = [subprocess.Popen([sys.executable, "-c", program, *paths]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]


def test_where_it_is_and_when_there_is_none(tmp_path, monkeypatch):
    path, folder = save(tmp_path / "model.onnx", 2), tmp_path / "caches/netkiln"
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder.parent))
    for setting in ["", str(path / "cannot be made")]:
        monkeypatch.setenv("NETKILN_CACHE_DIR", setting)
        assert scale_of(netkiln.load(path)) == 2
    monkeypatch.delenv("NETKILN_CACHE_DIR")
    assert scale_of(netkiln.load(path, cache_dir=None)) == 2
    assert not folder.exists()
    folder.mkdir(parents=True)
    for mode, builds in [(0o777, 0), (0o700, 1)]:
        folder.chmod(mode)
        assert scale_of(netkiln.load(path)) == 2
        assert len(list(folder.glob("*.so"))) == builds


@pytest.fixture
def interruptible():
    """A shell has its background jobs ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_an_interrupt_does_not_wait_for_the_compiler(tmp_path, interruptible):
    session, released, ended = netkiln.load(save(tmp_path / "model.onnx", 2)), threading.Event(), threading.Event()

    def compile_for_long(*arguments):
        os.kill(os.getpid(), signal.SIGINT)
        try:
            released.wait(60)
        finally:
            ended.set()
        raise RuntimeError("nobody waits for this")

    with patch.object(netkiln._native, "Model", compile_for_long), pytest.raises(KeyboardInterrupt):
        scale_of(session)
    assert not ended.is_set()
    released.set()
    assert scale_of(session) == 2


@pytest.mark.parametrize("stage", ["reading", "building"])
def test_an_interrupt_stops_the_compiler(tmp_path, interruptible, stage):
    path, read, raised, ended = (
        save(tmp_path / "model.onnx", 2),
        netkiln._native.Model,
        threading.Event(),
        queue.Queue(),
    )

    def interrupted(work, *arguments):
        os.kill(os.getpid(), signal.SIGINT)
        raised.wait(60)
        try:
            ended.put(work(*arguments))
        except KeyboardInterrupt:
            ended.put("cancelled")

    def read_for_building(*arguments):
        return SimpleNamespace(build=partial(interrupted, read(*arguments).build))

    model = partial(interrupted, read) if stage == "reading" else read_for_building
    with patch.object(netkiln._native, "Model", model), pytest.raises(KeyboardInterrupt):
        netkiln.build(path, tmp_path / "libmodel.so")
    raised.set()
    assert ended.get(timeout=60) == "cancelled"
    assert list(tmp_path.iterdir()) == [path]
