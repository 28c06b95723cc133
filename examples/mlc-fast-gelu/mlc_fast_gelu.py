"""A rewrite: GELU by a sigmoid, which is cheaper than erf and at most 0.021 away.

pip install './examples/mlc-fast-gelu[test]'
mlc bench model.onnx --pass fast_gelu
pytest examples/mlc-fast-gelu
"""

import mlc

CACHE_KEY = "1"  # with one, mlc caches plans while this plugin is installed


@mlc.rule(
    lambda op, x: op.gelu(x),  # as one op
    lambda op, x: x * (op.erf(x / 2**0.5) + 1) * 0.5,  # as exporters spell it out
)
def gelu_by_sigmoid(op, x):
    return x * op.sigmoid(1.702 * x)


# It approximates, so it runs only when it is asked for, and tells --verify how far it may be off.
fast_gelu = mlc.rewrite_pass("fast_gelu", [gelu_by_sigmoid], default=False, max_error=0.05)


@mlc.hookimpl
def mlc_passes():
    return [fast_gelu]
