import json
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import mlc
from mlc_ir import to_text
from mlc_report.repeats import find_repeats
from support.command_line import run_mlc

FORK = """graph(%x: f32[4,4]) {
  %a = exp(%x) @"grow" %s = matmul(%a, %a) %n = neg(%a) %y = add(%n, %s)
  return %y, %x }"""


@pytest.fixture
def draw(tmp_path):
    def run(text, *flags, suffix=".svg"):
        (tmp_path / "m.mlcir").write_text(text, "utf-8")
        done = run_mlc("opt", tmp_path / "m.mlcir", "-o", tmp_path / f"m{suffix}", *flags)
        assert done.status == 0, done.err
        return (tmp_path / f"m{suffix}").read_text("utf-8")

    return run


def labels(svg, kind):
    groups = ElementTree.fromstring(svg).iterfind(f".//{{*}}g[@class='{kind}']")
    return [[text.text for text in group.iterfind(".//{*}text")] for group in groups]


def test_a_small_graph_shows_every_node(draw):
    svg = draw(FORK)
    firsts = sorted(lines[0] for lines in labels(svg, "node"))
    assert firsts == ["add", "exp", "matmul", "neg", "x", "x", "y"]
    assert len(labels(svg, "edge")) == 7 and not labels(svg, "cluster")


def test_regions_and_stops_are_marked_once_lowered(draw):
    svg = draw(FORK, "--lower")
    assert labels(svg, "cluster") == [["region"], ["region"]]
    assert ["exp", "f32[4,4]", "grow", "stop"] in labels(svg, "node")
    assert sorted(word.strip() for e in labels(svg, "edge") for word in e) == ["consumer", "cycle"]


def test_the_branches_of_an_if_are_drawn(draw):
    branch = "graph(%a: f32[2]) {{ %b = {}(%a) return %b }}".format
    choice = f"%y = if(%c, %x, then={branch('exp')}, otherwise={branch('neg')})"
    svg = draw(f"graph(%c: bool[], %x: f32[2]) {{ {choice} return %y }}")
    assert labels(svg, "cluster") == [["then of if"], ["otherwise of if"]]
    assert {"if", "exp", "neg"} < {lines[0] for lines in labels(svg, "node")}


def decoder(layers):
    """Each layer has a cache, reads one mask, and does arithmetic on its sizes."""
    graph = mlc.Graph()
    x, mask = (graph.add_input(name, mlc.Type("float32", (8, 8))) for name in ("x", "mask"))
    op, w = graph.builder(), np.eye(8, dtype="f4")
    for index in range(layers):
        past = graph.add_input(f"past.{index}", mlc.Type("float32", ("n", 8)))
        keys = op.concat(past, x @ (w * index), axis=0)
        graph.set_output(f"present.{index}", op.transpose(keys, perm=(1, 0)))
        scale = op.cast(op.gather(op.shape(keys), 0), to=np.float32)
        x = x + op.softmax(op.reduce_sum(keys, axes=(0,)) / scale + mask) @ x
        x = x + op.gelu(op.layer_norm(x) @ w) @ w
    graph.set_output("y", x)
    return to_text(graph)


@pytest.mark.parametrize("lower", [False, True])
def test_a_deep_decoder_is_no_larger_than_a_shallow_one(draw, lower):
    def picture(layers):
        shapes = [f"--shape=past.{index}=3,8" for index in range(layers)]
        return draw(decoder(layers), *["--lower", *shapes] * lower)

    shallow, deep = picture(8), picture(30)
    assert len(labels(deep, "node")) == len(labels(shallow, "node")) < 40
    assert labels(deep, "cluster") in ([["29 times"]], [["30 times"]])
    assert ("on sizes and constants" in deep) != lower


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        ("xababababy", [(1, 2, 4)]),
        ("abcdef", []),
        ("aaabcaaabcz", [(0, 5, 2), (0, 1, 3)]),
        ("ababxcdcdcd", [(0, 2, 2), (5, 2, 3)]),
    ],
)
def test_repeats_in_a_chain(kinds, expected):
    assert find_repeats(kinds, [[i - 1] for i in range(len(kinds))]) == expected


def test_blocks_that_are_wired_differently_are_not_folded():
    assert find_repeats("abcabc", [[], [0], [1], [2], [3], [3]]) == []


def test_names_stay_text(draw):
    names = ['"]; evil [label="', "\\N\\", "&lt; &nope; <b>", "é\n\x00\ud800"]
    body = " ".join(f"%v{i + 1} = neg(%v{i}) @{json.dumps(n)}" for i, n in enumerate(names))
    shown = labels(draw(f"graph(%v0: f32[2]) {{ {body} return %v4 }}"), "node")
    assert [lines[2] for lines in shown if lines[0] == "neg"] == [*names[:3], "é" + "\ufffd" * 3]


def test_dot_needs_no_library(draw, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert len(re.findall(" -> ", draw(FORK, suffix=".dot"))) == 7
    done = run_mlc("opt", tmp_path / "m.mlcir", "-o", tmp_path / "m.svg")
    assert (done.status, "mlc[pictures]" in done.err) == (1, True)
    assert not (tmp_path / "m.svg").exists()
