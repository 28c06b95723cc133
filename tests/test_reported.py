"""The models in ../shared/reported, each for one kind of fault. Its README has the rule."""

import csv

import numpy as np
import pytest

import mlc
from support.paths import SHARED

FOLDER = SHARED / "reported"
OPTIONS = {"tflite_second_signature": {"signature": "mul"}}


def cases():
    if not FOLDER.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason="the folder ../shared is absent"))]
    with (FOLDER / "INDEX.tsv").open(encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [pytest.param(row, id=row["name"]) for row in rows]


@pytest.mark.parametrize("case", cases())
def test_gives_the_expected_values(case, backend):
    folder = FOLDER / case["name"]
    (path,) = folder.glob("model*")
    feed, expected = (dict(np.load(folder / f"{name}.npz")) for name in ("inputs", "expected"))
    options = {"outputs": list(expected)} if path.suffix == ".pb" else {}
    found = mlc.compile(path, backend, **options, **OPTIONS.get(case["name"], {})).run(feed)
    for name, wanted in expected.items():
        assert (found[name].dtype, found[name].shape) == (wanted.dtype, wanted.shape), name
        margin = int(case["tolerance_steps"] or 0)
        if wanted.dtype.kind == "f":
            largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
            margin = float(case["tolerance_of_largest_output"] or 0) * largest
        values = (array.astype(np.float64) for array in (found[name], wanted))
        np.testing.assert_allclose(*values, rtol=0, atol=margin, err_msg=name)
