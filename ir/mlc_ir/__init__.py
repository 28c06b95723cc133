"""mlc's intermediate representation. It knows nothing of plugins, files or backends."""

from . import ops as _ops  # noqa: F401  (defines the core ops)
from .builder import Builder, refold, specialize
from .errors import MlcError, NotStatic
from .graph import MOVED, Graph, Node, Value, boundary
from .interpreter import evaluate, interpret
from .op import (
    ASSOCIATIVE,
    COMMUTATIVE,
    CORE_OPS,
    ELEMENTWISE,
    IMPURE,
    INLINE,
    VIEW,
    Op,
    composite,
    ops_in,
    primitive,
)
from .parser import from_text
from .printer import to_text
from .rewrite import Rule, apply_rules, rule
from .types import Array, Type, normal_axis
from .verifier import verify

# Imports point one way: graph, builder, interpreter, printer. These three calls go back up.
Graph._make_builder = Builder  # graph.builder()
Graph._print = to_text  # str(graph)
Builder._evaluate = evaluate  # folding

__all__ = [
    "ASSOCIATIVE",
    "COMMUTATIVE",
    "CORE_OPS",
    "ELEMENTWISE",
    "IMPURE",
    "INLINE",
    "MOVED",
    "VIEW",
    "Array",
    "Builder",
    "Graph",
    "MlcError",
    "Node",
    "NotStatic",
    "Op",
    "Rule",
    "Type",
    "Value",
    "apply_rules",
    "boundary",
    "composite",
    "from_text",
    "interpret",
    "normal_axis",
    "ops_in",
    "primitive",
    "refold",
    "rule",
    "specialize",
    "to_text",
    "verify",
]
