import json

import pytest

from mlc.cli import main

BRANCHES = """graph(%x: f32[4,4]) {
  %a = exp(%x) @"exp"
  %square = mul(%a, %a) @"square"
  %sum = reduce_sum(%a) @"sum"
  %b = tanh(%square) @"tanh"
  %c = neg(%b) @"neg"
  %d = abs(%b) @"abs"
  %e = matmul(%d, %d) @"matmul"
  return %sum, %c, %e, %square
}"""


@pytest.fixture
def stops(tmp_path, capsys):
    def run(text, *flags):
        (tmp_path / "m.mlcir").write_text(text)
        with pytest.raises(SystemExit) as stopped:
            main(["stops", str(tmp_path / "m.mlcir"), *flags])
        assert not stopped.value.code
        return capsys.readouterr().out

    return run


def test_the_report(stops):
    assert stops(BRANCHES) == (
        "Multiple output stops: 2\n"
        "Details of Multiple Output Stops:\n"
        "Node: exp\n"
        "Output: a, Continuous Elementwise Ops: [3, 3, 0]\n"
        "Node: tanh\n"
        "Output: b, Continuous Elementwise Ops: [1, 1]\n"
    )


def test_json_has_the_same_facts(stops):
    assert json.loads(stops(BRANCHES, "--json")) == {
        "count": 2,
        "stops": [
            {"node": "exp", "output": "a", "runs": [3, 3, 0], "more": 0},
            {"node": "tanh", "output": "b", "runs": [1, 1], "more": 0},
        ],
    }


def test_a_ladder_of_diamonds_is_counted_not_listed(stops):
    rung = "%l{i} = neg(%v{i}) %r{i} = abs(%v{i}) %v{j} = add(%l{i}, %r{i})"
    rungs = " ".join(rung.format(i=i, j=i + 1) for i in range(100))
    report = stops(f"graph(%x: f32[2]) {{ %v0 = exp(%x) {rungs} return %v100 }}")
    assert report.splitlines()[3].endswith(f"[{'200, ' * 64}... {2**100 - 64} more]")


def test_explain_says_what_fusion_did(stops, backend):
    first, second = json.loads(stops(BRANCHES, "--json", "--explain", "--backend", backend))[
        "stops"
    ]
    assert first["fusion"] == "stored (64 bytes), and its region goes on"
    assert [(e["reason"], e["blocker"], e["bytes"]) for e in first["edges"]] == [
        ("reduction", "sum", 64)
    ]
    assert second["fusion"].startswith("never stored")
