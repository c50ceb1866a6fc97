"""`netkiln.onnxruntime` does what ONNX Runtime does. Most tests here run on both."""

import os
import queue
import subprocess
import sys
from pathlib import Path

import netkiln.onnxruntime
import numpy as np
import onnx.parser
import onnxruntime
import pytest

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.onnx"
X = np.float32([[1, 2], [3, 4]])


def model_of(text):
    return onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 20, "ai.onnx.ml" : 3]>' + text
    ).SerializeToString()


SHIFT = model_of("""g (float[n, 2] x, float[2] by) => (float[n, 2] y, float[n, 2] z) <float[2] by = {10, 20}> {
  y = Add(x, by)
  z = Neg(x)
}""")


@pytest.fixture(params=[netkiln.onnxruntime, onnxruntime], ids=["netkiln", "onnxruntime"])
def ort(request):
    return request.param


def errors_of(ort):
    return ort.capi.onnxruntime_pybind11_state


def lists(arrays):
    return [array.tolist() for array in arrays]


def test_a_session_describes_itself(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 2, ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(SHIFT, options, [("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    ports = session.get_inputs() + session.get_overridable_initializers() + session.get_outputs()[:1]
    assert [(port.name, port.shape) for port in ports] == [("x", ["n", 2]), ("by", [2]), ("y", ["n", 2])]
    assert {port.type for port in ports} == {"tensor(float)"}
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert session.get_modelmeta().graph_name == "g"
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_the_options_have_the_same_fields_and_defaults():
    for kind in ["SessionOptions", "RunOptions"]:
        ours, theirs = getattr(netkiln.onnxruntime, kind)(), getattr(onnxruntime, kind)()
        for name in (name for name in dir(theirs) if name[0] != "_" and not callable(getattr(theirs, name))):
            value = getattr(theirs, name)
            assert getattr(ours, name) == getattr(value, "value", value), name


def test_inputs_take_many_forms(ort):
    session = ort.InferenceSession(SHIFT)
    for x in [X, [[1, 2], [3, 4]], np.asfortranarray(X), ort.OrtValue.ortvalue_from_numpy(X)]:
        assert lists(session.run(["z", "y"], {"x": x, "unknown": None})) == [(-X).tolist(), [[11, 22], [13, 24]]]


def test_a_scalar_may_have_an_axis(ort):
    session = ort.InferenceSession(model_of("g (float[n, 2] x, float k) => (float[n, 2] y) { y = Mul(x, k) }"))
    for k in [np.array(2, np.float32), np.float32([2])]:
        assert lists(session.run(None, {"x": X, "k": k})) == [(2 * X).tolist()]


def test_an_initializer_is_overridden_only_while_it_is_fed(ort):
    session = ort.InferenceSession(SHIFT)
    for by in [None, [1, 1], [2, 5], None]:
        feeds = {"x": X} | ({"by": np.float32(by)} if by else {})
        assert lists(session.run(["y"], feeds)) == [(X + (by or [10, 20])).tolist()]


def test_sequences_and_maps(ort):
    session = ort.InferenceSession(
        model_of("""g (seq(float[2]) rows) => (seq(map(string, float)) named, seq(float[2]) same) {
      table = ConcatFromSequence <axis = 0, new_axis = 1> (rows)
      named = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b"]> (table)
      same = SplitToSequence <keepdims = 0> (table)
    }""")
    )
    named, same = session.run(None, {"rows": list(X)})
    assert (named, type(same), lists(same)) == ([{"a": 1, "b": 2}, {"a": 3, "b": 4}], list, X.tolist())


def test_mistakes_raise_the_same_classes(ort, tmp_path):
    session, errors, stopped = ort.InferenceSession(SHIFT), errors_of(ort), ort.RunOptions()
    stopped.terminate = True
    gather = ort.InferenceSession(model_of("g (float[n, 2] x, int64[k] i) => (float[k, 2] y) { y = Gather(x, i) }"))
    session.run(None, {"x": X})
    for kind, mistake in [
        (ValueError, lambda: session.run(None, {})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X.astype(np.float64)})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X[0]})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X[:, :1]})),
        (errors.InvalidArgument, lambda: session.run(None, {"x": X, "other": X})),
        (errors.InvalidArgument, lambda: session.run(["other"], {"x": X})),
        (errors.InvalidArgument, lambda: gather.run(None, {"x": X, "i": np.array([2])})),
        (errors.Fail, lambda: session.run(None, {"x": X}, stopped)),
        (errors.NoSuchFile, lambda: ort.InferenceSession(tmp_path / "absent.onnx")),
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(b"no model")),
        (TypeError, lambda: ort.InferenceSession(7)),
    ]:
        with pytest.raises(kind):
            mistake()


