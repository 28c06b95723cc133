"""Prints the tables of docs/accuracy.md. `measure_math.py N` tries every Nth float32."""

import math
import sys

import numpy as np

import mlc
from mlc_ir import from_text, interpret

TINY = 2.0**-126  # the least normal float32
CHUNK = 1 << 22
# Size, channels, taps and stride.
LAYERS = [(52, 128, 3, 1), (13, 512, 3, 1), (7, 512, 3, 1), (104, 128, 3, 2)]
LAYERS += [(28, 256, 1, 1), (14, 2048, 1, 1)]


def _erf(x):
    """Only a twentieth of all floats need the slow exact function."""
    result = np.where(np.abs(x) < 1, x * (2 / math.sqrt(math.pi)) * (1 - x * x / 3), np.sign(x))
    hard = (np.abs(x) > 1e-3) & (np.abs(x) < 6)
    result[hard] = np.fromiter(map(math.erf, x[hard].tolist()), float)
    return result


EXACT = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    **{name: getattr(np, name) for name in ("tan", "sinh", "cosh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "erf": _erf,
}


@np.errstate(all="ignore")
def largest_error(name, stride):
    """In units of the last place, with its argument, over every `stride`th bit pattern."""
    model = mlc.compile(from_text(f"graph(%x: f32[n]) {{ %y = {name}(%x) return %y }}"))
    worst = (0.0, 0.0)
    for start in range(0, 1 << 32, CHUNK * stride):
        stop = min(start + CHUNK * stride, 1 << 32)
        x = np.arange(start, stop, stride, np.int64).astype(np.uint32).view(np.float32)
        found, exact = model.run({"x": x})["y"], EXACT[name](x.astype(float))
        rounded = exact.astype(np.float32)
        same = (found == rounded) & np.isinf(found) | np.isnan(found) & np.isnan(exact)
        # Like its definition, 1 / (1 + exp(-x)), sigmoid is zero once the exponential overflows.
        same |= (name == "sigmoid") & (x < -88.72) & (found == 0)
        same |= (name == "silu") & (x < -87) & (np.abs(found - exact) < 1e-35)
        ulp = np.spacing(np.maximum(np.abs(rounded), TINY), dtype=np.float32)
        error = np.where(same, 0, np.abs(found - exact) / ulp)
        error[np.isnan(error)] = np.inf
        worst = max(worst, (float(error.max()), float(x[error.argmax()])))
    return worst


def convolution_error(size, channels, taps, stride, exact):
    """The method that a convolution gets, and its error as a share of the largest output."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, channels, size, size), np.float32)
    weights = rng.standard_normal((channels, channels, taps, taps), np.float32)

    def graph(dtype):
        graph = mlc.Graph()
        image = graph.add_input("x", mlc.Type(dtype, x.shape))
        window = {"strides": (stride, stride), "pads": "same_upper"}
        graph.set_outputs({"y": graph.builder().conv(image, weights.astype(dtype), **window)})
        return graph

    model = mlc.compile(graph(np.float32), exact=exact)
    (wanted,) = interpret(graph(np.float64), [x.astype(float)])
    (method,) = {step.method for step in model.plan().steps} - {"copy"}
    return method, np.abs(model.run({"x": x})["y"] - wanted).max() / np.abs(wanted).max()


if __name__ == "__main__":
    print("| function | largest error (ulp) | at |\n|---|---|---|")
    for name in EXACT:
        error, at = largest_error(name, int(sys.argv[1]) if sys.argv[1:] else 1)
        print(f"| {name} | {error:.1f} | {at:.7g} |")
    print("\n| input | window | stride | method | error | with `--exact` |\n" + "|---" * 6 + "|")
    for layer in LAYERS:
        (size, channels, taps, stride), exact = layer, convolution_error(*layer, exact=True)[1]
        method, error = convolution_error(*layer, exact=False)
        shapes = f"{size} x {size} x {channels} | {taps}x{taps} | {stride}"
        print(f"| {shapes} | {method} | {error:.0e} | {exact:.0e} |")
