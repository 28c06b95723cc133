"""A mutated file gives a result or an MlcError. MLC_MUTANTS sets how many, and MLC_SEED which."""

import contextlib
import os
import random
import resource
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import mlc
from support.contrib_cases import CASES
from support.onnx_nodes import node_model
from support.random_graphs import make

INTEGERS = [0, 1, -1, 2, 3, -2, 5, 7, 64, 1000, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e30, np.nan, np.inf]
KINDS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def fields(message):
    """Every field that is set in a message, or in one nested in it."""
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from fields(inner)


def other_value(random, field, value, model):
    if field.name == "op_type":
        return random.choice(KINDS)
    if field.name == "raw_data" and len(value) >= 8:
        at = random.randrange(len(value) // 8) * 8
        return value[:at] + np.int64(random.choice(INTEGERS)).tobytes() + value[at + 8 :]
    if isinstance(value, str):
        return random.choice(["", "\n'", *[n for node in model.graph.node for n in node.input]])
    if isinstance(value, bytes):
        return random.choice([b"", b"\xff", b"SAME_UPPER", b"linear", value[1:]])
    if isinstance(value, float):
        return random.choice(FLOATS)
    return random.choice([*INTEGERS, value + 1, value - 1, random.randrange(30)])


def mutate_field(random, model):
    everything = list(fields(model))
    numbers = [f for f in everything if f[1].name in ("i", "ints", "f", "raw_data", "dims")]
    message, field, value = random.choice(random.choice([everything, numbers or everything]))
    if random.random() < 0.1 or (field.message_type and not field.is_repeated):
        message.ClearField(field.name)
    elif not field.is_repeated:
        setattr(message, field.name, other_value(random, field, value, model))
    elif random.random() < 0.15:
        value.append(random.choice(value))
    elif field.message_type or random.random() < 0.15:
        del value[random.randrange(len(value))]
    else:
        at = random.randrange(len(value))
        value[at] = other_value(random, field, value[at], model)


def original(random, cases):
    """A model and its feed. Some inputs become constants, so that they are mutated too."""
    if random.random() < 0.3:
        return make(random)
    if random.random() < 0.3:
        arguments, settings = random.choice(list(CASES.values()))
        return node_model(*arguments, free=random.random() < 0.3, **settings)
    case, model, feed = random.choice(cases), onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    for info, data in zip(list(model.graph.input), case.data_sets[0][0], strict=True):
        data = numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data
        if feed and isinstance(data, np.ndarray | np.generic) and random.random() < 0.6:
            model.graph.input.remove(info)
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(data), info.name))
        else:
            feed[info.name] = data
    return model, feed


def mutant(random, cases):
    model, feed = original(random, cases)
    mutates_bytes = random.random() < 0.25
    for _ in range(0 if mutates_bytes else random.choice([1, 1, 2, 3])):
        with contextlib.suppress(ValueError):  # the number does not fit the field
            mutate_field(random, model)
    data = bytearray(model.SerializeToString())
    for _ in range(random.choice([1, 1, 4]) * mutates_bytes):
        data[random.randrange(min(len(data), random.choice([300, 10**9])))] = random.randrange(256)
    return bytes(data), feed


def attempt(seed, cases, path):
    """Whether the mutant gave a result."""
    data, feed = mutant(random.Random(seed), cases)
    path.write_bytes(data)
    try:
        model = mlc.compile(path, ["native", "numpy"][seed % 2])
        # A loop that has lost its end is a valid program, so loops are compiled but not run.
        model.plan(feed) if b"Loop" in data else model.run(feed)
    except mlc.MlcError:
        return False
    return True


def originals():
    """One in ten of the ready-expanded cases is enough: they are large, and much alike."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    return [case for i, case in enumerate(cases) if "expanded" not in case.name or i % 10 == 0]


@pytest.fixture
def memory_cap():
    """A valid mutant may need many gigabytes. It must then be refused, not fill the machine."""
    status, old = Path("/proc/self/statm"), resource.getrlimit(resource.RLIMIT_AS)
    if status.exists():
        used = int(status.read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (3 << 30), old[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, old)


def test_mutants(tmp_path, memory_cap):
    first, count = int(os.environ.get("MLC_SEED", 0)), int(os.environ.get("MLC_MUTANTS", 400))
    cases = originals()
    results = [attempt(seed, cases, tmp_path / "model") for seed in range(first, first + count)]
    assert 0.1 < np.mean(results) < 0.9
