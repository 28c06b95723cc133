"""How an op is defined: once, by a Python function.

The function's positional parameters are the op's inputs (one that defaults to None is optional)
and its keyword-only parameters are the attributes. A type rule takes the same arguments, with
values for arrays, and returns a type or a list of them.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import MlcError

ELEMENTWISE = "elementwise"  # each result element needs one element of each broadcast operand
COMMUTATIVE = "commutative"
ASSOCIATIVE = "associative"  # up to rounding, so a pattern matches any grouping of a chain
VIEW = "view"  # only rearranges its first input, so it need not copy
INLINE = "inline"  # a composite that is decomposed as soon as sizes and constants allow
IMPURE = "impure"  # random, or run for its effect: never folded, merged or dropped

REQUIRED = inspect.Parameter.empty
Function = Callable[..., Any]


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    name: str
    traits: frozenset[str]
    arity: tuple[int, float]  # the fewest and the most inputs
    attrs: Mapping[str, Any]  # name -> default, or REQUIRED
    infer: Function | None = None  # the type rule
    evaluate: Function | None = None  # the NumPy meaning
    decompose: Function | None = None
    fallback: Function | None = None  # the type rule while a decomposition cannot run yet
    onnx: str = ""  # "domain.OpType", for an op that stands for a custom ONNX operator

    def bind(self, count: int, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Check a call's arguments, and return every attribute, with lists as tuples."""
        if not self.arity[0] <= count <= self.arity[1]:
            fewest, most = self.arity
            wanted = fewest if fewest == most else f"{fewest} to {most}"
            raise MlcError(f"{self.name} takes {wanted} inputs, not {count}")
        if not attrs and not self.attrs:
            return {}
        if unknown := attrs.keys() - self.attrs.keys():
            known = ", ".join(self.attrs) or "none"
            raise MlcError(f"{self.name} has no attribute {min(unknown)!r} (it has: {known})")
        bound = {key: _frozen(attrs.get(key, default)) for key, default in self.attrs.items()}
        if missing := [key for key, value in bound.items() if value is REQUIRED]:
            raise MlcError(f"{self.name} needs the attribute {missing[0]!r}")
        return bound

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _frozen(attr: Any) -> Any:
    if isinstance(attr, list | tuple | range):
        return tuple(map(_frozen, attr))
    if isinstance(attr, type) and issubclass(attr, np.generic | bool):
        return np.dtype(attr)
    return attr.item() if isinstance(attr, np.generic) else attr


def _define(function: Function, skip: int, traits: tuple[str, ...], **fields: Any) -> Op:
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    inputs = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    arity = sum(p.default is REQUIRED for p in inputs), math.inf if variadic else len(inputs)
    attrs = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    return Op(function.__name__.rstrip("_"), frozenset(traits), arity, attrs, **fields)


def primitive(*traits: str, infer: Function, onnx: str = "") -> Callable[[Function], Op]:
    """Define an op by its NumPy meaning, which must not write to its inputs, and a type rule."""
    return lambda function: _define(function, 0, traits, infer=infer, evaluate=function, onnx=onnx)


def composite(
    *traits: str,
    infer: Function | None = None,
    evaluate: Function | None = None,
    fallback: Function | None = None,
    onnx: str = "",
) -> Callable[[Function], Op]:
    """Define an op by its decomposition: a function of a builder, then the inputs.

    Without `infer`, the result's type is that of the decomposition. While that needs sizes which
    are not known, it is `fallback`'s: by default, one tensor of the first input's dtype.
    """
    fields = {"infer": infer, "evaluate": evaluate, "fallback": fallback, "onnx": onnx}
    return lambda function: _define(function, 1, traits, decompose=function, **fields)


def ops_in(*modules: Any) -> list[Op]:
    """The ops that these modules define, as globals or in a list called OPS."""
    found = [item for m in modules for item in (*vars(m).values(), *getattr(m, "OPS", ()))]
    return list({item: None for item in found if isinstance(item, Op)})


# Filled once, when the package is imported. A compilation adds its plugins' ops to a copy.
CORE_OPS: dict[str, Op] = {}
