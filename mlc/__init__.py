"""mlc: a plugin-based compiler for ML models on CPU."""

from mlc_ir import (
    COMMUTATIVE,
    ELEMENTWISE,
    Builder,
    Graph,
    MlcError,
    Node,
    Type,
    Value,
    composite,
    primitive,
    rule,
)

from .api import compile, load
from .backend import Backend, Executable, Step
from .buffers import plan_buffers
from .commands.options import command
from .context import Context, Remark
from .errors import CheckFailed
from .formats import Exporter, Importer, ShapesNeeded
from .hooks import hookimpl
from .job import Job
from .model import Model
from .passes import Pass, graph_pass, rewrite_pass

__all__ = [
    "COMMUTATIVE",
    "ELEMENTWISE",
    "Backend",
    "Builder",
    "CheckFailed",
    "Context",
    "Executable",
    "Exporter",
    "Graph",
    "Importer",
    "Job",
    "MlcError",
    "Model",
    "Node",
    "Pass",
    "Remark",
    "ShapesNeeded",
    "Step",
    "Type",
    "Value",
    "command",
    "compile",
    "composite",
    "graph_pass",
    "hookimpl",
    "load",
    "plan_buffers",
    "primitive",
    "rewrite_pass",
    "rule",
]
