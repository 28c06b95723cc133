"""Declarative rewrite rules, and the driver that keeps them safe."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .errors import MlcError, NotStatic
from .graph import Graph, Node, Value
from .op import Function, Op, as_list
from .patterns import Match, Matcher, Pattern, called, likeness, trace

MAX_REWRITES_PER_NODE = 32  # on average. Rules that need more are undoing each other


class Rule:
    """Patterns and their replacement, made by `rule`.

    Attributes:
        name: that of the function which builds the replacement.
    """

    def __init__(
        self, patterns: Sequence[Function], build: Function, when: Function | None, tolerance: float
    ) -> None:
        self.name = build.__name__
        self._patterns, self._tolerance = patterns, tolerance
        self._build = self._by_name(build, skip=1)
        self._when = when and self._by_name(when, skip=0)

    def _by_name(self, function: Function, skip: int) -> Function:
        """The function, made to pick its arguments from what a match has bound."""
        parameters = list(inspect.signature(function).parameters.values())[skip:]
        for pattern in self._patterns:
            bound = list(inspect.signature(pattern).parameters)[1:]
            for p in parameters:
                if p.name not in bound and p.default is p.empty:
                    raise MlcError(f"rule {self.name} asks for {p.name!r}, which a pattern lacks")
        return lambda names, *first: function(
            *first, **{p.name: names[p.name] for p in parameters if p.name in names}
        )

    def explain(self, where: Graph | Node) -> str:
        """Why the rule does not apply; "" if it does. The graph is left as it is.

        For a node, that is the first difference from the pattern that ends there. For a graph, it
        is the nearest match, and the first difference there.
        """
        if isinstance(where, Node):
            assert where.graph is not None
            graph = where.graph.copy()
            return self._attempt(graph.nodes[where.graph.nodes.index(where)], self._traced(graph))[
                1
            ]
        graph, fired = where.copy(), []
        apply_rules(graph, [self], lambda rule, node: fired.append(node))
        if fired:
            return ""
        patterns = self._traced(graph)
        scores = {n: max(likeness(p.root, n) for p in patterns) for n in graph.all_nodes()}
        if not (best := max(scores.values(), default=0)):
            return f"the pattern ends in {_ends(patterns)}, and the graph has none"
        attempts = {n: self._attempt(n, patterns) for n, score in scores.items() if score == best}
        node = max(attempts, key=lambda each: attempts[each][0])
        return f"the nearest match ends at {called(node)}, where {attempts[node][1]}"

    def _attempt(self, node: Node, patterns: list[Pattern]) -> tuple[int, str]:
        """Try the rule at a node: how far the best match came, and what ended it."""
        matchers = [Matcher(each, explains=True) for each in patterns if each.root.op is node.op]
        if not matchers:
            ends = _ends(patterns)
            return 0, f"the pattern ends in {ends}, but {called(node)} is {node.op.name}"
        if any(self._apply(matcher, node) is not None for matcher in matchers):
            return 0, ""
        return max(((each.progress, each.reason) for each in matchers), key=lambda each: each[0])

    def _traced(self, graph: Graph) -> list[Pattern]:
        return [each for f in self._patterns for each in trace(f, graph, self._tolerance)]

    def _apply(self, matcher: Matcher, node: Node) -> list[Node] | None:
        """Rewrite at `node`, and return the new nodes. The matcher keeps the reason for a None."""
        graph = node.graph
        assert graph is not None
        for match in matcher.node(matcher.pattern.root, node, Match({})):
            with graph.recording() as added:
                try:
                    reason = self._replace(graph, node, match, added)
                except NotStatic:
                    reason = "the rule needs a size or a constant that is not known at this stage"
            graph.prune(added)
            if not reason:
                return added
            matcher.fail(match.plus(), f"the pattern matches, but {reason}")
        return None

    def _replace(self, graph: Graph, node: Node, match: Match, added: list[Node]) -> str:
        if self._when and not self._when(match.names):
            return "the guard is false"
        op = graph.builder(before=node, fold=True)
        op.sources = tuple({s: None for each in reversed(match.nodes) for s in each.sources})
        result = self._build(match.names, op)
        if result is None:
            return "the rule returned None"
        values = as_list(result)
        if not all(isinstance(value, Value) for value in values):
            raise MlcError(f"rule {self.name} returned {result!r}, not a value")
        if len(values) != len(node.outputs):
            return f"the replacement has {len(values)} results, not {len(node.outputs)}"
        for old, new in zip(node.outputs, values, strict=True):
            # Skipping nodes may skip a broadcast, which only the very same type rules out.
            fits = old.type.admits(new.type) if new.producer in added else old.type == new.type
            if not fits:
                return f"the replacement has type {new.type}, not {old.type}"
        if (last := values[0].producer) and last in added:
            last.name = last.name or node.name
        graph.replace(node, values)
        return ""


def _ends(patterns: list[Pattern]) -> str:
    return " or ".join(dict.fromkeys(each.root.op.name for each in patterns))


def rule(
    *patterns: Function, when: Function | None = None, tolerance: float = 1e-5
) -> Callable[[Function], Rule]:
    """Make a rule from `pattern(op, x, ...)` and the function below, which builds its replacement.

    Positional parameters match any value, and keyword-only ones any attribute. Attributes that
    the pattern leaves out must have their defaults. Numbers match constants within the relative
    `tolerance`. The guard `when` and the replacement take the parameters they need, by name.
    """
    return lambda build: Rule(patterns, build, when, tolerance)


def apply_rules(
    graph: Graph, rules: Sequence[Rule], applied: Callable[[Rule, Node], None] | None = None
) -> None:
    """Apply rules until none matches, in subgraphs too. No rule is applied to its own result."""
    table: dict[Op, list[tuple[Rule, Matcher]]] = {}
    for each in rules:
        for pattern in each._traced(graph):
            table.setdefault(pattern.root.op, []).append((each, Matcher(pattern)))
    for subgraph in graph.graphs():
        budget = MAX_REWRITES_PER_NODE * (len(subgraph.nodes) + 8)
        history = []
        for each, node in _rewrites(subgraph, table):
            history.append(each.name)
            if len(history) > budget:
                names = ", ".join(sorted(set(history[-MAX_REWRITES_PER_NODE:])))
                raise MlcError(f"these rules never settle: {names}")
            if applied:
                applied(each, node)


def _rewrites(graph: Graph, table: dict[Op, list[Any]]) -> Iterator[tuple[Rule, Node]]:
    """New nodes are visited at once. A further sweep serves guards that count a value's uses."""
    made_by: dict[Node, Rule] = {}
    changed = True
    while changed:
        changed, pending = False, graph.nodes[::-1]
        present = {node.op for node in pending}
        while pending:
            node = pending.pop()
            for each, matcher in table.get(node.op, ()) if node.graph is graph else ():
                if made_by.get(node) is each or not matcher.pattern.ops <= present:
                    continue
                if (added := each._apply(matcher, node)) is not None:
                    made_by.update(dict.fromkeys(added, each))
                    present.update(new.op for new in added)
                    pending += reversed(added)
                    changed = True
                    yield each, node
                    break
