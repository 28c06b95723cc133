import json

import pytest

from mlc.cli import main

BRANCHES = """graph(%x: f32[4,4]) {
  %a = exp(%x) @"exp"
  %square = mul(%a, %a) @"square"
  %sum = matmul(%a, %x) @"sum"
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
        ("consumer", "sum", 64)
    ]
    assert second["fusion"].startswith("never stored")


FATES = """graph(%x: f32[n,64], %small: f32[4]) {
  %sizes = shape(%x) %count = mul(%sizes, 2) @"count" %up = add(%count, 1) %down = sub(%count, 1)
  %idle = exp(%x) @"idle" %i1 = neg(%idle) %i2 = abs(%idle)
  %s = exp(%small) @"cheap" %s1 = reduce_max(%s) %s2 = matmul(%s, %small)
  %a = tanh(%x) @"first" %a1 = reduce_sum(%a) @"sum" %a2 = reduce_sum(%a, axes=[0])
  %b = erf(%x) @"second" %b1 = reduce_sum(%b) %b2 = reduce_sum(%b, axes=[0])
  %twin = erf(%x) @"twin" %t1 = reduce_sum(%twin) %t2 = reduce_sum(%twin, axes=[0])
  %kept = cast(%x, to=f32) @"no_op" %k1 = reduce_max(%kept) %k2 = reduce_min(%kept)
  %seen = sin(%x) @"measured" %m1 = shape(%seen) %m2 = slice(%seen, axis=1, stop=1)
  return %up, %down, %s1, %s2, %a1, %a2, %b1, %b2, %t1, %t2, %k1, %k2, %m1, %m2
}"""


def test_explain_is_true_of_each_stop(stops, backend):
    found = json.loads(stops(FATES, "--json", "--explain", "--backend", backend))["stops"]
    assert {stop["node"]: " ".join(stop["fusion"].split()[:2]) for stop in found} == {
        "count": "computed while",
        "idle": "never computed:",
        "cheap": "stored (16",
        "first": "stored (256",
        "second": "stored (256",
        "twin": "no work",
        "no_op": "no work",
        "measured": "no fork",
    }


def test_explain_leads_with_the_cost_and_groups_repeats(stops):
    lines = [line.strip() for line in stops(FATES, "--explain").splitlines() if line]
    assert lines[0] == "Output stops: 8. Stored for their consumers: 3, 528 B in each run."
    assert lines[1] == "512 B  2 stops, the largest at first: f32[1,64]"
    assert lines[2].startswith("axes: ") and lines[3].startswith("removed by one kernel")
    assert lines[4] == "16 B  at cheap: f32[4]" and len(lines) < 16


def test_explain_names_a_policy(stops, tmp_path):
    (tmp_path / "p.py").write_text(
        "import mlc\n"
        "@mlc.fusion_policy()\n"
        "def shy(node, region): return node.op.name not in ('tanh', 'neg')\n"
        "mlc_passes = mlc.hookimpl(lambda: [shy])"
    )
    chain = BRANCHES.replace("%e, %square", "%e")
    first, other = stops(chain, "--explain", "--plugin", str(tmp_path / "p.py")).split("Other")
    assert "policy: the fusion policy shy keeps neg (neg) out" in first
    assert "at square" in other and "removed by --skip-pass shy" in other
