"""No command writes over a file that it read."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from support.command_line import run_mlc
from support.deploying import dense, rows


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def sources(plugin):
    plugin("", offers="")
    dense("a.onnx")
    dense("split.onnx", save_as_external_data=True, location="b.onnx.data")
    dense("paged.onnx", save_as_external_data=True, location="w.html")
    Path("link.onnx").symlink_to("a.onnx")
    Path("twin.onnx").hardlink_to("a.onnx")
    for name in ("in.npz", "p.weights.npz", "in.html"):
        with open(name, "wb") as file:
            np.savez(file, x=rows(1))
    assert run_mlc("compile", "a.onnx").status == 0


@pytest.mark.parametrize(
    "line",
    [
        "opt a.onnx --fetch product -o a.onnx",
        "opt a.onnx -o link.onnx",
        "opt link.onnx -o twin.onnx",
        "opt m.mlcir -o ./m.mlcir",
        "opt a.onnx --plugin mine.py -o mine.py",
        "opt a.onnx --inputs p.weights.npz -o p.py",
        "opt a.mlc -o a.mlc/graph.mlcir",
        "opt split.onnx -o b.onnx",
        "compile a.mlc --fetch product",
        "run a.onnx --inputs in.npz -o in.npz",
        "run a.mlc -o a.mlc/model.weights.npz",
        "report a.onnx --inputs in.html -o in.html",
        "report paged.onnx -o w.html",
    ],
)
def test_it_is_refused(line):
    before = files()
    for _ in ("cold", "warm"):
        result = run_mlc(*line.split())
        assert result.status == 1 and "would overwrite" in result.err
    assert files() == before


def test_an_earlier_result_is_replaced():
    for line in ["opt a.onnx -o c.onnx", "compile a.onnx", "run a.mlc -o out.npz"] * 2:
        assert run_mlc(*line.split()).status == 0


@pytest.mark.parametrize("out", ["in.npz", "a.mlc/weights.bin"])
def test_an_exported_program_refuses_too(out, monkeypatch):
    before = files()
    monkeypatch.setattr(sys, "argv", ["model.py", "p.weights.npz" if "/" in out else out, out])
    with pytest.raises(SystemExit, match="1"):
        runpy.run_path("a.mlc/model.py", run_name="__main__")
    assert files() == before
