"""TensorFlow runs every graph that mlc writes."""

import json

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import mlc
from support.command_line import run_mlc

Dataset, GraphDef = tf.data.Dataset, tf.compat.v1.GraphDef
FUSION = "shuffle_and_repeat_fusion"
SHARED = [
    *("map_map_batch", "noops", "shuffle_two_consumers", "textline_shuffled_files"),
    *("shuffle_v1_repeat", "shuffle_v2_repeat", "shuffle_v3_repeat", "tfrecord_const_files"),
]


def shard(policy, index, workers=2):
    return f"auto_shard{{num_workers={workers},index={index},policy={policy}}}"


def serialised(dataset):
    return GraphDef.FromString(dataset._as_serialized_graph().numpy())


@pytest.fixture
def opt(tmp_path):
    """Runs `mlc opt` on a GraphDef. Gives the result, or the message of a failure."""

    def run(graph_def, passes=None, suffix=".pbtxt"):
        source, target = tmp_path / "in", tmp_path / f"out{suffix}"
        is_text = suffix == ".pbtxt"
        text = str(graph_def).replace("\n", "\r\n").encode("utf-8-sig")
        source.write_bytes(text if is_text else graph_def.SerializeToString())
        arguments = ["--passes", passes] if passes else []
        result = run_mlc("opt", source, "-o", target, *arguments)
        if result.status:
            return result.err
        data = target.read_bytes()
        return text_format.Parse(data, GraphDef()) if is_text else GraphDef.FromString(data)

    return run


def find(graph_def, name):
    return next(node for node in graph_def.node if name in (node.name, node.op))


def chain(graph_def, node=None):
    """The dataset ops from source to sink."""
    node = node or find(graph_def, find(graph_def, "_Retval").input[0])
    above = [find(graph_def, name) for name in node.input if not name.startswith("^")]
    parts = [chain(graph_def, each) for each in above if "Dataset" in each.op]
    return " > ".join([*([f"({' | '.join(parts)})"] if parts[1:] else parts), node.op])


def elements(graph_def):
    attr = find(graph_def, find(graph_def, "_Retval").input[0]).attr
    pairs = zip(attr["output_shapes"].list.shape, attr["output_types"].list.type, strict=True)
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph_def.SerializeToString())
    dataset = tf.data.experimental.from_variant(variant, tuple(tf.TensorSpec(*p) for p in pairs))
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.autotune.enabled = False
    arrays = (np.asarray(x) for (x,) in dataset.with_options(options).as_numpy_iterator())
    return [(x.astype(str) if x.dtype.kind in "OS" else x).tolist() for x in arrays]


@pytest.fixture(params=SHARED)
def case(request, shared, monkeypatch):
    monkeypatch.chdir(folder := shared / "tfdata")
    graph_def = text_format.Parse((folder / f"{request.param}.pbtxt").read_text(), GraphDef())
    return graph_def, json.loads((folder / "expected.json").read_text())[request.param]


@pytest.fixture
def files(tmp_path):
    for name in "abcd":
        (tmp_path / name).write_text(f"{name}0\n{name}1\n")
    return Dataset.from_tensor_slices([str(tmp_path / name) for name in "abcd"])


@pytest.mark.parametrize("suffix", [".pbtxt", ".pb"])
def test_round_trip(case, opt, suffix):
    assert opt(case[0], suffix=suffix) == case[0]


def test_fusion(case, opt):
    graph_def, expected = case
    fused = opt(graph_def, FUSION)
    assert chain(fused) == expected.get(FUSION, expected["ops"])
    assert (list if expected["ordered"] else sorted)(elements(fused)) == expected["elements"]


@pytest.mark.parametrize("policy", ["FILE", "DATA", "AUTO"])
def test_auto_shard(case, opt, policy):
    graph_def, expected = case
    by_file = expected.get("auto_shard_FILE", {"error": "NotFound"})
    results = [opt(graph_def, shard(policy, index)) for index in (0, 1)]
    if policy == "FILE" and "error" in by_file:
        assert all("file" in message for message in results)
        return
    default = {"ops": f"{expected['ops']} > ShardDataset"}
    by_data = expected.get("auto_shard_DATA", default)
    wanted = by_data if policy == "DATA" or "error" in by_file else by_file
    assert [chain(result) for result in results] == [wanted["ops"]] * 2
    shares = [elements(result) for result in results]
    assert sum(map(len, shares)) == len(expected["elements"]) or wanted is by_file
    assert shares == wanted.get("workers", shares)


