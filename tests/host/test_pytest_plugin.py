"""The fixture `mlc_benchmark`, in a project of a user's. Its times are never asserted."""

import json
import subprocess
import sys
from pathlib import Path

from support.deploying import ROUGH_TANH

HOOK = "@mlc.hookimpl\ndef mlc_passes():\n    return [mine]\n"
TESTS = """
import pytest
import stated

def test_speed(mlc_benchmark):
    mlc_benchmark("m.mlcir", plugins=[stated], rounds=1)

@pytest.mark.parametrize("mlc_engine", ["numpy"])
def test_wrong(mlc_benchmark):
    mlc_benchmark("m.mlcir", plugins=["unstated.py"])
"""


def test_engines_are_checked_and_then_timed_in_one_group(in_tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # it turns benchmarks off
    Path("m.mlcir").write_text("graph(%x: f32[n,30]) { %y = tanh(%x) return %y }")
    for name, max_error in [("stated", 0.1), ("unstated", 0)]:
        Path(f"{name}.py").write_text(f"import mlc{ROUGH_TANH.format(max_error=max_error)}{HOOK}")
    Path("test_mine.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-rs", "--benchmark-json=times.json"]
    out = subprocess.run(command, capture_output=True, text=True).stdout
    assert "1 failed, 4 passed, 1 skipped" in out
    assert "numpy is wrong: output 'y' is off by" in out and "tensorflow " in out
    rows = json.loads(Path("times.json").read_text())["benchmarks"]
    assert {row["group"] for row in rows} == {"test_speed"}
    is_rough = {row["param"]: row["extra_info"]["error"] > 1e-3 for row in rows}
    assert is_rough == {
        "native": True,
        "native-baseline": False,
        "numpy": True,
        "onnxruntime": False,
    }
