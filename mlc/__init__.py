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
from .cli.job import Job
from .cli.options import command
from .compiler.buffers import plan_buffers
from .errors import CheckFailed
from .extend.backend import Backend, Executable, OpKernel, Step
from .extend.context import Context, Remark
from .extend.formats import Exporter, Importer, Reference, ShapesNeeded
from .extend.fusion import fusion_policy
from .extend.hooks import hookimpl
from .extend.passes import Pass, graph_pass, rewrite_pass
from .model import Model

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
    "OpKernel",
    "Pass",
    "Reference",
    "Remark",
    "ShapesNeeded",
    "Step",
    "Type",
    "Value",
    "command",
    "compile",
    "composite",
    "fusion_policy",
    "graph_pass",
    "hookimpl",
    "load",
    "plan_buffers",
    "primitive",
    "rewrite_pass",
    "rule",
]
