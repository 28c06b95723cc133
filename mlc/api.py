"""`load` and `compile`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mlc_ir import Graph

from .compilation import Shapes, make_context
from .compiler.loading import select_outputs
from .model import Model
from .system.locking import compiling


def load(
    source: Any,
    *,
    input_shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    plugins: Iterable[Any] = (),
    signature: str | None = None,
) -> Graph:
    """The IR of a model as imported, before any pass. The arguments are those of `compile`."""
    context = make_context(
        input_shapes=input_shapes, outputs=outputs, plugins=plugins, signature=signature
    )
    with compiling():
        graph = context.load(source)
    select_outputs(graph, context.options.outputs)
    return graph


def compile(
    source: Any,
    backend: str = "auto",
    input_shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    plugins: Iterable[Any] = (),
    *,
    signature: str | None = None,
    exact: bool = False,
    passes: Sequence[str] = (),
    skip_passes: Sequence[str] = (),
    verify: bool | Mapping[str, Any] = False,
) -> Model:
    """Compile a model file, a model object, a Graph or an artifact.

    backend: "native", "numpy" or a plugin's. "auto" prefers native.
    input_shapes: sizes to compile ahead of the first run. Other sizes still work.
    outputs: tensor names to compute instead of the model's own outputs.
    threads: by default, the cores that this process may use.
    plugins: modules, objects or .py paths, beside the installed ones.
    signature: which one of a SavedModel.
    exact: change rounding by no more than reordering a sum does.
    passes: passes to turn on or configure, as in "clamp_exp{limit=10}".
    skip_passes: the names of passes to leave out.
    verify: check structure and values after each pass; True, or the inputs to check on.
    """
    context = make_context(
        backend=backend,
        input_shapes=input_shapes,
        outputs=outputs,
        threads=threads,
        plugins=plugins,
        signature=signature,
        exact=exact,
        passes=passes,
        skip_passes=skip_passes,
        verify=verify,
    )
    with context.registry.explaining("while compiling"):
        return Model(source, context)
