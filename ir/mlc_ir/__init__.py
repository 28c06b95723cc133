"""mlc's intermediate representation. It knows nothing of plugins, files or backends."""

from . import ops as _ops  # noqa: F401  (defines the core ops)
from .binding import Binder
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
from .ops.shapes import slice_range
from .parser import from_text
from .printer import to_text
from .rewrite import Rule, apply_rules, rule
from .size import Size, later, same, typical, varies
from .types import Array, Type, broadcast_shapes, normal_axis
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
    "Binder",
    "Builder",
    "Graph",
    "MlcError",
    "Node",
    "NotStatic",
    "Op",
    "Rule",
    "Size",
    "Type",
    "Value",
    "apply_rules",
    "boundary",
    "broadcast_shapes",
    "composite",
    "from_text",
    "interpret",
    "later",
    "normal_axis",
    "ops_in",
    "primitive",
    "refold",
    "rule",
    "same",
    "slice_range",
    "specialize",
    "to_text",
    "typical",
    "varies",
    "verify",
]
