"""Debug names, `[device:]node:slot[:debug_op][exec_index]`, and what they refer to."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from typing import NamedTuple

from mlc import MlcError

IDENTITY, NAN_COUNT, SUMMARY = DEBUG_OPS = "DebugIdentity", "DebugNanCount", "DebugNumericSummary"
NUMBER = "[0-9]{1,18}"
DEVICE = re.compile(r"(/job:\w+/replica:[0-9]+/task:[0-9]+/(?:device:(?=[^\W\d]))?\w+:[0-9]+):")
INDEX = re.compile(rf"\[({NUMBER})\]\Z")
MAX_COMPARED = 80  # characters, in the search for similar names


class BadName(MlcError, ValueError):
    """A name that is malformed, or that refers to nothing."""


class DebugName(NamedTuple):
    """The parts of `[device:]node:slot[:debug_op][exec_index]`.

    Attributes:
        device: what stands before the node, if anything.
        node: the node's name.
        slot: which of its results.
        debug_op: what is recorded of the tensor.
        exec_index: which execution, for a node in a loop.
    """

    device: str | None
    node: str
    slot: int
    debug_op: str
    exec_index: int


def parse_name(text: str) -> DebugName:
    """The parts of `[device:]node:slot[:debug_op][exec_index]`."""
    device = DEVICE.match(text)
    rest, index = _split_index(text[device.end() :] if device else text)
    node, *parts = rest.split(":")
    if len(parts) not in (1, 2) or not all([node, *parts]):
        fault = "it has the wrong number of parts"
    elif "[" in parts[-1] or "]" in parts[-1]:
        fault = "its execution index is not a number"
    elif not re.fullmatch(NUMBER, parts[0]):
        fault = "its slot is not a number"
    else:
        op = parts[1] if parts[1:] else IDENTITY
        return DebugName(device[1] if device else None, node, int(parts[0]), op, index)
    raise BadName(f"{text!r} is not like [device:]node:slot[:debug_op][exec_index]: {fault}")


def _split_index(text: str) -> tuple[str, int]:
    found = INDEX.search(text)
    return (text[: found.start()], int(found[1])) if found else (text, 0)


def split_op(text: str, default: str) -> tuple[str, str]:
    stem, _, op = text.rpartition(":")
    return (stem, op) if stem and op in DEBUG_OPS else (text, default)


def resolve(text: str, aliases: Mapping[str, str], op: str = IDENTITY) -> tuple[str, str, int]:
    """The tensor, debug op and execution that a name means. `op` is for a name that has none.

    A model's own names may hold any character, so they are tried before the grammar.
    """
    base, index = _split_index(text)
    for name, its_op, its_index in (text, op, 0), (base, op, index), (*split_op(base, op), index):
        if name in aliases:
            return aliases[name], its_op, its_index
    try:
        parsed = parse_name(text)
    except BadName as error:
        malformed = f"\n  As a debug name, {error}" if re.search(r"[:\[]", text) else ""
        raise BadName(_unknown(split_op(base, op)[0], aliases) + malformed) from None
    if (name := f"{parsed.node}:{parsed.slot}") not in aliases:
        raise BadName(_unknown(name, aliases))
    check_op(parsed.debug_op)
    return aliases[name], split_op(base, op)[1], index  # there is one device, whatever its name


def check_op(op: str) -> None:
    if op not in DEBUG_OPS:
        raise BadName(f"there is no debug op {op!r}; choose from: {', '.join(DEBUG_OPS)}")


def _unknown(name: str, aliases: Mapping[str, str]) -> str:
    return f"there is no tensor {name!r}; nearest: {nearest(name, aliases)}"


def nearest(text: str, aliases: Mapping[str, str]) -> str:
    """Three tensors with names like the text. It may leave out the scopes at their start."""
    matcher = difflib.SequenceMatcher(b=text.lower()[-MAX_COMPARED:], autojunk=False)

    def likeness(name: str) -> tuple[float, int]:
        scopes = name.lower().split("/")[-1 - text.count("/") :]
        matcher.set_seq1("/".join(scopes)[-MAX_COMPARED:])
        return matcher.ratio() + (text.lower() in name.lower()) / 2, -len(name)

    by_tensor: dict[str, str] = {}
    for name in sorted(aliases, key=likeness, reverse=True):
        by_tensor.setdefault(aliases[name], name)
    return ", ".join(map(repr, list(by_tensor.values())[:3])) or "(none)"


def shown(name: str) -> str:
    """A name as it is safe to print."""
    return name if name.isprintable() else repr(name)
