"""Files that other projects made, and the models that show other compilers' mistakes."""

import numpy as np
import pytest

import mlc
from support.onnx_kit import assert_same, exported, onnxruntime
from support.paths import SHARED

TOLERANCES = {
    "corpus/onnx": {"rtol": 1e-3, "atol": 0, "of_largest": 1e-4},
    "pitfalls": {"rtol": 1e-4, "atol": 1e-5},
}


@pytest.fixture(
    params=[
        (k, path.parent.name) for k in TOLERANCES for path in sorted(SHARED.glob(f"{k}/*/*.onnx"))
    ],
    ids=lambda pair: pair[1],
)
def case(request, shared):
    group, name = request.param
    folder = shared / group / name
    feed, expected = (dict(np.load(folder / f"{each}.npz")) for each in ("inputs", "expected"))
    return folder / "model.onnx", feed, expected, TOLERANCES[group]


def test_gives_the_expected_values(case, backend):
    path, feed, expected, tolerances = case
    assert_same(mlc.compile(path, backend).run(feed), expected, **tolerances)


def test_survives_export(case, tmp_path):
    path, feed, expected, tolerances = case
    again = exported(path, tmp_path)
    assert_same(mlc.compile(again, "numpy").run(feed), expected, **tolerances)
    if "corpus" in path.parts:
        assert_same(onnxruntime(again, feed), expected, **tolerances)
