"""GraphDefs and TFLite files from other projects give their own runtimes' values."""

import numpy as np
import pytest

import mlc
from support.paths import SHARED

CORPUS = SHARED / "corpus"
CASES = sorted(f"{path.parent.name}/{path.name}" for path in CORPUS.glob("t*/*"))


@pytest.mark.parametrize("case", CASES)
def test_corpus(shared, case):
    folder = shared / "corpus" / case
    feed, expected = (dict(np.load(folder / name)) for name in ("inputs.npz", "expected.npz"))
    shapes = {name: array.shape for name, array in feed.items()}
    graph = mlc.load(next(folder.glob("model.*")), input_shapes=shapes)
    for backend in ("native", "numpy"):
        results = mlc.compile(graph, backend).run(feed)
        assert results.keys() == expected.keys()
        for name, want in expected.items():
            atol = 1e-4 * np.abs(want).max()
            np.testing.assert_allclose(results[name], want, rtol=1e-3, atol=atol, strict=True)
