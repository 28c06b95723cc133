"""Turns the control flow of TensorFlow 1 (Switch, Merge, Enter, Exit) into Case and While nodes.

Their bodies share the graph's nodes: a body is what lies between its parameters and its results.
"""

from __future__ import annotations

from collections import defaultdict

from .nodes import Function, Node, NodeError, Nodes, position

SWITCHES = ("Switch", "_SwitchN")
Guards = frozenset[tuple[str, int]]  # a tensor exists only if each selector picks that branch


def structure(nodes: Nodes, outputs: list[str], fed: set[str]) -> None:
    live = dict.fromkeys(nodes.of(t) for t in nodes.needed(outputs, fed, True) if t not in fed)
    frames = defaultdict(list)
    for node in live:
        if node.op == "Enter":
            frames[node["frame_name"]].append(node)
    readers = defaultdict(list)
    for node in live:
        for tensor in node.inputs:
            readers[tensor].append(node)
    loops = [_loop(nodes, enters, readers) for enters in frames.values()]
    if any(node.op in SWITCHES for node in live):
        _branches(nodes, [f"^{node.name}" for node in (*live, *loops)], fed)


def _copy(node: Node, *tensors: str) -> None:
    node.given_dtypes, node.op, node.inputs = node.dtypes, "IdentityN", list(tensors)


def _loop(nodes: Nodes, enters: list[Node], readers: dict[str, list[Node]]) -> Node:
    """A variable goes Enter, Merge, Switch, then either to Exit or round by NextIteration."""

    def after(node: Node, op: str) -> list[Node]:
        return [reader for reader in readers[f"{node.name}:0"] if reader.op == op]

    loop = nodes.add(Node(enters[0]["frame_name"], "While"))
    parameters, results, tests = [], [], []
    for index, enter in enumerate(enters):
        loop.inputs += enter.inputs
        loop.controls += enter.controls
        merge = enter if enter["is_constant"] else next(iter(after(enter, "Merge")), enter)
        parameters.append(f"{merge.name}:0")
        steps = [node for node in map(nodes.of, merge.inputs) if node.op == "NextIteration"]
        results.append(steps[0].inputs[0] if steps and merge is not enter else parameters[-1])
        for switch in after(merge, "Switch"):
            if (test := nodes.of(switch.inputs[1])).op == "LoopCond":
                tests += test.inputs
                for end in after(switch, "Exit"):
                    _copy(end, f"{loop.name}:{index}")
                _copy(switch, parameters[-1], parameters[-1])
        merge.given_dtypes, merge.op = merge.dtypes, "Placeholder"
        merge.inputs, merge.controls = [], []
    if not tests:
        raise NodeError(enters[0], "its loop has no condition")
    loop.given_dtypes = [nodes.dtype(tensor) for tensor in parameters]
    loop.bodies = [Function(nodes, parameters, tests[:1]), Function(nodes, parameters, results)]
    return loop


def _branches(nodes: Nodes, roots: list[str], fed: set[str]) -> None:
    guards: dict[str, Guards] = defaultdict(frozenset)
    depths: dict[str, int] = defaultdict(int)  # Merges of one depth cannot read each other
    groups: dict[tuple[int, str, Guards], dict[Node, list[str]]] = defaultdict(dict)
    switches = {}
    for tensor in (t for t in nodes.needed(roots, fed, controls=True) if t not in fed):
        node = nodes.of(tensor)
        edges = node.inputs if node.op == "Merge" else node.inputs + node.controls
        combine = frozenset.intersection if node.op == "Merge" else frozenset.union
        guards[tensor] = combine(*[guards[edge] for edge in edges] or [frozenset()])
        depths[tensor] = max([0, *(depths[edge] for edge in edges)]) + (node.op == "Merge")
        if node.op in SWITCHES and tensor[0] != "^":
            switches[node] = nodes.origin(node.inputs[1])
            guards[tensor] |= {(switches[node], position(tensor))}
        elif node.op == "Merge" and (choice := _choice(node, guards, guards[tensor])):
            groups[depths[tensor], choice[0], guards[tensor]][node] = choice[1]
        elif node.op == "Merge" and len(node.inputs) == 1:
            _copy(node, *node.inputs)
    for switch in switches:
        _copy(switch, *switch.inputs[:1] * len(switch.dtypes))
    for (_, selector, outer), merges in sorted(groups.items(), key=lambda item: item[0][0]):
        outside = {tensor for tensor, own in guards.items() if own <= outer} | fed
        results = [list(each) for each in zip(*merges.values(), strict=True)]
        read = [t for t in nodes.needed(sum(results, []), outside) if t in outside]  # noqa: RUF017
        op = "If" if nodes.dtype(selector) == "bool" else "Case"
        case = nodes.add(Node(next(iter(merges)).name, op, [selector, *read]))
        case.bodies = [Function(nodes, read, each) for each in results]
        case.given_dtypes = [merge.dtypes[0] for merge in merges]
        for index, merge in enumerate(merges):
            _copy(merge, f"{case.name}:{index}")


def _choice(merge: Node, guards: dict[str, Guards], shared: Guards) -> tuple[str, list[str]] | None:
    """The selector that decides which input arrives, and the inputs in the order of its values."""
    own = [dict(guards[tensor] - shared) for tensor in merge.inputs]
    for selector in sorted({key for each in own for key in each}):
        picks = [each.get(selector) for each in own]
        left = set(range(len(picks))).difference(picks)
        if len(left) == picks.count(None) <= 1:  # one may repeat a test that is already passed
            by_pick = dict(zip(picks, merge.inputs, strict=True))
            return selector, [by_pick[None if i in left else i] for i in range(len(picks))]
    return None
