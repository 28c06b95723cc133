"""A kernel: an op of this plugin's own, and machine code for it.

pip install './examples/mlc-l1-distance[test]'
mlc ops l1_distance
pytest examples/mlc-l1-distance
"""

import mlc

CACHE_KEY = "1"  # with one, mlc caches plans. Change it whenever kernel.py changes
TAKES_SIZES = True  # one plan serves every number of rows


@mlc.composite(onnx="com.example.L1Distance")
def l1_distance(op, x, centres):
    """From each row of `x` [n, depth] to each column of `centres` [depth, m]."""
    gaps = op.abs(op.unsqueeze(x, axes=[2]) - centres)
    return op.reduce_sum(gaps, axes=[1], keepdims=False)


@mlc.hookimpl
def mlc_ops():
    return [l1_distance]


@mlc.hookimpl
def mlc_kernels():
    from .kernel import claims, emit  # here, so that a cached model starts without it

    return [mlc.OpKernel("l1_distance", emit, claims, takes_epilogue=True)]
