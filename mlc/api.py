"""`load` and `compile`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mlc_ir import Graph

from .context import Context, Options
from .machine import usable_cores
from .model import Model
from .registry import Registry


def make_context(
    *,
    backend: str = "auto",
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    plugins: Iterable[Any] = (),
    signature: str | None = None,
    exact: bool = False,
    skip_passes: Sequence[str] = (),
) -> Context:
    options = Options(
        backend=backend,
        input_shapes={name: tuple(shape) for name, shape in (input_shapes or {}).items()},
        outputs=None if outputs is None else tuple(outputs),
        threads=usable_cores() if threads is None else threads,
        signature=signature,
        exact=exact,
        skip_passes=tuple(skip_passes),
    )
    return Context(options, Registry(plugins))


def load(source: Any, **options: Any) -> Graph:
    """The IR of a model as imported, before any pass."""
    return make_context(**options).load(source)


def compile(source: Any, backend: str = "auto", **options: Any) -> Model:
    """Compile a model file, a model object, a Graph or an artifact."""
    context = make_context(backend=backend, **options)
    return Model(context.load(source), context)