def test_a_dimension_can_be_fixed(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_name("absent", 2)
    session = ort.InferenceSession(SHIFT, options)
    assert session.get_inputs()[0].shape == [2, 2]
    assert lists(session.run(["z"], {"x": X})) == [(-X).tolist()]
    with pytest.raises(errors_of(ort).InvalidArgument):
        session.run(None, {"x": X[:1]})


def test_what_could_change_an_answer_is_refused_by_name():
    ort = netkiln.onnxruntime
    strange = model_of("g (float[n, 2] x) => (float[n, 2] y) { y = Strange(x) }")
    for name, attempt in [
        ("register_custom_ops_library", lambda: ort.SessionOptions().register_custom_ops_library("libops.so")),
        ("ep.context_enable", lambda: ort.SessionOptions().add_session_config_entry("ep.context_enable", "1")),
        ("add_active_adapter", lambda: ort.RunOptions().add_active_adapter(None)),
        ("Strange", lambda: ort.InferenceSession(strange)),
    ]:
        with pytest.raises(errors_of(ort).NotImplemented, match=name):
            attempt()


def test_an_initializer_is_replaced(ort):
    model = model_of("g (float[n, 2] x, float unread) => (float[n, 2] y) <float[2] by = {10, 20}> { y = Add(x, by) }")
    for by in [np.float32([1, 2]), np.float32([3, 5])]:
        options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(by)
        for name in ["by", "absent"]:
            options.add_initializer(name, value)
        session = ort.InferenceSession(model, options)
        assert lists(session.run(None, {"x": X, "unread": np.array(0, np.float32)})) == [(X + by).tolist()]


def test_external_data_is_given_from_memory(ort):
    model = onnx.load_from_string(model_of("g (float[n, 2] x) => (float[n, 2] y) { y = Mul(x, by) }"))
    by = model.graph.initializer.add(name="by", dims=[2], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    by.external_data.add(key="location", value="absent.data")
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(X[1])
    options.add_external_initializers(["by"], [value])
    assert lists(ort.InferenceSession(model.SerializeToString(), options).run(None, {"x": X})) == [(X * X[1]).tolist()]
    with pytest.raises(errors_of(ort).Fail):
        ort.InferenceSession(model_of("g (float[2] x) => (float[2] y) { y = Neg(x) }"), options)


def test_a_seed_decides_the_random_numbers(ort, monkeypatch):
    monkeypatch.setattr(netkiln.onnxruntime._process, "_seed", None)

    def draws(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(model_of("g (float[n, 2] x) => (float[n, 2] y) { y = RandomUniformLike(x) }"))
        return [lists(session.run(None, {"x": X})) for _ in range(2)]

    first = draws(1)
    assert draws(1) == first != draws(2) and first[0] != first[1]


def test_strings_and_dictionaries_as_inputs(ort):
    session = ort.InferenceSession(
        model_of("""g (string[n] colour, map(string, float) sizes) => (float[n, 2] hot, float[1, 2] row) {
      hot = ai.onnx.ml.OneHotEncoder <cats_strings = ["red", "grün"]> (colour)
      row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["b", "a"]> (sizes)
    }""")
    )
    assert [(port.type, port.shape) for port in session.get_inputs()][:1] == [("tensor(string)", ["n"])]
    words = ["grün", "pink", "red"]
    for colour in [np.array(words), np.array(words, object), words]:
        outputs = session.run(None, {"colour": colour, "sizes": {"a": 2.0, "z": 1.0}})
        assert lists(outputs) == [[[0, 1], [0, 0], [1, 0]], [[0, 2]]]
    with pytest.raises(errors_of(ort).InvalidArgument):
        session.run(None, {"colour": X[0], "sizes": {"a": 2.0}})


def test_a_model_that_onnx_runtime_optimized_on_this_cpu(tmp_path):
    """Its channels fill blocks of either size, so only the CPU tells how its weights are ordered."""
    model = onnx.load_from_string(model_of("g (float[1, 32, 4, 4] x) => (float[1, 32, 3, 3] y) { y = Conv(x, w) }"))
    random, options = np.random.default_rng(0), onnxruntime.SessionOptions()
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.random((32, 32, 2, 2), np.float32), "w"))
    options.optimized_model_filepath = path = str(tmp_path / "optimized.onnx")
    feeds = {"x": random.random((1, 32, 4, 4), np.float32)}
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    np.testing.assert_allclose(netkiln.onnxruntime.InferenceSession(path).run(None, feeds), expected, rtol=1e-5)
    with pytest.raises(netkiln.Error, match="--dim nchwc_block=16 if"):
        netkiln.load(path).run(None, feeds)


def test_values(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 2], "tensor(float)", 1)
    assert (value.data_ptr(), value.device_name(), value.is_tensor()) == (x.ctypes.data, "cpu", True)
    value.update_inplace(2 * X)
    (z,) = ort.InferenceSession(SHIFT).run_with_ort_values(["z"], {"x": value})
    assert lists([x, z.numpy(), np.from_dlpack(z)]) == lists([2 * X, -2 * X, -2 * X])


