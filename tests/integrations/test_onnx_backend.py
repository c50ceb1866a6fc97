"""ONNX's own conformance tests, through `netkiln.backend`.

A case passes, or is refused with an error. A wrong answer or any other failure fails it.
"""

import warnings
from fnmatch import fnmatchcase

import netkiln
import netkiln.backend
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

# Each of these expects one particular random draw.
RANDOM = ("bernoulli", "randomuniform", "training_dropout")

# These run, but are not held to their stored answers.
DIFFERING = (
    # Its steps in half precision round differently, by a few units in the last place.
    "test_attention_4d_causal_fp16_expanded",
    # ONNX Runtime disagrees with the stored answer too.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # The stored answer is 2e-7 where the exact one is zero.
    "test_dft_inverse",
    "test_dft_inverse_opset19",
    # The operator itself passes. Its expansion takes the logarithm of a sum that has been rounded to one.
    "test_logsoftmax_small_log_probability_*_expanded*",
)

# How many cases may be refused. It only falls, so that an operator cannot be lost unnoticed.
MOST_REFUSED = 221


def array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def test_each_node_case_is_right_or_refused(subtests):
    with warnings.catch_warnings():
        # The cases compute their own answers, some by dividing by zero on purpose.
        warnings.simplefilter("ignore")
        cases = [case for case in load_model_tests(kind="node") if not any(word in case.name for word in RANDOM)]
    refused = []
    for case in cases:
        with subtests.test(case.name):
            try:
                prepared = netkiln.backend.prepare(case.model)
                results = [(prepared.run([*map(array, given)]), wanted) for given, wanted in case.data_sets]
            except netkiln.Error as error:
                refused.append(f"{case.name}: {error}")
                continue
            if any(fnmatchcase(case.name, pattern) for pattern in DIFFERING):
                continue
            for got, wanted in results:
                Runner.assert_similar_outputs([*map(array, wanted)], got, rtol=case.rtol, atol=case.atol)
    assert len(refused) <= MOST_REFUSED, "\n".join(refused)
