"""The ops that every graph knows. Plugins add their own through `mlc_ops`."""

from ..op import CORE_OPS, ops_in
from . import activations, control, elementwise, linear, recurrent, shapes, windows

_MODULES = (elementwise, activations, shapes, linear, windows, control, recurrent)
CORE_OPS.update({op.name: op for op in ops_in(*_MODULES)})
