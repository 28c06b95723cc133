"""Mutated names and dumps give a result or an MlcError. MLC_FUZZ=20000 makes it a long run."""

import contextlib
import os
import random

import numpy as np

import mlc
from mlc_debug import parse_name, read_dump, watch
from support.debugging import squares

COUNT = int(os.environ.get("MLC_FUZZ", 300))
FEED = {"x": np.float32([2, -1])}
NAMES = [
    "squared",
    "square:0[3]",
    "y:0:DebugNumericSummary",
    "s*:DebugNanCount",
    "/job:localhost/replica:0/task:0/device:CPU:0:square:0:DebugNanCount[1]",
]
PIECES = [*":[]/*?`'\\ \n\0-09é٣²\ud800", "", "9" * 5000, "*a" * 50, "[1]", ":0", "device:"]


def mutated(rng, data, pieces):
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        piece = rng.choice([*pieces, data[other : other + rng.randrange(12)]])
        end = at + rng.choice([0, 1, len(piece), len(piece), 8, len(data)])
        data = data[:at] + piece + data[end:]
    return data


def test_names():
    rng, graph, answered = random.Random(0), mlc.load(squares()), 0
    recording = watch(graph, FEED, ["*", "*:DebugNanCount", "*:DebugNumericSummary"])
    uses = [
        parse_name,
        recording.__getitem__,
        lambda name: recording.evaluate(f"`{name.replace('`', '')}`"),
        lambda name: watch(graph, FEED, name, backend="numpy"),
    ]
    for _ in range(COUNT):
        name = mutated(rng, rng.choice(NAMES), PIECES)
        for use in uses:
            with contextlib.suppress(mlc.MlcError):
                use(name)
                answered += 1
    assert 0 < answered < COUNT * len(uses)


def test_dumps(tmp_path):
    def contents():
        recording = read_dump(tmp_path)
        return {key: [x.tolist() for x in recording.executions(key)] for key in recording}

    watch(squares(), FEED, ["squared", "y:DebugNumericSummary"], dump=tmp_path)
    rng, expected, refused = random.Random(0), contents(), 0
    originals = [(path, path.read_bytes()) for path in sorted(tmp_path.iterdir())]
    for _ in range(COUNT):
        path, data = rng.choice(originals)
        path.write_bytes(mutated(rng, data, [b"", b"\xff" * 4, b"1", b"null", rng.randbytes(1)]))
        try:
            assert contents() == expected
        except mlc.MlcError:
            refused += 1
        path.write_bytes(data)
    assert refused > COUNT // 2
