"""Code that is traced with a `Size` is right for every value that passes its guards."""

import itertools
import operator
import pickle
import random

import numpy as np
import pytest

from mlc_ir import Binder, later, same, slice_range, typical, varies
from mlc_ir.binding import Guards
from mlc_ir.size import Trace

STEPS = [
    *(operator.add, operator.sub, operator.mul, min, max),
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else b,
    lambda a, b: a if a == b else a + 1,
    lambda a, b: a * 2 if a * b == b * 3 else -b,
    lambda a, b: abs(a) | 1,
    lambda a, b: later(max, a, b),
    lambda a, b: later(divmod, a, 5)[1],
    lambda a, b: len(range(a % 3)) + b,
    lambda a, b: a if a * 0.5 > b else b,
    lambda a, b: np.int64(3) * a,
]


def program(seed, inputs):
    rng, values = random.Random(seed), [*inputs, 2, 3, -4, 8]
    for _ in range(6):
        values.append(rng.choice(STEPS)(rng.choice(values[:3] + values[7:]), rng.choice(values)))
    return values


def traced(*values):
    trace = Trace()
    return trace, [trace.variable("abc"[i], i, value) for i, value in enumerate(values)]


def test_random_programs():
    served = 0
    for seed in range(300):
        first = random.Random(-seed).choices(range(6), k=3)
        trace, sizes = traced(*first)
        results = program(seed, sizes)
        assert [*map(typical, results)] == program(seed, first)
        guards, binder = pickle.loads(pickle.dumps((Guards(trace, {}), Binder(results))))
        assert not guards.failure(first)
        for numbers in itertools.product(range(6), repeat=3):
            if not guards.failure(numbers):
                assert binder(numbers) == program(seed, numbers), (seed, first, numbers)
                served += 1
    assert served > 300 * 6**3 // 4


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slices_on_both_sides_of_their_guards(step):
    span = range(-5, 6)
    for first in itertools.product((0, 3), (-5, -1, 0, 2, 5), (-5, -1, 0, 2, 5)):
        trace, sizes = traced(*first)
        binder, guards = Binder(slice_range(*sizes, step)), Guards(trace, {})
        for size, start, stop in itertools.product(range(5), span, span):
            if not guards.failure((size, start, stop)):
                begin, count = binder((size, start, stop))
                assert range(begin, begin + count * step, step) == range(size)[start:stop:step]


def test_algebra_needs_no_guard():
    trace, (a, b) = traced(3, 4)
    assert same((a + b) * (a - b) // (a + b), a - b) and same((6 * a + 4) // 2, 3 * a + 2)
    assert same(a * b * 8 % (2 * b), 0) and not same(a + 1, b) and not varies(a - a)
    assert same((a - 1) // 2 + 1, (a + 1) // 2) and repr(2 * a * b - 1) == "2*a*b-1"
    assert not trace.guards


@pytest.mark.parametrize("use", [int, range, hash, float, np.zeros, lambda n: np.ones(2) * n])
def test_what_needs_an_integer_pins_it_and_says_where(use):
    trace, (a,) = traced(3)
    use(a)
    assert trace.pins["a"].startswith((__name__, "numpy"))
    assert Guards(trace, {}).failure([4]) and not varies(a)


def test_no_question_goes_unguarded_after_the_trace():
    trace, (a,) = traced(3)
    trace.close()
    with pytest.raises(RuntimeError):
        bool(a > 1)
