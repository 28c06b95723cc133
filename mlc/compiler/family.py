"""The plans of one graph: a few variants, each of which serves every size that its guards allow."""

from __future__ import annotations

import contextlib
import itertools
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mlc_ir import Graph, Node, Type, boundary, interpret
from mlc_ir.binding import Guards, map_sizes

from .. import limits
from ..extend.backend import Executable, Step
from ..extend.context import Context, Remark
from ..storage.fingerprints import digest
from ..system.locking import compiling
from .cuts import after_the_cut
from .detached import Detached
from .feeds import contiguous
from .pipeline import needs_integers
from .plan import Plan, Segment, Undecided, copied
from .segments import partition
from .tracing import Call, Source, Tracer

MAX_PLANS = 16  # for fixed sizes, and as many variants and bindings
MAX_PLAN_BYTES = 1 << 30  # of working memory
MAX_LISTED = 64  # variants in the cache's list
MAX_NESTED_PLANS = 16  # after this many, a part that is planned during a run is interpreted
MAX_CUTS = 48


@dataclass
class Variant:
    kinds: list[Any]  # each input's dtype and rank
    by_value: list[int]  # the inputs whose values it depends on
    guards: Guards
    name: str  # of its plan in the cache
    is_general: bool  # whether sizes of inputs may vary
    plan: Plan | None = field(default=None, repr=False)

    def failure(self, call: Call) -> str:
        if self.kinds != call.kinds or (self.by_value and call.data is None):
            return "an input has another rank or dtype"
        return self.guards.failure(call.numbers(self.by_value))


