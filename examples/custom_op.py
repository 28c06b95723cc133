"""Two operators of a custom ONNX domain. Both run on every backend."""

import numpy as np

import mlc


@mlc.composite(mlc.ELEMENTWISE, onnx="com.example.Bump")
def bump(op, x, *, width: float = 1.0):
    """Made of other ops, so it is compiled, and fuses with its neighbours."""
    z = x / width
    return op.exp(-z * z)


@mlc.primitive(infer=lambda x, *, axis: x.type, onnx="com.example.Sort")
def sorted_along(x, *, axis: int = -1):
    """Given by NumPy code, which the interpreter calls between the compiled kernels."""
    return np.sort(x, axis)


@mlc.hookimpl
def mlc_ops():
    return [bump, sorted_along]
