"""Every engine on every model, one engine at a time: `pytest bench [-k MODEL]`."""

import functools

import pytest

from . import models
from .cases import Case, engines_for

ROUNDS = 7
load = functools.lru_cache(1)(Case)


class Clock:
    """Advances by the time that an engine measured in its own process, and not for the pipe."""

    now = 0.0

    def read(self):
        return self.now

    def run(self, engine):
        self.now += engine.burst()


CLOCK = Clock()
PAIRS = [
    pytest.param(name, engine, marks=pytest.mark.benchmark(group=name, timer=CLOCK.read))
    for name in models.NAMES
    for engine in engines_for(name)
]


@pytest.mark.parametrize(("model", "engine"), PAIRS)
def test_speed(benchmark, model, engine):
    with load(model).start(engine) as running:
        benchmark.pedantic(CLOCK.run, (running,), rounds=ROUNDS)
        benchmark.extra_info.update(first_s=running.first_seconds, peak_bytes=running.peak_bytes)
