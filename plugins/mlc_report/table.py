"""The slowest kernels, as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mlc import Step

MAX_NAMES_WIDTH = 100


def slowest(steps: Sequence[Step], times: Sequence[float], count: int) -> Iterator[str]:
    total = sum(times)
    ranked = sorted(range(len(steps)), key=lambda index: -times[index])
    yield "kernel        ms   share   GFLOP/s         bytes  method: ops, then source nodes"
    for index in ranked[:count]:
        step, seconds = steps[index], times[index]
        share, speed = (seconds / total, step.flops / seconds / 1e9) if seconds else (0, 0)
        figures = f"{index:6} {seconds * 1e3:9.3f} {share:7.1%} {speed:9.1f} {step.bytes:13,}"
        yield f"{figures}  {step.method}: {_listed(step.ops, ' ')} -> {step.shape}"
        yield f"        {_listed(step.sources, ', ') or '(no source node)'}"
    if rest := ranked[count:]:
        yield f"{len(rest)} more kernels take {sum(times[index] for index in rest) * 1e3:.3f} ms"


def _listed(names: Sequence[str], separator: str) -> str:
    """As many names as fit, and at least one."""
    shown: list[str] = []
    for name in names:
        if shown and len(separator.join([*shown, name])) > MAX_NAMES_WIDTH:
            return f"{separator.join(shown)} and {len(names) - len(shown)} more"
        shown.append(name if name.isprintable() else repr(name))
    return separator.join(shown)
