"""Draws a graph: it writes Graphviz's language, and Graphviz lays that out."""

from __future__ import annotations

import itertools
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mlc import Graph, MlcError, Node, Remark, Value
from mlc_ir import MOVED

from .boxes import Box, Layout
from .repeats import Repeat

INK, GREY, BLUE, STOP = "#1c2330", "#667085", "#3b76e8", "#a21caf"
REGION, HOT = "#e8effd", (255, 122, 69)
WIDTH = 32  # characters in a line of a label
MAX_PORTS = 8  # inputs that are all drawn apart
PLAIN = ("consumer", "layout", "reduction", "output")  # reasons that the picture shows by itself
HEAD = f"""digraph {{
graph [fontname=Helvetica, fontsize=11, labelloc=t, labeljust=l, pad=0.15,
       ranksep=0.22, nodesep=0.2, nslimit=20]
node [fontname=Helvetica, fontsize=11, shape=box, style="rounded,filled", fillcolor=white,
      color="{GREY}", fontcolor="{INK}", height=0.3, margin="0.12,0.04"]
edge [fontname=Helvetica, fontsize=9, color="{GREY}", arrowsize=0.6]"""


class Picture:
    """`remarks` give the stops, and `seconds` the colour of the graph's nodes."""

    def __init__(
        self,
        graph: Graph,
        remarks: Sequence[Remark],
        seconds: Mapping[Node, float] | None = None,
        prefix: str = "",  # of its ids, for a body that is drawn inside another picture
    ) -> None:
        self.graph, self._remarks, self._prefix = graph, remarks, prefix
        self._seconds = seconds or {}
        self._stops = {each.facts["output"] for each in remarks if each.kind == "stop"} - {""}
        facts = [each.facts for each in remarks if each.kind == "boundary"]
        self._reasons = {(each["tensor"], each["blocker"]): each["reason"] for each in facts}
        self._layout = layout = Layout(graph, bool(facts), self._seconds)
        self._place = {box: index for index, box in enumerate(layout.boxes)}
        self.boxes = {self._id(box): box for box in layout.boxes if layout.drawn_as[box] is box}
        self._longest = max(map(self._time, self.boxes.values()), default=0)

    def dot(self, captioned: bool = True) -> str:
        caption = f"label={_text(self.caption(), left=True)}" if captioned else ""
        return "\n".join([HEAD, caption, *self._statements(), *self._ports(), "}\n"])

    def svg(self, captioned: bool = True) -> str:
        try:
            from pygraphviz import AGraph
        except ImportError:
            raise MlcError("an SVG picture needs Graphviz: pip install 'mlc[pictures]'") from None
        return AGraph(string=self.dot(captioned)).draw(format="svg", prog="dot").decode()

    def _statements(self) -> Iterator[str]:
        yield from self._frames(0, len(self._layout.boxes), list(self._layout.repeats))
        yield from self._edges()
        for name, box in self.boxes.items():
            holder = box.nodes[0]
            bodies = [(k, a) for k, a in holder.attrs.items() if isinstance(a, Graph) and a.nodes]
            for index, (key, body) in enumerate(bodies if holder.op.name != "fused" else ()):
                inner = Picture(body, self._remarks, prefix=f"{name}_{index}_")
                label = _text([f"{key} of {holder.op.name}"])
                yield f'subgraph cluster_{name}_{index} {{ graph [label={label}, color="{GREY}"]'
                yield from inner._statements()
                yield f"}}\n{name} -> {next(iter(inner.boxes))} [style=dotted, arrowhead=none]"

    def _id(self, box: Box) -> str:
        return f"{self._prefix}box{self._place[self._layout.drawn_as[box]]}"

    def _time(self, box: Box) -> float:
        return sum(self._seconds.get(node, 0) for node in box.stands_for)

    def _is_stop(self, value: Value) -> bool:
        return value.name.rstrip(MOVED) in self._stops

    def caption(self) -> Iterator[str]:
        yield f"{_ending(self.graph.name) or 'graph'}: {len(Box(self.graph.nodes).parts)} nodes."
        if self._reasons:
            yield "Blue frame: a fused region."
            yield "A word on an edge: why fusion stopped there."
        if self._longest:
            yield "Orange: time, of all rounds together."
        if self._stops:
            yield "Purple: an output stop."
        if self._layout.repeats:
            yield "Dashed: a block that repeats, and an edge to its next round."
        if self._layout.hidden:
            yield f"Not drawn: {self._layout.hidden} nodes on sizes and constants alone."

    def _frames(self, low: int, high: int, repeats: list[Repeat]) -> Iterator[str]:
        """The boxes in a range, with a frame around each repeat. It uses `repeats` up."""
        while repeats and repeats[0].start < high:
            repeat = repeats.pop(0)
            yield from self._regions(low, repeat.start)
            label = f"{repeat.times} times"
            look = _attributes(label=label, style="rounded,dashed", color=GREY, fontsize=14)
            yield f"subgraph cluster_{self._prefix}{repeat.start}_{repeat.period} {{ graph {look}"
            yield from self._frames(repeat.start, repeat.start + repeat.period, repeats)
            yield "}"
            low = repeat.stop
        yield from self._regions(low, high)

    def _regions(self, low: int, high: int) -> Iterator[str]:
        for region, group in itertools.groupby(self._layout.boxes[low:high], lambda b: b.region):
            boxes = list(group)
            if region is None:
                yield from map(self._box, boxes)
                continue
            time = f", {_duration(self._seconds[region])}" if region in self._seconds else ""
            look = _attributes(label=f"region{time}", style="rounded", color=BLUE, bgcolor=REGION)
            yield f"subgraph cluster_region_{self._id(boxes[0])} {{ graph {look}"
            yield from map(self._box, boxes)
            yield "}"

    def _box(self, box: Box) -> str:
        look: dict[str, Any] = {"id": self._id(box)}
        if stops := self._stops_in(box):
            look |= {"fontcolor": STOP, "color": STOP, "penwidth": 1.6}
        if box.nodes[0].op.name == "fused":
            look |= {"color": BLUE, "fillcolor": REGION, "penwidth": 1.6}
        if self._longest:
            look["fillcolor"] = _heat(self._time(box) / self._longest)
        names = list(dict.fromkeys(name for n in box.nodes for name in n.sources or [n.name]))
        label = _text(self._lines(box, names[0], stops))
        tooltip = _text(name[-200:] for name in names[:20])
        return f"{look['id']} {_attributes(**look)} [label={label}, tooltip={tooltip}]"

    def _stops_in(self, box: Box) -> list[Value]:
        return [value for node in box.parts for value in node.outputs if self._is_stop(value)]

    def _lines(self, box: Box, name: str, stops: list[Value]) -> Iterator[str]:
        ops = " ".join(map(_op_text, box.parts))
        yield from textwrap.wrap(ops, WIDTH, max_lines=4, placeholder=" …")
        yield from dict.fromkeys(_ending(str(value.type)) for value in box.nodes[-1].outputs[:3])
        if name not in ("", ops):
            yield _ending(name)
        if stops:
            is_stored = any(value.graph is self.graph or value.is_output for value in stops)
            yield "stop" if is_stored else "stop, fused"
        if self._time(box) and not box.region:
            yield _duration(self._time(box))

    def _edges(self) -> Iterator[str]:
        layout, drawn = self._layout, set()
        for box in layout.boxes:
            for value, maker in layout.reads(box):
                if not maker or (self._id(maker), self._id(box)) in drawn:
                    continue
                drawn.add((self._id(maker), self._id(box)))
                look: dict[str, Any] = {}
                reasons = (self._reasons.get((value.name, node.label)) for node in box.parts)
                reason = next(filter(None, reasons), None)
                if self._is_stop(value):
                    look |= {"color": STOP, "fontcolor": STOP, "penwidth": 1.6}
                if reason and (look or reason not in PLAIN):
                    look["label"] = f" {reason}"
                first, second = (self._place[layout.drawn_as[each]] for each in (maker, box))
                if first >= second:
                    look |= {"style": "dashed", "constraint": "false", "label": ""}
                yield f"{self._id(maker)} -> {self._id(box)} {_attributes(**look)}"

    def _ports(self) -> Iterator[str]:
        """Inputs and outputs. Those that meet the same boxes are drawn as one."""
        readers: dict[Value, dict[str, None]] = {value: {} for value in self.graph.inputs}
        for box in self._layout.boxes:
            for value, _ in self._layout.reads(box):
                readers.get(value, {})[self._id(box)] = None
        inputs, outputs, ids = defaultdict(list), defaultdict(list), dict[Value, str]()
        for value, found in readers.items():
            inputs[tuple(found), None if len(readers) > MAX_PORTS else value].append(value)
        for index, ((boxes, _), values) in enumerate(inputs.items()):
            ids |= dict.fromkeys(values, f"in{index}")
            yield _port(f"in{index}", [(value.name, value) for value in values])
            yield from (f"in{index} -> {box}" for box in boxes)
        for name, result in self.graph.outputs.items():
            value, maker = self._layout.source(result)
            outputs[self._id(maker) if maker else ids.get(value)].append((name, result))
        for index, (source, named) in enumerate(outputs.items()):
            yield _port(f"out{index}", named)
            if source:  # a constant has none
                yield f"{source} -> out{index}"