def test_nothing_is_lost(opt, tmp_path):
    data = np.arange(20_000, dtype=np.float32)
    graph_def = serialised(Dataset.from_tensor_slices(data).map(tf.square))
    graph_def.node[0].device = "/device:CPU:0"
    graph_def.node.add(name="idle", op="NoOp", input=[f"^{graph_def.node[0].name}"])
    graph_def.node.reverse()
    assert opt(graph_def) == graph_def
    (source := tmp_path / "pipeline").write_bytes(graph_def.SerializeToString())
    for step in (tmp_path / "a.mlcir", tmp_path / "b.pb"):
        assert run_mlc("opt", source, "-o", step).status == 0
        source = step
    assert GraphDef.FromString(source.read_bytes()) == graph_def


@pytest.mark.parametrize("reshuffle", [True, False])
def test_fusion_keeps_attributes_and_control_edges(opt, reshuffle):
    repeated = Dataset.range(5).shuffle(5, 1, reshuffle, name="s").repeat(2, name="r")
    graph_def = serialised(Dataset.range(1).concatenate(repeated))
    del repeated  # or both runs would share its generator
    shuffle = find(graph_def, "ShuffleDatasetV3")
    graph_def.node[0].input.append(f"^{shuffle.name}")
    result = opt(graph_def, FUSION)
    fused = find(result, "ShuffleAndRepeatDatasetV2")
    assert find(result, graph_def.node[0].name).input == [f"^{fused.name}"]
    assert fused.attr["metadata"].s.endswith(b"fused(s,r)")
    for key in ("output_shapes", "output_types", "reshuffle_each_iteration"):
        assert fused.attr[key] == shuffle.attr[key]
    assert elements(result) == elements(graph_def)


@pytest.mark.parametrize(
    "build",
    [
        lambda data: data.shuffle(3).repeat(0),
        lambda data: data.shuffle(3).repeat(-2),
        lambda data: data.repeat(2).shuffle(3),
        lambda data: data.shuffle(3).take(2).repeat(2),
    ],
)
def test_fusion_declines(opt, build):
    graph_def = serialised(build(Dataset.range(3)))
    assert opt(graph_def, FUSION) == graph_def


def test_every_branch_is_sharded_by_file(opt, files):
    lines = files.shuffle(4).map(tf.identity).interleave(tf.data.TextLineDataset, 1)
    lines = lines.apply(tf.data.experimental.assert_cardinality(8))
    graph_def = serialised(lines.concatenate(files.flat_map(tf.data.TextLineDataset)))
    results = [opt(graph_def, shard("FILE", index)) for index in (0, 1)]
    assert chain(results[0]) == (
        "(TensorSliceDataset > MapDataset > ShardDataset > ShuffleDatasetV3 > InterleaveDataset"
        " | TensorSliceDataset > ShardDataset > FlatMapDataset) > ConcatenateDataset"
    )
    assert sorted(elements(results[1])) == sorted(["b0", "b1", "d0", "d1"] * 2)


def test_auto_edits_no_branch_if_one_has_no_files(opt, files):
    lines = files.flat_map(tf.data.TextLineDataset)
    graph_def = serialised(lines.concatenate(Dataset.from_tensors("z")))
    assert chain(opt(graph_def, shard("AUTO", 0))) == f"{chain(graph_def)} > ShardDataset"
    for passes in (shard("OFF", 0), shard("FILE", 0, workers=1)):
        assert opt(graph_def, passes) == graph_def


@pytest.mark.parametrize("passes", [shard("DATA", 2), shard("DATA", 0, 0), shard("HINT", 0)])
def test_bad_options(opt, passes):
    assert "auto_shard" in opt(serialised(Dataset.range(3)), passes)


def test_a_pipeline_cannot_be_compiled():
    with pytest.raises(mlc.MlcError, match="RangeDataset"):
        mlc.compile(serialised(Dataset.range(3)))
