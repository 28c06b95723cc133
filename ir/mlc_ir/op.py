"""How an op is defined: once, by a Python function.

The function's positional parameters are the op's inputs (one that defaults to None is optional)
and its keyword-only parameters are the attributes. A type rule takes the same arguments, with
values for arrays, and returns a type or a list of them.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, get_type_hints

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
    """An operation, made by `primitive` or `composite`. Two ops are equal only if they are one.

    Attributes:
        name: what builders and the text form call it.
        traits: such as ELEMENTWISE.
        arity: the fewest and the most inputs.
        attrs: each attribute's default, or `inspect.Parameter.empty` where it must be given.
        infer: the type rule, if it has one.
        evaluate: the NumPy meaning, if it has one.
        decompose: a composite's definition.
        fallback: the type rule while a decomposition cannot run yet.
        onnx: "domain.OpType", for an op that stands for a custom ONNX operator.
        doc: its meaning in words, which `mlc ops` shows.
    """

    name: str
    traits: frozenset[str]
    arity: tuple[int, float]
    attrs: Mapping[str, Any]
    infer: Function | None = None
    evaluate: Function | None = None
    decompose: Function | None = None
    fallback: Function | None = None
    onnx: str = ""
    doc: str = ""

    @property
    def signature(self) -> str:
        """How a builder calls it, such as `softmax(x, *, axis: int = -1)`."""
        function = self.decompose or self.evaluate
        if inspect.isfunction(function):
            parameters = list(inspect.signature(function).parameters.values())
            inputs = [
                f"*{p.name}" if p.kind is p.VAR_POSITIONAL else str(p.replace(annotation=p.empty))
                for p in parameters[bool(self.decompose) :]
                if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)
            ]
        else:
            inputs = ["x", "y"][: self.arity[0]] if self.arity[1] <= 2 else ["*inputs"]
        attrs = []
        for key, default in self.attrs.items():
            hint = annotation(function, key) if function else Any
            typed = key if hint is Any else f"{key}: {hint_text(hint)}"
            attrs.append(typed if default is REQUIRED else f"{typed} = {default!r}")
        star = ["*"] if attrs and self.arity[1] < math.inf else []
        return f"{self.name}({', '.join([*inputs, *star, *attrs])})"

    def _misuse(self, fault: str) -> MlcError:
        """The error for a wrong call, which says what was expected."""
        return MlcError(f"{fault}. Expected: {self.signature}")

    def bind(self, count: int, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Check a call's arguments, and return every attribute, with lists as tuples."""
        if not self.arity[0] <= count <= self.arity[1]:
            fewest, most = self.arity
            more = "or more" if most == math.inf else f"to {most}"
            wanted = fewest if fewest == most else f"{fewest} {more}"
            raise self._misuse(f"{self.name} takes {wanted} inputs, not {count}")
        if not attrs and not self.attrs:
            return {}
        if unknown := attrs.keys() - self.attrs.keys():
            raise self._misuse(f"{self.name} has no attribute {min(unknown)!r}")
        bound = {key: _frozen(attrs.get(key, default)) for key, default in self.attrs.items()}
        if missing := [key for key, value in bound.items() if value is REQUIRED]:
            raise self._misuse(f"{self.name} needs the attribute {missing[0]!r}")
        return bound

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def annotation(function: Function, name: str) -> Any:
    """One parameter's annotation, or Any. The others may name what is not imported."""
    hint = getattr(function, "__annotations__", {}).get(name, Any)
    holder = SimpleNamespace(__annotations__={name: hint})
    try:
        return get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))[name]
    except (NameError, AttributeError):
        return Any


@functools.lru_cache(1024)
def read_attribute(op: Op, key: str, text: str) -> Any:
    """What a string means for an attribute: itself, or a dtype, unless the annotation forbids."""
    function = op.decompose or op.evaluate
    words = set(re.findall(r"\w+", hint_text(annotation(function, key)) if function else "Any"))
    is_fill = (op.name, key) == ("pad", "value")  # a float, except for a tensor of strings
    if is_fill or not words <= {"bool", "int", "float", "tuple", "dtype", "Graph", "None"}:
        return text
    if "dtype" in words:
        with contextlib.suppress(TypeError):
            return np.dtype(text)
    raise op._misuse(f"the attribute {key} cannot be {text!r:.40}")


def hint_text(hint: Any) -> str:
    """An annotation as a caller reads it: without modules, and with Graph for Subgraph."""
    text = re.sub(r"\b[a-z_]+\.(?=\w)", "", inspect.formatannotation(hint))
    return re.sub(r"\[Any(, Any)?\]", "", text).replace("Subgraph", "Graph")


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
    name, doc = function.__name__.rstrip("_"), inspect.getdoc(function) or ""
    return Op(name, frozenset(traits), arity, attrs, doc=doc, **fields)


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
