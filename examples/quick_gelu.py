import mlc


@mlc.rule(lambda op, x: x * (op.erf(x / 2**0.5) + 1) * 0.5)
def quick_gelu(op, x):
    return x * op.sigmoid(1.702 * x)


@mlc.hookimpl
def mlc_passes():
    return [mlc.rewrite_pass("quick_gelu", [quick_gelu])]
