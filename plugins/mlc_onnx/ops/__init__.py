"""The ops that ONNX needs beyond the core ones. None of them imports onnx.

Unless its docstring says otherwise, an op has the inputs and attributes of its ONNX namesake.
"""

from . import (
    elementwise,
    indexing,
    layers,
    quantise,
    random,
    reductions,
    resize,
    sequences,
    shapes,
    signal,
    vision,
)

MODULES = (
    elementwise,
    indexing,
    layers,
    quantise,
    random,
    reductions,
    resize,
    sequences,
    shapes,
    signal,
    vision,
)
