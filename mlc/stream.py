"""A model that carries some of its outputs over to its next run, as a decoder does its cache."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mlc_ir import Array, MlcError, Type

from .compiler.carrying import Carrying
from .compiler.family import Family
from .compiler.feeds import as_they_are, check_feed, expectations, input_name
from .compiler.imported import ImportedModel
from .errors import unknown
from .system.locking import compiling

CONVENTIONS = [("present", "past_key_values")]  # the prefixes of an output and of its input
HAS_RUN = "use_cache_branch"  # the flag of a merged decoder, which a stream feeds if nobody does


def pairs_by_name(outputs: Collection[str], inputs: Collection[str]) -> dict[str, str]:
    pairs = {}
    for name in outputs:
        options = [name.removesuffix("/next")] * name.endswith("/next")
        options += [
            new + name.removeprefix(old) for old, new in CONVENTIONS if name.startswith(old)
        ]
        if found := [option for option in options if option in inputs]:
            pairs[name] = found[0]
    return pairs


class Carried(NamedTuple):
    buffer: Array  # the stream's own. Along an axis that grows, it has room to spare.
    length: int  # along that axis


class Carry:
    """What the streams of a model share: which outputs feed which inputs, and the plans."""

    def __init__(self, model: ImportedModel, given: Mapping[str, str] | None) -> None:
        self.model, outline = model, model.outline
        if given is not None and not isinstance(given, Mapping):
            raise MlcError(f"a stream takes a dict from output to input, not {given!r}")
        pairs = pairs_by_name(outline.outputs, outline.inputs) if given is None else given
        if not pairs:
            raise MlcError(
                "no output is named for an input, as present.* or NAME/next would be: pass "
                f"{{output: input}}. Outputs: {', '.join(outline.outputs)}. "
                f"Inputs: {', '.join(outline.inputs)}"
            )
        self.outputs: dict[str, str] = {}  # by input
        for output, name in pairs.items():
            if output not in outline.outputs:
                raise unknown("output", str(output), outline.outputs)
            if (name := input_name(name, outline.inputs)) in self.outputs:
                raise MlcError(f"two outputs cannot both feed {name!r}")
            if outline.inputs[name].container:
                raise MlcError(f"a stream carries tensors, and {name!r} is {outline.inputs[name]}")
            self.outputs[name] = output
        self.fresh = {n: type for n, type in outline.inputs.items() if n not in self.outputs}
        self.axes = {name: _growing_axis(outline.inputs[name]) for name in self.outputs}
        self.growing = [name for name, axis in self.axes.items() if axis is not None]
        self._families: dict[tuple[str, ...], Family] = {}

    def family(self, fed: tuple[str, ...]) -> Family:
        if fed not in self._families:
            with compiling():
                growing = {n: (self.outputs[n], self.axes[n] or 0) for n in self.growing}
                source = Carrying(self.model, [*fed, *self.outputs], growing)
                self._families.setdefault(fed, source.family(growing))
        return self._families[fed]

    def first(self, name: str, fresh: Mapping[str, Any]) -> Array:
        """The default, or else zeros, with none along the axis that grows."""
        outline = self.model.outline
        if name in outline.defaults:
            with compiling():
                return self.model.portable.defaults[name]
        type = outline.inputs[name]
        if type.shape is None or type.dtype is None:
            raise MlcError(f"the first value of {name!r} ({type}) is needed: pass it in `initial`")
        arrays = {n: data for n, data in fresh.items() if np.ndim(data)}
        named = {
            label: size
            for n, data in arrays.items()
            for label, size in zip(self.fresh[n].shape or (), data.shape, strict=False)
            if label and isinstance(label, str)
        }
        batch = next((len(data) for data in arrays.values()), 1)
        shape = [
            dim if isinstance(dim, int) else 0 if axis == self.axes[name] else named.get(dim, batch)  # type: ignore[arg-type]
            for axis, dim in enumerate(type.shape)
        ]
        return np.zeros(shape, type.dtype)


def _growing_axis(type: Type) -> int | None:
    """The last one that is free. If only one is, it is the batch, unless its name says not."""
    free = [axis for axis, dim in enumerate(type.shape or ()) if not isinstance(dim, int)]
    if len(free) == 1:
        label = str(type.shape[free[0]]).lower()  # type: ignore[index]
        is_length = any(word in label for word in ("past", "seq", "len", "cache", "time"))
        return free[0] if is_length or (free[0] > 1 and "batch" not in label) else None
    return free[-1] if free else None


class Stream:
    """Made by `Model.stream`. One thread runs it at a time; other streams are independent."""

    def __init__(self, carry: Carry, initial: Mapping[str, Any]) -> None:
        self._carry = carry
        types = {name: carry.model.outline.inputs[name] for name in carry.outputs}
        given = check_feed(initial, types, defaults=types)
        self._initial = {name: np.array(array) for name, array in given.items()}
        self._expected: list[Any] = []
        self.reset()

    def reset(self) -> None:
        """Go back to the state before the first run."""
        self._carried: dict[str, Carried] = {}

    def copy(self) -> Stream:
        """An independent stream from here on."""
        twin = copy.copy(self)
        twin._carried = {name: self._own(name, self._view(name)) for name in self._carried}
        return twin

    @property
    def state(self) -> dict[str, Array]:
        """Copies of the carried values, by input name."""
        if not self._carried:
            return {name: np.array(self._first(name, {})) for name in self._carry.outputs}
        return {name: np.array(self._view(name)) for name in self._carried}

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs that are not carried, for the inputs that are not."""
        carry, fresh = self._carry, self._checked(feed)
        carried = dict(self._carried) or {
            name: self._own(name, self._first(name, fresh)) for name in carry.outputs
        }
        # No cache grows by more than the longest axis that is fed.
        more = max((n for data in fresh.values() for n in getattr(data, "shape", ())), default=1)
        for name in carry.growing:
            if (old := carried[name]).buffer.shape[carry.axes[name]] < old.length + more:  # type: ignore[index]
                carried[name] = self._own(name, self._part(name, old), 2 * (old.length + more))
        lengths = np.array([carried[name].length for name in carry.growing], np.int64)
        inputs = [*fresh.values(), *[each.buffer for each in carried.values()], lengths]
        plan = carry.family(tuple(fresh)).plan(inputs)
        assert plan is not None
        results = dict(zip(plan.names, plan.run(inputs), strict=True))
        for name, output in carry.outputs.items():
            carried[name] = self._next(name, carried[name], results.pop(output))
        self._carried = carried  # in one step, so that a run that fails changes nothing
        return results

    def _checked(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        carry = self._carry
        if HAS_RUN in carry.fresh and isinstance(feed, Mapping) and HAS_RUN not in feed:
            feed = {**feed, HAS_RUN: np.array([bool(self._carried or self._initial)])}
        if self._expected and (arrays := as_they_are(feed, self._expected)):
            return {each[0]: array for each, array in zip(self._expected, arrays, strict=True)}
        if isinstance(feed, Mapping) and (fed := [name for name in feed if name in carry.outputs]):
            raise MlcError(f"the stream carries {fed[0]!r}: give its first value in `initial`")
        fresh = check_feed(feed, carry.fresh, carry.model.outline.defaults)
        self._expected = expectations(fresh, carry.fresh)
        return fresh

    def _first(self, name: str, fresh: Mapping[str, Any]) -> Array:
        return self._initial[name] if name in self._initial else self._carry.first(name, fresh)

    def _next(self, name: str, old: Carried, result: Array) -> Carried:
        axis = self._carry.axes[name]
        if axis is not None and result.ndim == 0:  # it was written in place, and is this long
            return Carried(old.buffer, int(result))
        if result.size == 0 and old.buffer.size and old.length and result.shape[:1] == (0,):
            return old  # how a merged decoder says that its encoder's cache stays
        declared = self._carry.model.outline.inputs[name]
        if not declared.admits(Type.of(result)):
            output = self._carry.outputs[name]
            raise MlcError(
                f"{output!r} is {Type.of(result)}, so it cannot feed {name!r} ({declared})"
            )
        return Carried(result, 0 if axis is None else result.shape[axis])

    def _view(self, name: str) -> Array:
        return self._part(name, self._carried[name])

    def _part(self, name: str, carried: Carried) -> Array:
        if (axis := self._carry.axes[name]) is None:
            return carried.buffer
        return carried.buffer[(slice(None),) * axis + (slice(carried.length),)]

    def _own(self, name: str, array: Array, room: int = 0) -> Carried:
        """A copy, in a buffer of at least this length."""
        if (axis := self._carry.axes[name]) is None:
            return Carried(np.array(array, order="C"), 0)
        shape: Sequence[int] = array.shape
        length = shape[axis]
        own = Carried(
            np.empty((*shape[:axis], max(room, length), *shape[axis + 1 :]), array.dtype), length
        )
        self._part(name, own)[...] = array
        return own
