"""Chooses tensors by name or pattern, and records them."""

from __future__ import annotations

import fnmatch
import functools
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from mlc import Graph, Node, Value
from mlc_ir import Array

from . import dumps, summaries
from .expressions import Expression
from .names import IDENTITY, NAN_COUNT, SUMMARY, BadName, check_op, nearest, resolve, split_op
from .reals import add_reals
from .recording import Recording
from .taps import Tap, run_tapped, scopes, source_nodes


def watch(
    source: Any,
    feed: Mapping[str, Any],
    names: str | Iterable[str] = "*",
    *,
    op: str = IDENTITY,
    expressions: Iterable[str] = (),
    dump: str | os.PathLike[str] | None = None,
    lower_bound: float = -math.inf,
    upper_bound: float = math.inf,
    **options: Any,
) -> Recording:
    """Run a model once, and record some of its tensors. `options` are those of `mlc.compile`.

    names: debug names, or patterns with * and ?. `op` is the debug op of those that have none.
    expressions: what they name is recorded too.
    dump: a folder to write the records to, in place of keeping them in memory.
    lower_bound, upper_bound: a summary counts values at or past these as infinities.
    """
    check_op(op)
    named = [name for text in expressions for name in Expression(text).names]
    summary = functools.partial(summaries.summary, lower_bound=lower_bound, upper_bound=upper_bound)
    debug_ops: Any = {
        IDENTITY: summaries.identity,
        NAN_COUNT: summaries.nan_count,
        SUMMARY: summary,
    }
    aliases: dict[str, str] = {}
    numbers: dict[tuple[str, str], list[int]] = {}
    arrays: list[Array] = []

    def keep(array: Array) -> int:
        array.flags.writeable = False
        arrays.append(array)
        return len(arrays) - 1

    def record(tensor: str, op: str, array: Array) -> None:
        numbers[tensor, op].append(store(debug_ops[op](array)))

    def place(graph: Graph, tap: Tap) -> None:
        tensors = Tensors(graph)
        aliases.update(tensors.aliases)
        chosen = [resolve(name, aliases)[:2] for name in named]
        for text in [names] if isinstance(names, str) else names:
            chosen += tensors.choose(text, op)
        numbers.update({key: [] for key in chosen})
        for key in numbers:
            for value, before in tensors.places[key[0]]:
                tap(value.graph, before, [value], functools.partial(record, *key))

    with dumps.writing(Path(dump), aliases, numbers) if dump else nullcontext(keep) as store:
        run_tapped(source, feed, place, options)
    return dumps.read_dump(dump) if dump else Recording(aliases, numbers, arrays.__getitem__)


def evaluate(source: Any, feed: Mapping[str, Any], expression: str, **options: Any) -> Any:
    """The value of an expression, from a run that watches only what it names."""
    return watch(source, feed, (), expressions=[expression], **options).evaluate(expression)


class Tensors:
    """The named tensors of a graph as imported."""

    def __init__(self, graph: Graph) -> None:
        # Where each can be watched. The branches of an `if` may both define one name.
        self.places: dict[str, list[tuple[Value, Node | None]]] = {}
        slots: dict[str, str] = {}
        for name, value in graph.outputs.items():
            value.name = value.name or name
        self._weights = add_reals(graph)
        for scope, outer in scopes(graph):
            given = [v for v in scope.values() if not v.producer and v.name not in outer]
            self._add(given, next(iter(scope), None))
            for nodes, later in source_nodes(scope):
                self._add([value for node in nodes for value in node.outputs], later)
                slots |= _slots(nodes)
        own = {name: name for name in self.places} | {n: v.name for n, v in graph.outputs.items()}
        spellings = {f"{name}:0": tensor for name, tensor in own.items() if not _has_slot(name)}
        spellings |= slots | own
        self.aliases = {name: tensor for name, tensor in spellings.items() if tensor in self.places}

    def _add(self, values: list[Value], before: Node | None) -> None:
        for value in values:
            if value.name and not value.type.container:
                self.places.setdefault(value.name, []).append((value, before))

    def choose(self, text: str, op: str) -> list[tuple[str, str]]:
        """What a name or a pattern stands for. Weights match only where nothing else does."""
        pattern, op_given = split_op(text, op)
        if pattern in self.aliases or not {"*", "?"} & {*pattern}:
            return [resolve(text, self.aliases, op)[:2]]
        names = fnmatch.filter(self.aliases, pattern.replace("[", "[[]"))
        matched = {self.aliases[name] for name in names}
        found = [tensor for tensor in self.places if tensor in matched]
        if not found:
            hint = nearest(pattern.replace("*", ""), self.aliases)
            raise BadName(f"no tensor matches {pattern!r}; nearest: {hint}")
        computed = [tensor for tensor in found if self.places[tensor][0][0].const is None]
        computed = [tensor for tensor in computed if tensor not in self._weights]
        return [(tensor, op_given) for tensor in computed or found]


def _has_slot(name: str) -> bool:
    return ":" in name and name.rpartition(":")[2].isdigit()


def _slots(nodes: list[Node]) -> dict[str, str]:
    """`node:slot` for each result of a source node, if one of its nodes gives them all."""
    givers = [node for node in nodes if any(value.name for value in node.outputs)]
    if len(givers) != 1 or not (name := givers[0].name or next(iter(givers[0].sources), "")):
        return {}
    # A call leaves out the results that the model omits, so its later ones may have moved.
    outputs = givers[0].outputs[: 1 if givers[0].op.name == "call" else None]
    return {f"{name}:{slot}": value.name for slot, value in enumerate(outputs)}
