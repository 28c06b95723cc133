"""`passes=[...]` and `--pass`."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import mlc
from support.command_line import run_mlc

CLAMP = """
CACHE_KEY = "1"

@mlc.graph_pass("STAGE", default=False)
def mine(graph, context, *, low: float = -9.0, high: float = 2.0):
    for node in graph:
        if node.op.name == "exp":
            graph.set_input(node, 0, graph.builder(node).clip(node.inputs[0], low, high))
"""
FEED = {"x": np.full((1, 4), 5, np.float32)}


def seen(outputs):
    """What the model's exp was given."""
    y = outputs["y"][0, 0]
    return round(float(np.log(y / (1 - y))), 2)


@pytest.mark.parametrize("stage", ["rewrite", "lower"])
def test_the_cache_pickles_and_artifacts_keep_them(plugin, stage):
    plugins = plugin(CLAMP.replace("STAGE", stage))[1:]
    for passes, limit in [([], 5), (["mine"], 2), (["mine{low=0,high=1}"], 1)] * 2:
        model = mlc.compile("m.mlcir", plugins=plugins, passes=passes)
        model.save("m.mlc")
        copies = [model, pickle.loads(pickle.dumps(model)), mlc.compile("m.mlc", plugins=plugins)]
        assert [seen(each.run(FEED)) for each in copies] == [limit] * 3
    assert seen(mlc.compile("m.mlc", plugins=plugins, passes=["mine{high=3}"]).run(FEED)) == 3
    assert seen(mlc.compile("m.mlc", plugins=plugins, skip_passes=["mine"]).run(FEED)) == 5
    with pytest.raises(mlc.MlcError, match="needs the plugin"):
        mlc.compile("m.mlc")


def test_every_command_takes_them(plugin):
    mine = plugin(CLAMP.replace("STAGE", "rewrite"))
    named = (*mine, "--pass", "mine{low=0,high=1}")
    np.savez("in.npz", **FEED)
    assert run_mlc("run", "m.mlcir", "--inputs", "in.npz", "-o", "o.npz", *named).status == 0
    assert seen(np.load("o.npz")) == 1
    assert run_mlc(*named, "compile", "m.mlcir").status == 0
    for args in [("m.mlcir", *named), ("m.mlcir", "--passes", "mine", *named), ("m.mlc", *mine)]:
        text = run_mlc("opt", *args).out
        assert text.count("clip(") == 1 and "[0.0]" in text
    assert (
        "2.718"
        in run_mlc("debug", "m.mlc", "--inputs", "in.npz", "--eval", "`y`/(1-`y`)", *mine).out
    )
    assert "mine.py (named)" in run_mlc("plugins", *named).out


def test_naming_a_pass_undoes_the_skip_that_an_artifact_remembers():
    mlc.compile("m.mlcir", skip_passes=["fuse"]).save("m.mlc")
    steps = [len(mlc.compile("m.mlc", passes=p).plan(FEED).steps) for p in ([], ["fuse"])]
    assert steps == [3, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("mien", "did you mean 'mine'"), ("mine{hihg=1}", "'high'"), ("mine{high=x}", "a number")],
)
def test_a_mistake_is_named_before_the_model_is_read(plugin, text, cause):
    mine = plugin(CLAMP.replace("STAGE", "rewrite"))
    assert cause in run_mlc("run", "absent.onnx", *mine, "--pass", text).err
    with pytest.raises(mlc.MlcError, match=cause):
        mlc.compile(Path("absent.onnx"), plugins=mine[1:], passes=[text])
