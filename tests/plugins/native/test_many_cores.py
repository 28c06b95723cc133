"""Plans for more cores than a test machine has, judged by their step tables."""

import functools

import numpy as np
import pytest

import mlc
from mlc_native.planning.schedule import MIN_TASK, ceil_div
from mlc_native.runtime.runner import Row

# The share of the threads that have a task, over the rounds of a step. Tasks are whole tiles and
# panels, so 132 of those on 64 threads can do no better than 0.69.
MIN_BUSY = 2 / 3
MEMORY_THREADS = 48  # these draw all the bandwidth that a socket has
FLOPS_PER_CYCLE, BYTES_PER_CYCLE = 32, 16


@functools.cache
def w(*shape):
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    return values / np.float32(np.sqrt(values.size / shape[0 if shape[2:] else -1]))


def resnet50(op, x):
    """With two blocks a stage, since the later ones repeat the second."""

    def conv(x, channels, size, stride=1):
        weights, pads = w(channels, x.shape[1], size, size), [[size // 2] * 2] * 2
        return op.conv(x, weights, w(channels), strides=[stride] * 2, pads=pads)

    x = op.max_pool(op.relu(conv(x, 64, 7, 2)), kernel=[3, 3], strides=[2, 2], pads=[[1, 1]] * 2)
    for channels, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        for skip, step in ((conv(x, 4 * channels, 1, stride), stride), (None, 1)):
            inner = op.relu(conv(op.relu(conv(x, channels, 1)), channels, 3, step))
            x = op.relu(conv(inner, 4 * channels, 1) + (skip or x))
    return op.reduce_mean(x, axes=(2, 3), keepdims=False) @ w(2048, 1000)


def heads(op, x, size):
    return op.transpose(op.reshape(x, shape=(1, x.shape[1], -1, size)), perm=(0, 2, 1, 3))


def attend(op, q, k, v):
    y = op.softmax(q @ op.transpose(k, perm=(0, 1, 3, 2)) / 8) @ v
    return op.reshape(op.transpose(y, perm=(0, 2, 1, 3)), shape=(1, q.shape[2], -1))


def minilm_layer(op, x):
    q, k, v = (heads(op, x @ (w(384, 384) * n) + w(384), 32) for n in (1, 2, 3))
    x = op.layer_norm(x + attend(op, q, k, v) @ w(384, 384), w(384), w(384))
    return op.layer_norm(x + op.gelu(x @ w(384, 1536)) @ w(1536, 384), w(384), w(384))


def decoder_token(op, x, keys, values):
    """One layer of SmolLM2 with a long cache, and a part of its vocabulary."""
    q = heads(op, op.rms_norm(x, w(576)) @ w(576, 576), 64)
    x = x + attend(op, q, keys, values) @ (w(576, 576) * 2)
    h = op.rms_norm(x, w(576))
    x = x + (op.silu(h @ w(576, 1536)) * (h @ (w(576, 1536) * 2))) @ w(1536, 576)
    return x @ w(576, 8192)


MODELS = {
    resnet50: [(1, 3, 224, 224)],
    minilm_layer: [(1, 128, 384)],
    decoder_token: [(1, 1, 576), (1, 9, 1000, 64), (1, 9, 1000, 64)],
}


def executable_of(build, shapes, threads):
    graph = mlc.Graph()
    inputs = [graph.add_input(f"x{i}", mlc.Type(np.float32, s)) for i, s in enumerate(shapes)]
    graph.set_outputs({"y": build(graph.builder(), *inputs)})
    feed = {x.name: np.zeros(x.shape, np.float32) for x in inputs}
    [executable] = mlc.compile(graph, threads=threads).plan(feed)._plan.executables
    return executable


@pytest.mark.parametrize("threads", [16, 64])
@pytest.mark.parametrize("build", MODELS)
def test_every_large_step_is_shared_evenly(build, threads):
    executable = executable_of(build, MODELS[build], threads)
    cycles = [max(s.flops / FLOPS_PER_CYCLE, s.bytes / BYTES_PER_CYCLE) for s in executable.steps]
    uneven = []
    for step, work, row in zip(executable.steps, cycles, executable.binding.table, strict=True):
        tasks = int(row[Row.TASKS])
        # More threads than these would each get less than is worth handing over.
        useful = min(threads, work / MIN_TASK)
        if work > step.flops / FLOPS_PER_CYCLE:
            useful = min(useful, MEMORY_THREADS)
        if work > sum(cycles) / 100 and tasks / ceil_div(tasks, threads) < MIN_BUSY * useful:
            uneven.append((step.method, step.shape, tasks, round(useful)))
    assert not uneven, uneven


@pytest.mark.parametrize("threads", [16, 64])
def test_small_steps_wake_no_one(threads):
    def small(op, x):
        return op.softmax(op.relu(x @ w(32, 32)) + x)

    binding = executable_of(small, [(4, 32)], threads).binding
    assert binding.threads == 1 and set(binding.table[:, Row.TASKS]) == {1}


def test_small_steps_stay_whole_beside_large_ones():
    executable = executable_of(decoder_token, MODELS[decoder_token], 64)
    rows = zip(executable.steps, executable.binding.table, strict=True)
    tasks = [row[Row.TASKS] for step, row in rows if 0 < step.bytes < 8 * MIN_TASK]
    assert tasks and set(tasks) == {1}