class Family:
    def __init__(self, source: Source, context: Context, name: str, depth: int = 0) -> None:
        """`name` stands for the graph and the options in the cache; "" keeps it out of there."""
        self.source, self._context, self._name, self._depth = source, context, name, depth
        self.by_value: list[int] = []  # of all variants
        self._variants: list[Variant] = []
        # The most recently used come last. Binding is quick, so it pushes out no compiled plan.
        self._fixed: OrderedDict[Any, Plan] = OrderedDict()
        self._bound: OrderedDict[Any, Plan] = OrderedDict()
        self._made = 0

    def __reduce__(self) -> Any:
        return Family, (self.source, self._context, self._name, self._depth)

    def __call__(self, inputs: Sequence[Any], outer: Sequence[int] = ()) -> list[Any]:
        """Run a nested source."""
        inputs = [*map(contiguous, inputs)]
        outer = outer if self.source.has_outer_sizes else ()
        if plan := self.plan(inputs, outer):
            return plan.run(inputs)
        return interpret(self.source.graph(outer), inputs)

    def plan(self, inputs: Sequence[Any], outer: Sequence[int] = ()) -> Plan | None:
        """None only for a nested source, whose sizes would be planned again and again."""
        shapes = [(x.dtype, x.shape) if type(x) is np.ndarray else None for x in inputs]
        key = (*shapes, *outer, *[inputs[index].tobytes() for index in self.by_value])
        if plan := self._recent(key):
            return plan
        if None in shapes and self.source.is_nested and not self._depth:
            return None  # a loop over a sequence
        count = len(self.by_value)
        plan = self._find(Call(shapes, inputs, outer), is_fixed=False, may_vary=True)
        return plan and (self._keep(key, plan) if count == len(self.by_value) else plan)

    def plan_for(self, types: Sequence[Type], is_fixed: bool, may_vary: bool) -> Plan:
        """With no data. If `is_fixed`, a new plan is for these sizes alone.

        If `may_vary`, one for all sizes will do where there is one already.
        """
        key: Any = tuple(None if type.container else (type.dtype, type.shape) for type in types)
        plan = self._recent(key) or self._find(Call(key, None, ()), is_fixed, may_vary)
        assert plan is not None
        return self._keep(key, plan)

    def _recent(self, key: Any) -> Plan | None:
        for plans in (self._fixed, self._bound):
            if plans and (plan := plans.get(key)):
                with contextlib.suppress(KeyError):  # another thread has just pushed it out
                    plans.move_to_end(key)
                return plan
        return None

    def _keep(self, key: Any, plan: Plan) -> Plan:
        plans = self._bound if plan.numbers else self._fixed
        plans[key] = plan
        with contextlib.suppress(KeyError):
            while len(plans) > MAX_PLANS or (plans is self._fixed and self._is_heavy()):
                plans.popitem(last=False)
        return plan

    def _is_heavy(self) -> bool:
        """Each plan for fixed sizes holds working memory of its own."""
        plans = list(dict.values(self._fixed))
        return len(plans) > 1 and sum(plan.memory for plan in plans) > MAX_PLAN_BYTES

    def _find(self, call: Call, is_fixed: bool, may_vary: bool) -> Plan | None:
        if may_vary and (plan := self._bind(call)):
            return plan
        with compiling():
            if not self.by_value and (plan := self._recent((*call.shapes, *call.outer))):
                return plan
            plan = self._bind(call) if may_vary else None  # another thread may have been quicker
            plan = plan or self._recall(call, may_vary)
            if plan is None and not (self.source.is_nested and self._made >= MAX_NESTED_PLANS):
                with self._context.registry.explaining("while making a plan"):
                    plan = self._compile(call, is_fixed)
            self._made += 1
            return plan

    def _bind(self, call: Call) -> Plan | None:
        kinds = call.kinds
        for variant in self._variants:
            if variant.plan and variant.kinds == kinds and (call.data or not variant.by_value):
                numbers = call.numbers(variant.by_value)
                if not variant.guards.failure(numbers):
                    return variant.plan.bind(numbers)
        return None

    def _adopt(self, variant: Variant, call: Call) -> Plan:
        assert variant.plan is not None
        self._variants = [*self._variants[1 - MAX_PLANS :], variant]
        self.by_value = sorted({*self.by_value, *variant.by_value})
        return variant.plan.bind(call.numbers(variant.by_value))

    # The cache holds a plan for fixed sizes under those, and a list of the other variants.

    def _load(self, name: str) -> Any:
        cache = self._context.cache
        return cache.load(cache.store.open(name), self._context) if self._name else None

    def _save(self, name: str, item: Any) -> None:
        if self._name:
            self._context.cache.save(name, item, self._context)

    def _name_of(self, call: Call, *more: Any) -> str:
        return digest(self._name, repr([*call.shapes, *call.outer]), *more)

    def _recall(self, call: Call, may_vary: bool) -> Plan | None:
        if plan := self._load(self._name_of(call)):
            return plan  # type: ignore[no-any-return]
        for variant in (may_vary and self._load(self._name)) or ():
            if not variant.failure(call) and (plan := self._load(variant.name)):
                return self._adopt(replace(variant, plan=plan), call)
        return None

    def _compile(self, call: Call, is_fixed: bool) -> Plan:
        context = self._context
        wants_general = not is_fixed and (self._made > 0 or self.source.starts_general())
        if not (obstacle := needs_integers(context)):
            try:
                return self._make(call, wants_general, True, self._why_another(call))
            except MemoryError:
                raise
            except Exception as error:  # with integers it may work, or fail with a better message
                if not (wants_general or self.source.is_nested or call.data is not None):
                    raise
                obstacle = f"planning with sizes that vary failed: {error!r}"
        note = f"it is planned for each size, because {obstacle}" if wants_general else ""
        return self._make(call, False, False, note)

    def _why_another(self, call: Call) -> str:
        reasons = [variant.failure(call) for variant in self._variants if variant.is_general]
        return f"these sizes get a plan of their own: {reasons[-1]}" if reasons else ""

    def _make(self, call: Call, dims_vary: bool, values_vary: bool, note: str) -> Plan:
        context = self._context.fork()
        tracer = Tracer(self.source, call, dims_vary, values_vary)
        graph, trace = tracer.graph, tracer.trace
        is_plain = not (trace.variables or tracer.by_value)
        name = self._name_of(
            call, *([] if is_plain else [call.numbers(tracer.by_value), dims_vary])
        )
        limits.check_tensors(graph)
        context.lower(graph)
        self.source.finish(graph)
        plan = Plan(graph, self._segments(graph, context, name), context.remarks)
        guards = tracer.guards()
        notes = [f"it is planned for each {n}, which {f} needs" for n, f in trace.pins.items()]
        context.remarks += [Remark("", "sizes", "", text, {}) for text in (note, *notes) if text]
        if is_plain:
            limits.check_bytes(plan.memory, "the working memory of one run")
            self._save(name, plan)
            return plan
        variant = Variant(call.kinds, tracer.by_value, guards, name, dims_vary)
        bound = self._adopt(replace(variant, plan=plan), call)
        self._save(name, plan)
        listed = [each for each in self._load(self._name) or () if each.name != name]
        self._save(self._name, [*listed[1 - MAX_LISTED :], variant])
        return bound

    def _segments(self, graph: Graph, context: Context, name: str) -> list[Segment]:
        numbers = itertools.count()

        def nested(part: Graph, depth: int) -> Family:
            own = self._name and digest(name, next(numbers))
            return Family(_Part(part, depth > 0, context), context, own, depth)

        rest = after_the_cut(graph) if self._depth < MAX_CUTS else []
        later = set(rest)
        front = [node for node in graph if node not in later]
        segments = partition(graph, front, context, lambda body: nested(body.copy(), 0))
        if rest:
            # Sizes go along as they are, not as data.
            sizes = {v.producer: None for n in rest for v in n.operands if v.made_by("sizes")}
            nodes = [*(node for node in sizes if node and node not in later), *rest]
            reads, writes = boundary(nodes)[0], boundary(rest)[1]
            part = graph.extract(nodes, reads, {str(i): value for i, value in enumerate(writes)})
            segments.append(Segment(_Rest(nested(part, self._depth + 1), rest), reads, writes))
        return segments


class _Part(Source):
    """The body of a branch or a loop, or the rest of a graph that was cut."""

    is_nested = True

    def __init__(self, graph: Graph, is_rest: bool, context: Context) -> None:
        self.declared = [map_sizes(value.type, lambda _: None) for value in graph.inputs]
        self._is_rest, self._context = is_rest, context
        self._detached = Detached(graph, context.ops)
        self.has_outer_sizes = bool(self._detached.sizes)

    def graph(self, outer: Sequence[Any]) -> Graph:
        return self._detached.graph(outer, self._context.ops)

    def starts_general(self) -> bool:
        return self._is_rest


class _Rest(Undecided):
    def __init__(self, family: Family, nodes: Sequence[Node], numbers: Sequence[int] = ()) -> None:
        self._family, self._numbers = family, numbers
        sources = tuple({source: None for node in nodes for source in node.sources})
        self.steps = [Step(("rest",), sources, (), "", 0, 0, "planned when its sizes are known")]

    def bind(self, numbers: Sequence[int]) -> Executable:
        bound = _Rest(self._family, (), numbers if self._family.source.has_outer_sizes else ())
        bound.steps = self.steps
        return bound

    def plan(self, inputs: Sequence[Any]) -> Executable:
        plan = self._family.plan(inputs, self._numbers)
        return plan.decided(inputs) if plan else self

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        if plan := self._family.plan(inputs, self._numbers):
            return plan.run(inputs)
        return [*map(copied, self._family(inputs, self._numbers))]
