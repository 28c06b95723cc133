"""For the tests of a plugin. Each assertion takes the options of `compile`, such as `plugins`."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from mlc_ir import Graph, Rule, from_text, to_text

from .compilation import make_context
from .compiler.pipeline import Pipeline, check_given_inputs
from .extend.context import Context
from .extend.hooks import hookimpl
from .extend.pass_options import parse_passes
from .extend.passes import Pass, rewrite_pass
from .model import Model
from .verify import checking
from .verify.accuracy import relative_error, rounding_tolerance
from .verify.samples import complete_shapes

__all__ = ["assert_rewrites", "check_model", "check_pass", "relative_error", "rounding_tolerance"]


def check_pass(
    what: Pass | Rule | str,
    model: Any,
    inputs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Graph:
    """Run a pass under the checks of --verify, and return the graph that it leaves.

    `what` is a pass, a rule, or a list as --passes takes it. `model` is IR text, or anything that
    `mlc.load` takes. Values that cannot be checked are a failure too.
    """
    graph, context = _run(what, model, inputs or True, options)
    for remark in context.remarks:
        if remark.kind == "unchecked":
            raise AssertionError(remark.message)
    return graph


def assert_rewrites(what: Pass | Rule | str, before: str, after: str, **options: Any) -> None:
    """Assert that a pass turns one IR text into another. Only the names of inputs matter."""
    __tracebackhide__ = True
    graph, context = _run(what, before, False, options)
    found, wanted = _anonymous(graph), _anonymous(from_text(after, context.ops))
    if found != wanted:
        lines = difflib.unified_diff(wanted, found, "expected", "found", n=len(found), lineterm="")
        notes = checking.caveats(context.remarks)
        raise AssertionError("\n".join(["the pass left another graph", *notes, *lines]))


def check_model(model: Any, inputs: Mapping[str, Any] | None = None, **options: Any) -> Model:
    """Compile a model as `mlc compile --verify` does: for tests of ops and backends."""
    context = make_context(**options, verify=inputs or True)
    compiled = Model(_source(model, context), context)
    if not inputs:
        shapes = complete_shapes(compiled.inputs, compiled.defaults, compiled.input_shapes, print)
        context = context.fork(input_shapes=shapes)
    checking.check_compiled(compiled.graph(portable=True), compiled.run, context)
    return compiled


def _source(model: Any, context: Context) -> Any:
    is_text = isinstance(model, str) and "{" in model and "return" in model
    return from_text(model, context.ops) if is_text else model


def _run(what: Any, model: Any, verify: Any, options: dict[str, Any]) -> tuple[Graph, Context]:
    context = make_context(**options, verify=verify)
    what = rewrite_pass("under_test", [what]) if isinstance(what, Rule) else what
    if isinstance(what, Pass) and all(each.name != what.name for each in context.registry.passes):
        plugin = SimpleNamespace(__name__="mlc.testing", mlc_passes=hookimpl(lambda: [what]))
        options["plugins"] = [*context.registry.extra, plugin]
        context = make_context(**options, verify=verify)
    graph = context.load(_source(model, context))
    check_given_inputs(graph, context)
    passes = [what] if isinstance(what, Pass) else parse_passes(what, context.registry)
    Pipeline(graph, context).run_all(
        [p for p in passes if p.name not in context.options.skip_passes]
    )
    return graph, context


def _anonymous(graph: Graph) -> list[str]:
    """The text without inner names, and with a constant of its own for each use."""
    graph = graph.copy()
    for each in graph.graphs():
        each.name = ""
        each.set_outputs(list(each.outputs.values()))
        for value in each.values():
            value.name = value.name if value in graph.inputs else ""
        for node in each:
            node.name, node.sources = "", ()
            for index, operand in enumerate(node.inputs):
                if operand and operand.const is not None:
                    each.set_input(node, index, each.constant(operand.const))
    return to_text(graph).splitlines()
