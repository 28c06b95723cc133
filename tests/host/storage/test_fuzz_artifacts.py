"""Mutated artifacts give a result or an MlcError. MLC_FUZZ=20000 makes it a long run."""

import contextlib
import json
import os
import random
import re

import numpy as np

import mlc
from mlc.storage import artifact
from mlc.storage.fingerprints import checksum
from mlc_ir import from_text

COUNT = int(os.environ.get("MLC_FUZZ", 150))
JUNK = [None, True, -1, 0, 1, 64, 2**63, 1.5, "", "..", "/", "x", "\0", [], [[]], [-1], ["y"], {}]
NUMBERS = [b"0", b"1", b"2", b"3", b"-1", b"7", b"64", b"4294967296", b"9" * 25]
FEED = {"x": np.linspace(-1, 1, 100, dtype=np.float32).reshape(1, 4, 5, 5), "i": np.array([2, 0])}


def original():
    def constant(*shape):
        numbers = np.random.default_rng(0).normal(size=shape).round(2).ravel().tolist()
        return f"const f32{list(shape)} {numbers}"

    return from_text(f"""graph(%x: f32[n,4,5,5], %i: i64[2], %c: bool[] = bool[] [true]) {{
        %w = {constant(6, 4, 3, 3)}
        %v = {constant(24, 5)}
        %a = conv(%x, %w, pads=[[1, 1], [1, 1]]) @"conv"
        %b = relu(%a)
        %p = max_pool(%b, kernel=[2, 2], strides=[2, 2])
        %r = reshape(%p, shape=[1, 24])
        %m = matmul(%r, %v)
        %s = softmax(%m, axis=1)
        %g = gather(%s, %i, axis=1)
        %y = if(%c, %g, then=graph(%t: f32[1,2]) {{ %u = neg(%t) return %u }},
                otherwise=graph(%t: f32[1,2]) {{ return %t }})
        return %y, %s
    }}""")


def mutate_bytes(data, rng):
    start = rng.randrange(len(data) + 1)
    end = start + rng.choice([0, 1, 1, 8, 64, len(data)])
    return data[:start] + rng.choice([b"", rng.randbytes(1), data[start:end] * 2]) + data[end:]


def mutate_text(data, rng):
    pattern = rng.choice([rb"\d+", rb"\d+", rb"%[\w#]+", rb"[a-z_]\w+", rb"[fi]\d\d", rb".*\n"])
    found = list(re.finditer(pattern, data))
    choices = NUMBERS if pattern == rb"\d+" else [b"object", b"i8", b"f64", *(m[0] for m in found)]
    place = rng.choice(found)
    return data[: place.start()] + rng.choice(choices) + data[place.end() :]


def mutate_json(item, rng):
    if not item or not isinstance(item, dict | list) or rng.random() < 0.1:
        return rng.choice(JUNK)
    item, key = item.copy(), rng.choice([*item] if isinstance(item, dict) else range(len(item)))
    item[key] = mutate_json(item[key], rng)
    if rng.random() < 0.15:
        moved = item.pop(key)
        if isinstance(item, dict) and rng.random() < 0.5:
            item[str(rng.choice(JUNK))] = moved
    return item


def mutate(files, rng):
    """Mostly with checksums made to fit, since a fault would hide behind them."""
    files, name = dict(files), rng.choice([*files, "graph.mlcir", "graph.mlcir", "manifest.json"])
    if rng.random() < 0.1:
        return files | {name: mutate_bytes(files[name], rng)}, False
    manifest = json.loads(files["manifest.json"])
    if name == "manifest.json":
        manifest = mutate_json(manifest, rng)
    else:
        change = mutate_text if name == "graph.mlcir" and rng.random() < 0.9 else mutate_bytes
        data = files[name] = change(files[name], rng)
        manifest["files"][name] = {"bytes": len(data), "checksum": checksum(data)}
    if isinstance(manifest, dict):
        manifest = manifest | {"checksum": artifact._checksum_of(manifest)}
    return files | {"manifest.json": json.dumps(manifest).encode()}, True


def test_mutated_artifacts(tmp_path):
    options = {"outputs": ["y", "s"], "exact": True, "input_shapes": {"x": FEED["x"].shape}}
    model, folder = mlc.compile(original(), "native", **options), tmp_path / "a.mlc"
    model.save(folder)
    files = {file.name: file.read_bytes() for file in sorted(folder.iterdir())}
    expected, opened = model.run(FEED)["y"], 0
    for seed in range(COUNT):
        print(f"\rseed {seed}", end="")
        mutated, is_sealed = mutate(files, random.Random(seed))
        for name, data in mutated.items():
            (folder / name).write_bytes(data)
        with contextlib.suppress(mlc.MlcError):
            outputs = mlc.compile(folder, "numpy" if seed % 2 else "auto").run(FEED)
            opened += 1
            if not is_sealed:
                np.testing.assert_allclose(outputs["y"], expected, atol=1e-5)
    assert COUNT / 10 < opened < COUNT * 0.9
