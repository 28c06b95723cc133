import pytest

import mlc
from support.guard_pages import guard_buffers
from support.native_cases import CASES, assert_close, build_case


@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_kernels_stay_inside_their_buffers(name, at_end, monkeypatch):
    guard_buffers(monkeypatch, at_end)
    graph, feed, expected = build_case(name)
    model = mlc.compile(graph, backend="native", threads=1)
    assert len(model.plan(feed)._plan.executables) == 1
    assert_close(model.run(feed).values(), expected)
