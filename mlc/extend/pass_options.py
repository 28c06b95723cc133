"""Reads a list of passes with their options, such as `fold,auto_shard{index=0,policy=DATA}`."""

from __future__ import annotations

import enum
import functools
import inspect
import re
import typing
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from mlc_ir import MlcError
from mlc_ir.op import annotation

from ..errors import unknown
from .passes import Pass
from .registry import Registry

ENTRY = re.compile(r"\s*([\w-]+)\s*(?:\{([^{}]*)\})?\s*(?:,|$)")
NUMBERS = {int: "a whole number", float: "a number"}


def options_of(each: Pass) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(each.run).parameters.values()
    return {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}


def parse_passes(text: str, registry: Registry) -> list[Pass]:
    if ENTRY.sub("", text).strip():
        raise MlcError(f"{text!r} is not a list of passes like 'a,b{{option=1}}'")
    return [_configured(registry.find_pass(name), given) for name, given in ENTRY.findall(text)]


def named_passes(texts: Iterable[str], registry: Registry) -> dict[str, Pass]:
    """Those of `passes=[...]`, by name. Of two mentions, the later one counts."""
    return {each.name: each for text in texts for each in parse_passes(text, registry)}


def _configured(each: Pass, text: str) -> Pass:
    parameters, options = options_of(each), {}
    try:
        for item in filter(str.strip, text.split(",")):
            key, _, word = (part.strip() for part in item.partition("="))
            if key not in parameters:
                raise unknown("option", key, parameters)
            hint, default = annotation(each.run, key), parameters[key].default
            options[key] = _converted(key, word, type(default) if hint is Any else hint)
        if missing := [
            k for k, p in parameters.items() if p.default is p.empty and k not in options
        ]:
            raise MlcError(f"it needs options: {each.name}{{{'=...,'.join(missing)}=...}}")
    except MlcError as error:
        raise MlcError(f"pass {each.name}: {error}") from None
    return replace(each, run=functools.partial(each.run, **options))


def _converted(key: str, word: str, hint: Any) -> Any:
    parts = typing.get_args(hint)
    if type(None) in parts:
        return _converted(key, word, next(part for part in parts if part is not type(None)))
    if hint in NUMBERS:
        try:
            return hint(word)
        except ValueError:
            raise MlcError(f"{key} must be {NUMBERS[hint]}, not {word!r}") from None
    choices: Any
    if hint is bool:
        choices = {"true": True, "false": False}
    elif typing.get_origin(hint) is typing.Literal:
        choices = {str(part): part for part in parts}
    elif isinstance(hint, enum.EnumType):
        choices = hint.__members__
    else:
        return word
    if word not in choices:
        raise MlcError(f"{key} must be one of {', '.join(choices)}, not {word!r}")
    return choices[word]
