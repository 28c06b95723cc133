"""Every example in the manual runs. support/manual.py says how."""

import re

import numpy as np
import pytest

import mlc
from mlc_report import timing
from support import deploying
from support.manual import follow
from support.paths import ROOT

NAMES = "artifacts cli deploy ir numpy ops plugins profiling python ../CONTRIBUTING"
PAGES = [ROOT / "docs" / f"{name}.md" for name in NAMES.split()]
# Commands that a test cannot run, and what runs them instead.
ELSEWHERE = {
    r"pip install|pytest examples/": "test_examples.py builds the packages and runs their tests",
}


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "MOST_RUNS", 3)
    monkeypatch.setattr(timing, "STREAM", (256, 256))
    deploying.dense("model.onnx")
    np.savez("in.npz", x=deploying.rows())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page):
    variables = {"array": deploying.rows()}
    follow(page, variables, lambda command: not re.search("|".join(ELSEWHERE), command))


def test_a_wrong_example_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    for block in ("console\n$ mlc ops relu\nrelu(y)", "sh\nmlc ops rilu", "python\nassert 0", "\n"):
        page.write_text(f"```{block}\n```\n")
        with pytest.raises(AssertionError):
            follow(page, {})


def test_every_hook_is_in_the_reference():
    page = (ROOT / "docs/plugins.md").read_text()
    hooks = [name for name in vars(mlc.extend.hooks) if name.startswith("mlc_")]
    assert hooks and all(f"| `{hook}` |" in page for hook in hooks)
