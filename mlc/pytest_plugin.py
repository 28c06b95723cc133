"""The fixture `mlc_benchmark`, which times a model on several engines under pytest-benchmark."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

import pytest

from .storage.fingerprints import digest

ENGINES = ["native", "native-baseline", "numpy", "tensorflow", "onnxruntime"]
ROUNDS = 7


class Clock:
    """Advances by the time that an engine measured in its own process, and not for the pipe."""

    now = 0.0

    def read(self) -> float:
        return self.now

    def time(self, engine: Any) -> None:
        self.now += engine.burst()


@pytest.fixture(params=ENGINES)
def mlc_engine(request: pytest.FixtureRequest) -> str:
    """The engine that `mlc_benchmark` times. Parametrize it to choose others."""
    return request.param


@pytest.fixture
def _mlc_clock(request: pytest.FixtureRequest) -> Clock:
    """Set up before the fixture `benchmark`, which takes its timer from the closest marker."""
    clock, marker = Clock(), request.node.get_closest_marker("benchmark")
    settings = {**(marker.kwargs if marker else {}), "timer": clock.read}
    request.node.add_marker(pytest.mark.benchmark(**settings), append=False)
    return clock


@pytest.fixture(scope="session")
def _mlc_contests() -> dict[str, Any]:
    """The latest one, so that the rows of a group import the model once between them."""
    return {}


@pytest.fixture
def mlc_benchmark(
    request: pytest.FixtureRequest,
    mlc_engine: str,
    _mlc_contests: dict[str, Any],
    _mlc_clock: Clock,
    benchmark: Any,
) -> Callable[..., None]:
    """`mlc_benchmark(model, inputs=None, expected=None, **options)` checks values, then times."""
    from .bench.contest import BASELINE, CannotCompete, Contest

    others = [str(v) for k, v in request.node.callspec.params.items() if k != "mlc_engine"]
    group = " ".join([request.node.originalname, *others])
    benchmark.group = benchmark.group or group

    def run(
        model: Any,
        inputs: Mapping[str, Any] | None = None,
        expected: Mapping[str, Any] | None = None,
        rounds: int = ROUNDS,
        **options: Any,
    ) -> None:
        __tracebackhide__ = True
        inputs, expected = inputs and dict(inputs), expected and dict(expected)
        where = model if isinstance(model, str | os.PathLike) else id(model)
        if (
            key := digest(group, os.getcwd(), where, inputs, expected, options)
        ) not in _mlc_contests:
            _mlc_contests.clear()
            _mlc_contests[key] = Contest(model, inputs, options, expected)
        if mlc_engine.endswith(BASELINE) and not _mlc_contests[key].has_baseline:
            pytest.skip("no plugin or pass is being tried")
        try:
            engine, verdict = _mlc_contests[key].start(mlc_engine)
        except CannotCompete as error:
            pytest.skip(str(error))
        with contextlib.closing(engine):
            if verdict.finding:
                pytest.fail(f"{mlc_engine} is wrong: {verdict.finding}")
            benchmark.pedantic(_mlc_clock.time, (engine,), rounds=rounds)
        benchmark.extra_info.update(
            error=verdict.error, first_s=engine.first_seconds, peak_bytes=engine.peak_bytes
        )

    return run