def _port(name: str, named: list[tuple[str, Value]]) -> str:
    (first, value), more = named[0], len(named) - 1
    lines = [_ending(first), _ending(str(value.type)), *[f"and {more} more"] * bool(more)]
    return f'{name} [label={_text(lines)}, style=filled, fillcolor="#e4e7ec", color="#e4e7ec"]'


def _op_text(node: Node) -> str:
    return str(node.attrs["kind"]) if node.op.name == "opaque" else node.op.name


def _ending(text: str) -> str:
    """Exporters put what tells names apart at their end."""
    if len(text) <= WIDTH:
        return text
    tail = text[1 - WIDTH :]
    return "…" + tail[max(tail.find("/", 0, WIDTH // 2), 0) :]


def _text(lines: Iterable[str], left: bool = False) -> str:
    """A quoted string that Graphviz shows as it is. It would read backslashes and entities."""
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}
    printable = ("".join(c if c.isprintable() else "\ufffd" for c in line) for line in lines)
    end = "\\l" if left else "\\n"
    return '"' + "".join(line.translate(escapes) + end for line in printable) + '"'


def _attributes(**values: Any) -> str:
    """For values that are mlc's own, never a model's."""
    return "[" + ", ".join(f'{key}="{value}"' for key, value in values.items()) + "]"


def _heat(share: float) -> str:
    return "#" + "".join(f"{round(255 + (hot - 255) * share**0.7):02x}" for hot in HOT)


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.1f} µs"