def test_bound_memory_is_read_and_written_at_each_call(ort):
    session, x, y = ort.InferenceSession(SHIFT), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert lists([y, *binding.copy_outputs_to_cpu()]) == lists([x + [10, 20], -x, y])
    binding.bind_cpu_input("x", X[:1])
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_a_call_in_the_background(ort):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(SHIFT, options)
    session.run_async(["z"], {"x": X}, lambda outputs, *rest: answers.put((lists(outputs), *rest)), "mine")
    assert answers.get(timeout=60) == ([(-X).tolist()], "mine", "")


def test_free_sizes_broadcast(ort):
    session = ort.InferenceSession(model_of("g (float[n, 2] x, float[m, 2] z) => (float[?, 2] y) { y = Add(x, z) }"))
    for rows, others in [(2, 2), *((rows, 1) for rows in range(2, 9)), (1, 3), (5, 5)]:
        x, z = np.ones((rows, 2), np.float32), np.arange(2 * others, dtype=np.float32).reshape(-1, 2)
        assert lists(session.run(None, {"x": x, "z": z})) == [(x + z).tolist()]
    with pytest.raises(errors_of(ort).Fail):
        session.run(None, {"x": X, "z": np.ones((3, 2), np.float32)})


def test_a_model_that_needs_its_shapes_is_built_for_each(ort):
    session = ort.InferenceSession(model_of("g (float[n, m] x) => (float[] y) { y = Squeeze(x) }"))
    for shape in [(2, 3), (1, 3), (3, 1), (1, 1), (4, 5), (1, 7), (2, 3)]:
        x = np.ones(shape, np.float32)
        assert session.run(None, {"x": x})[0].shape == x.squeeze().shape


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("opened", [netkiln.onnxruntime.InferenceSession, netkiln.load])
def test_one_build_serves_a_thousand_shapes_in_bounded_memory(cache, opened):
    ours, theirs = opened(DIGITS), onnxruntime.InferenceSession(DIGITS)
    images = np.random.default_rng(0).uniform(0, 16, (1000, 1, 8, 8)).astype(np.float32)
    (expected,) = theirs.run(None, {"image": images})
    ours.run(None, {"image": images})
    before = resident_bytes()
    for count in range(1, 1001):
        np.testing.assert_allclose(ours.run(None, {"image": images[:count]})[0], expected[:count], atol=1e-5)
    assert resident_bytes() - before < 8 << 20
    assert len(list(cache.glob("*.so"))) == 1


PROGRAM = """
import sys
import beside, netkiln, numpy, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

feeds = {"image": numpy.ones((1, 1, 8, 8), numpy.float32)}
(ours,) = onnxruntime.InferenceSession(sys.argv[1]).run(None, feeds)
(mixed,) = netkiln.load(sys.argv[1], fallback="onnxruntime", keep_out="Conv").run(None, feeds)
import onnxruntime as again

print(__name__, sys.argv[2:], again.__name__, InvalidArgument.__module__[:7], numpy.allclose(ours, mixed, atol=1e-5))
sys.exit(3)
"""


@pytest.mark.parametrize("how", [["folder/program.py"], ["-m", "program"]])
def test_a_whole_program_runs_on_netkiln(tmp_path, how):
    (folder := tmp_path / "folder").mkdir()
    (folder / "program.py").write_text(PROGRAM)
    (folder / "beside.py").touch()
    command = [sys.executable, "-m", "netkiln", *how, DIGITS, "--help"]
    done = subprocess.run(command, cwd=folder if "-m" in how else tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "__main__ ['--help'] netkiln.onnxruntime netkiln True\n"), done.stderr


def test_an_empty_input_after_others(ort):
    session = ort.InferenceSession(SHIFT)
    for x in [X, X[:0], X[:1]]:
        np.testing.assert_array_equal(session.run(["z"], {"x": x})[0], -x, strict=True)
