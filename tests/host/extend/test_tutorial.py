"""Runs the files and the commands of the docs. Each line shown must be in the output."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

import mlc
from support.command_line import run_mlc
from support.paths import ROOT

DOCS = ROOT / "docs"
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S)


def follow(page):
    """Returns how many commands there were."""
    count = 0
    for language, title, text in BLOCK.findall((DOCS / page).read_text()):
        if title:
            Path(title).write_text(text)
        for session in text.split("$ mlc ")[1:] if language == "console" else ():
            command, *shown = session.splitlines()
            result = run_mlc(*shlex.split(command))
            assert (result.status != 0) == shown[0].startswith("error:"), result.err
            for line in shown:
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert re.search(f"^{pattern}$", result.out + result.err, re.M), (line, result)
            count += 1
    return count


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("plugins.md") >= 6
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "test_quick.py"]
    assert "2 passed" in subprocess.run(command, capture_output=True, text=True).stdout


def test_the_example_of_the_text_form(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("ir.md")
    outputs = mlc.compile("example.mlcir", "numpy").run({"x": np.float32([[2, 4]])})
    np.testing.assert_allclose(outputs["hidden"], [[4, -4]])
    np.testing.assert_allclose(outputs["y"], [[2, -0.2]])


def test_every_hook_is_in_the_reference():
    page = (DOCS / "plugins.md").read_text()
    hooks = [name for name in vars(mlc.extend.hooks) if name.startswith("mlc_")]
    assert len(hooks) == 6
    assert all(f"| `{hook}` |" in page for hook in hooks)
