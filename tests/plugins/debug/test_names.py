import numpy as np
import pytest

import mlc
from mlc_debug import evaluate, parse_name, watch
from support.debugging import IMAGE, chain, convolutions

PS, WORKER = "/job:ps/replica:0/task:2/cpu:0", "/job:worker/replica:0/task:3/gpu:0"
TODAY = "/job:localhost/replica:0/task:0/device:CPU:0"
ONES = {"x": np.ones(2, np.float32)}


@pytest.mark.parametrize("device", [None, PS, WORKER, TODAY])
@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("foo:1", ("foo", 1, "DebugIdentity", 0)),
        ("hidden_0/Weights:0", ("hidden_0/Weights", 0, "DebugIdentity", 0)),
        ("foo:1:DebugNanCount", ("foo", 1, "DebugNanCount", 0)),
        ("a/b:0:DebugNumericSummary", ("a/b", 0, "DebugNumericSummary", 0)),
        ("foo:1:AnyName", ("foo", 1, "AnyName", 0)),
        ("foo:1[20]", ("foo", 1, "DebugIdentity", 20)),
        ("foo:1:DebugNanCount[2]", ("foo", 1, "DebugNanCount", 2)),
    ],
)
def test_a_name_has_five_parts(device, text, parts):
    assert parse_name(f"{device}:{text}" if device else text) == (device, *parts)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (f"{PS}:foo:1:DebugNanCount:1337", "number of parts"),
        ("a:0:DebugIdentity:0", "number of parts"),
        ("a", "number of parts"),
        (":0", "number of parts"),
        ("/job:ps/replica:0/cpu:0:foo:1:DebugNanCount", "number of parts"),
        ("foo:1:DebugNanCount[]", "index is not a number"),
        ("a:0[]", "index is not a number"),
        ("foo:1[DebugNanCount]", "index is not a number"),
        ("a:b", "slot is not a number"),
    ],
)
def test_a_malformed_name_is_refused(text, fault):
    with pytest.raises(ValueError, match=fault) as raised:
        parse_name(text)
    assert isinstance(raised.value, mlc.MlcError)


def test_every_spelling_finds_the_same_tensor():
    recording = watch(convolutions(), IMAGE, "h", backend="numpy")
    for name in (
        "h:0",
        "h[0]",
        "h:DebugIdentity",
        "halves:1",
        f"{TODAY}:halves:1:DebugIdentity[0]",
    ):
        assert recording[name] is recording["h"]


def test_a_name_is_text_whatever_it_holds(tmp_path):
    trap = f"__import__('os').mkdir({str(tmp_path / 'ran')!r})"
    names = [trap, "onnx::Add_3", "t[1]", "t", "u:0:DebugNanCount", "a*", "ab", "np", "\\1\n)"]
    expression = "[" + ", ".join(f"` {name} `[0]" for name in names) + "]"
    assert evaluate(chain(names), ONES, expression) == list(range(2, 11))
    assert not list(tmp_path.iterdir())
    assert list(watch(chain(names), ONES, "a*")) == [("a*", "DebugIdentity")]
    assert list(watch(chain(names), ONES, "t[*")) == [("t[1]", "DebugIdentity")]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("model/block/conv:1", "nearest: 'model/block/conv:0'"),
        ("dence", "^there is no tensor 'dence'; nearest: 'model/head/dense'"),
        ("head", "nearest: 'model/head/dense'"),
        ("dense*", "no tensor matches 'dense.'; nearest: 'model/head/dense'"),
        ("x:0[]", "index is not a number"),
        ("x:0:DebugNanCounts", "no debug op 'DebugNanCounts'"),
    ],
)
def test_an_unknown_name_gets_the_nearest(name, message):
    with pytest.raises(ValueError, match=message):
        watch(chain(["model/block/conv", "model/head/dense", "y"]), ONES, name)
