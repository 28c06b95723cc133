"""A model that carries some of its outputs over to its next run, as a decoder does its cache."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from mlc_ir import Array, MlcError, Type

from .compiler.carrying import LENGTHS, Carrying
from .compiler.family import Family
from .compiler.feeds import as_they_are, check_feed, contiguous, expectations, input_name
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


class _Held(NamedTuple):
    buffers: dict[str, Array]  # by input. Along an axis that grows, they have room to spare.
    lengths: Array  # of those that grow
    rooms: Array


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
        self.inputs = {output: name for name, output in self.outputs.items()}
        axes = {name: _growing_axis(outline.inputs[name]) for name in self.outputs}
        self.axes = {name: axis for name, axis in axes.items() if axis is not None}
        self.places = {name: index for index, name in enumerate(self.axes)}
        self._families: dict[tuple[str, ...], Family] = {}

    def family(self, fed: tuple[str, ...]) -> Family:
        if fed not in self._families:
            with compiling():
                growing = {name: (self.outputs[name], axis) for name, axis in self.axes.items()}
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
            dim
            if isinstance(dim, int)
            else 0
            if axis == self.axes.get(name)
            else named.get(dim, batch)  # type: ignore[arg-type]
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
        self._held: _Held | None = None

    def reset(self) -> None:
        """Go back to the state before the first run."""
        self._held = None

    def copy(self) -> Stream:
        """An independent stream from here on."""
        twin = copy.copy(self)
        twin._held = self._held and self._holding(self._values(self._held), 0)
        return twin

    @property
    def state(self) -> dict[str, Array]:
        """Copies of the carried values, by input name."""
        values = self._values(self._held) if self._held else self._first({})
        return {name: np.array(value) for name, value in values.items()}

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs that are not carried, for the inputs that are not."""
        carry, fresh, held = self._carry, self._checked(feed), self._held
        # A guess at the most that a cache grows by. One that outgrows it is copied, no worse.
        past = int(held.lengths.max(initial=0)) if held else 0  # which a mask's size counts too
        sizes = (n for data in fresh.values() for n in getattr(data, "shape", ()))
        more = max([n - past if n > past else n for n in sizes], default=1)
        if held is None or (held.lengths + more > held.rooms).any():
            held = self._holding(self._values(held) if held else self._first(fresh), more, held)
        inputs = [*fresh.values(), *held.buffers.values(), held.lengths]
        plan = carry.family(tuple(fresh)).plan(inputs)
        assert plan is not None
        results = dict(zip(plan.names, plan.run(inputs), strict=True))
        after = _Held(dict(held.buffers), results.pop(LENGTHS), held.rooms.copy())
        for output in [name for name in results if name in carry.inputs]:
            self._replace(after, held, carry.inputs[output], results.pop(output))
        self._held = after  # in one step, so that a run that fails changes nothing
        return results

    def _checked(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        carry = self._carry
        if HAS_RUN in carry.fresh and isinstance(feed, Mapping) and HAS_RUN not in feed:
            feed = {**feed, HAS_RUN: np.array([bool(self._held or self._initial)])}
        if self._expected and (arrays := as_they_are(feed, self._expected)):
            return {each[0]: array for each, array in zip(self._expected, arrays, strict=True)}
        if isinstance(feed, Mapping) and (fed := [name for name in feed if name in carry.outputs]):
            raise MlcError(f"the stream carries {fed[0]!r}: give its first value in `initial`")
        fresh = check_feed(feed, carry.fresh, carry.model.outline.defaults)
        self._expected = expectations(fresh, carry.fresh)
        return fresh

    def _first(self, fresh: Mapping[str, Any]) -> dict[str, Array]:
        carry, given = self._carry, self._initial
        return {n: given[n] if n in given else carry.first(n, fresh) for n in carry.outputs}

    def _values(self, held: _Held) -> dict[str, Array]:
        values = dict(held.buffers)
        for (name, axis), length in zip(self._carry.axes.items(), held.lengths, strict=True):
            values[name] = _start_of(values[name], axis, length)
        return values

    def _holding(self, values: dict[str, Array], more: int, old: _Held | None = None) -> _Held:
        """In buffers of the stream's own, with room for `more`. Old ones that have it are kept."""
        buffers, axes = dict(old.buffers if old else values), self._carry.axes
        for name, axis in axes.items():
            shape, length = [*values[name].shape], values[name].shape[axis]
            if not old or buffers[name].shape[axis] < length + more:
                shape[axis] = 2 * (length + more)
                buffers[name] = np.empty(shape, values[name].dtype)
                _start_of(buffers[name], axis, length)[...] = values[name]
        lengths, rooms = (
            np.array([arrays[name].shape[axis] for name, axis in axes.items()], np.int64)
            for arrays in (values, buffers)
        )
        return _Held({name: contiguous(each) for name, each in buffers.items()}, lengths, rooms)

    def _replace(self, after: _Held, before: _Held, name: str, result: Array) -> None:
        """Carry a result that did not grow in place."""
        carry = self._carry
        index = carry.places.get(name)
        if index is not None and result.shape[:1] == (0,) and before.lengths[index]:
            after.lengths[index] = before.lengths[index]  # how a merged decoder keeps a cache
            return
        if not (declared := carry.model.outline.inputs[name]).admits(found := Type.of(result)):
            raise MlcError(f"{carry.outputs[name]!r} is {found}, and {name!r} takes {declared}")
        after.buffers[name] = result
        if index is not None:
            after.lengths[index] = after.rooms[index] = result.shape[carry.axes[name]]


def _start_of(buffer: Array, axis: int, length: int) -> Array:
    return buffer[(slice(None),) * axis + (slice(length),)]
