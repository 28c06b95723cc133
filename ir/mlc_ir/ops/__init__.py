"""The ops that every graph knows. Plugins add their own through `mlc_ops`.

Unless its docstring says otherwise, an op has the inputs and attributes of its ONNX namesake.
"""

from importlib import import_module

from ..op import CORE_OPS, ops_in

_MODULES = """elementwise activations casts shapes computed_shapes indexing linear reductions
    windows resize sampling boxes quantise packed transformers normalisations signal random
    control recurrent"""
_OPS = ops_in(*(import_module(f"{__name__}.{name}") for name in _MODULES.split()))
CORE_OPS.update({op.name: op for op in _OPS})
