"""Every example in the manual runs. support/manual.py says how."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import mlc
from mlc_report import timing
from support import deploying
from support.manual import follow
from support.paths import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
# Commands that a test cannot run, and what runs them instead.
ELSEWHERE = {
    r"^(pip |python3 -m venv|\.venv/|\.ci/run)": ".ci/run installs the project, and tests it",
    r"pytest tests/": "they are this suite",
    r"pytest examples/": "test_examples.py builds the packages and runs their tests",
    r"--scheduler": "test_run.py starts a cluster of its own",
}
LEFT_OUT = {"debugging.md": ("python", "console")}  # test_walkthrough.py, on each backend


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "MOST_RUNS", 3)
    monkeypatch.setattr(timing, "STREAM", (256, 256))
    deploying.dense("model.onnx")
    np.savez("in.npz", x=deploying.rows())


def write_tflite_files():
    """Two recurrent layers, whose states have the names of an LSTM's."""
    from support.tflite_kit import Operator, Subgraph, Tensor, constant, options, result, serialised

    x, layers = Tensor(np.ones((1, 2), np.float32), name="x"), []
    for state, output in (("h", "between"), ("c", "y")):
        weights = [constant(data, "float32") for data in (np.eye(2), np.eye(2), np.zeros(2))]
        variable = Tensor(np.zeros((1, 2), np.float32), "variable", name=state)
        y = result(shape=(1, 2), name=output)
        layers.append(Operator("RNN", [x, *weights, variable], [x := y], options("RNN")))
    for name in ("model.tflite", "lstm.tflite"):
        Path(name).write_bytes(serialised(Subgraph(layers), signatures={"encode": 0}))


# What a page takes the reader to have, beside the model.
PROPS = {
    "benchmarks.md": lambda: shutil.copy(ROOT / "examples/quick_gelu.py", "quick.py"),
    "tflite.md": write_tflite_files,
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page):
    PROPS.get(page.name, tuple)()
    variables = {"array": deploying.rows(), "chunks": np.ones((3, 1, 2), np.float32)}
    elsewhere = re.compile("|".join(ELSEWHERE))
    follow(page, variables, lambda line: not elsewhere.search(line), LEFT_OUT.get(page.name, ()))


def test_a_wrong_example_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    for block in (
        "text\nmlc ops",
        "console\n$ mlc ops relu\nrelu(y)",
        "sh\nmlc ops rilu",
        "python\nassert 0",
        "\n",
    ):
        page.write_text(f"```{block}\n```\n")
        with pytest.raises(AssertionError):
            follow(page, {})


def test_every_hook_is_in_the_reference():
    page = (ROOT / "docs/plugins.md").read_text()
    hooks = [name for name in vars(mlc.extend.hooks) if name.startswith("mlc_")]
    assert hooks and all(f"| `{hook}` |" in page for hook in hooks)
