"""Attention as exporters spell it becomes one kernel, and keeps its meaning."""

import numpy as np
import pytest

import mlc
from mlc_ir import interpret

SHAPE = (2, 3, 11, 8)  # batch, heads, steps, size
LOWEST = np.finfo(np.float32).min


def swapped(op, x):
    return op.transpose(x, perm=(*range(x.rank - 2), x.rank - 1, x.rank - 2))


def masked_fill(op, q, k, v, bias, keep):
    return op.softmax(op.where(op.logical_not(keep), -np.inf, q @ swapped(op, k) / 3)) @ v


def causal_then_padded(op, q, k, v, bias, keep):
    causal = np.tri(11, dtype=bool)
    return op.softmax(op.where(causal, q @ swapped(op, k) * 0.3, LOWEST) + bias) @ v


def two_choices_and_two_terms(op, q, k, v, bias, keep):
    scores = op.where(keep, bias + q @ swapped(op, k), -1e4)
    scores = op.where(np.tri(11, dtype=bool), scores, bias) + bias
    return op.softmax(scores) @ v


def flat_heads(op, q, k, v, bias, keep):
    q, k, v = (op.reshape(x, shape=(6, 11, 8)) for x in (q, k, v))
    scores = op.reshape(q @ swapped(op, k), shape=(2, 3, 11, 11)) + bias
    return op.softmax(op.reshape(scores, shape=(6, 11, 11))) @ v


def flat_rows(op, q, k, v, bias, keep):
    rows = op.softmax(op.reshape(q @ swapped(op, k) + bias, shape=(66, 11)), axis=1)
    return op.reshape(rows, shape=(2, 3, 11, 11)) @ v


def windows_with_a_scale_for_each_head(op, q, k, v, bias, keep):
    scores = q @ swapped(op, k) * np.float32([0.1, 0.5, 2])[:, None, None] + bias
    shifts = np.tri(11, dtype=np.float32) * np.float32([-3, 2]).reshape(2, 1, 1, 1)
    scores = op.reshape(scores, shape=(1, 2, 3, 11, 11)) + shifts
    return op.softmax(op.reshape(scores, shape=(2, 3, 11, 11))) @ v


def no_key_gives_zeros(op, q, k, v, bias, keep):
    weights = op.softmax(q @ swapped(op, k) + op.where(keep, op.const(0, np.float32), -np.inf))
    return op.where(op.is_nan(weights), 0, weights) @ v


def einsums(op, q, k, v, bias, keep):
    q, k, v = (op.transpose(x, perm=(0, 2, 1, 3)) for x in (q, k, v))
    scores = op.where(keep, op.einsum(q, k, equation="BTNH,BSNH->BNTS") * 0.3, -2e38)
    return op.einsum(op.softmax(scores), v, equation="BNTS,BSNH->BTNH")


def keys_first_and_zeros_after(op, q, k, v, bias, keep):
    scores = op.where(keep, swapped(op, k @ swapped(op, q * 0.3)), -1e9)
    return op.where(keep, op.softmax(scores), 0) @ v


def one_head_of_keys(op, q, k, v, bias, keep):
    k, v = (op.reshape(op.slice(x, axis=1, start=0, stop=1), shape=(2, 11, 8)) for x in (k, v))
    scores = op.einsum(k, q, equation="bjd,bhid->bhij") + bias
    return op.einsum(op.softmax(scores), v, equation="bhij,bjd->bihd")


def scaled_after_its_mask(op, q, k, v, bias, keep):
    return op.softmax((q @ swapped(op, k) + bias) * 0.3) @ v


def over_the_queries(op, q, k, v, bias, keep):
    return op.softmax(q @ swapped(op, k), axis=2) @ v


def scores_that_divide(op, q, k, v, bias, keep):
    return op.softmax(0.01 / (op.abs(q) @ swapped(op, op.abs(k)))) @ v


def zeros_by_another_mask(op, q, k, v, bias, keep):
    return op.where(bias > 0, op.softmax(op.where(keep, q @ swapped(op, k), -1e9)), 0) @ v


FOUND = [masked_fill, causal_then_padded, two_choices_and_two_terms, flat_heads, no_key_gives_zeros]
FOUND += [windows_with_a_scale_for_each_head]
FOUND += [flat_rows, einsums, keys_first_and_zeros_after, one_head_of_keys]
OTHERS = [scaled_after_its_mask, over_the_queries, scores_that_divide, zeros_by_another_mask]


@pytest.mark.parametrize("build", FOUND + OTHERS)
def test_a_spelling(build):
    random = np.random.default_rng(0)
    feed = {name: random.standard_normal(SHAPE, np.float32) for name in "qkv"}
    feed["bias"] = random.standard_normal((2, 1, 1, 11), np.float32)
    feed["keep"] = random.random((2, 1, 11, 11)) > 0.3
    feed["keep"][0, 0, 4] = False  # a query that sees nothing
    feed["keep"][1, 0, :, 10], feed["k"][1, 0, 10] = False, np.nan  # a key that no one may see
    graph = mlc.Graph()
    inputs = [graph.add_input(name, mlc.Type(x.dtype, x.shape)) for name, x in feed.items()]
    graph.set_outputs({"y": build(graph.builder(), *inputs)})
    [expected] = interpret(graph, [*feed.values()])
    model = mlc.compile(graph)
    methods = [step.method for step in model.plan(feed).steps]
    assert ("attention" in methods) == (build in FOUND) != ("matmul" in methods)
    np.testing.assert_allclose(model.run(feed)["y"], expected, rtol=1e-4, atol=1e-5)
