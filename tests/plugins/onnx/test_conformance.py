"""ONNX's own test cases, through `mlc_onnx.backend`."""

import re
import unittest
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import mlc
import mlc_onnx.backend
from support.known_failures import ONNX_DIFFERENT, ONNX_REFUSED

SHARDS = 8
LIGHT = Path(onnx.backend.test.__file__).parent / "data" / "light"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def arrays(items):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in items]


def assert_similar(expected, found, case):
    """The runner's own comparison, which cannot itself look at a scalar in a sequence."""
    for wanted, given in zip(expected, found, strict=True):
        if isinstance(wanted, list):
            assert_similar(wanted, given, case)
        else:
            compare = onnx.backend.test.BackendTest.assert_similar_outputs
            compare([wanted], [given], case.rtol, case.atol)


def outcome(case, backend):
    try:
        prepared = mlc_onnx.backend.prepare(case.model, backend=backend)
        for inputs, expected in case.data_sets:
            assert_similar(arrays(expected), prepared.run(arrays(inputs)), case)
    except mlc.MlcError as error:
        return "refused", error
    except AssertionError as error:
        return "different", error
    return "passed", None


def expectation(name, backend):
    if any(re.match(pattern, name) for pattern in ONNX_REFUSED):
        return {"refused"}
    if not any(re.match(pattern, f"{backend}:{name}") for pattern in ONNX_DIFFERENT):
        return {"passed"}
    return {"different", "passed"} if "bernoulli" in name else {"different"}  # ten coins may agree


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(cases, backend, shard):
    outcomes = {case.name: outcome(case, backend) for case in cases[shard::SHARDS]}
    assert not {k: v for k, v in outcomes.items() if v[0] not in expectation(k, backend)}


def test_enough_cases_must_pass(cases, backend):
    assert sum(expectation(case.name, backend) == {"passed"} for case in cases) >= 2150


def test_onnx_runner_drives_the_backend(cases):
    runner = onnx.backend.test.BackendTest(mlc_onnx.backend, __name__)
    tests = runner.test_cases["OnnxBackendNodeModelTest"]
    result = unittest.TestResult()
    unittest.TestSuite(
        map(tests, ["test_split_zero_size_splits_opset18_cpu", "test_if_seq_cpu"])
    ).run(result)
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (2, [], [], [])


@pytest.mark.parametrize("case", load_model_tests(kind="real"), ids=lambda case: case.model_name)
def test_light_models(case, backend):
    path = LIGHT / f"light_{case.model_name}.onnx"
    x = np.arange(3 * 224 * 224, dtype=np.float32).reshape(1, 3, 224, 224) / (3 * 224 * 224)
    (y,) = mlc_onnx.backend.run_model(onnx.load(path), [x], backend=backend)
    expected = numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    np.testing.assert_allclose(y, expected, case.rtol, case.atol, strict=True)
