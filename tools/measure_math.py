"""Prints the error of each vector function over every float32, as docs/accuracy.md has it."""

import math
import sys

import numpy as np

import mlc
from mlc_ir import from_text

FLUSHED = 2.0**-125  # results below this may become zero
CHUNK = 1 << 22


def _erf(x):
    """Only a twentieth of all floats need the slow exact function."""
    result = np.where(np.abs(x) < 1, x * (2 / math.sqrt(math.pi)) * (1 - x * x / 3), np.sign(x))
    hard = (np.abs(x) > 1e-3) & (np.abs(x) < 6)
    result[hard] = np.fromiter(map(math.erf, x[hard].tolist()), float)
    return result


EXACT = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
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
        same |= (np.abs(exact) < FLUSHED) & (np.abs(found) <= FLUSHED)
        ulp = np.spacing(np.maximum(np.abs(rounded), FLUSHED), dtype=np.float32)
        error = np.where(same, 0, np.abs(found - exact) / ulp)
        error[np.isnan(error)] = np.inf
        worst = max(worst, (float(error.max()), float(x[error.argmax()])))
    return worst


if __name__ == "__main__":
    print("| function | largest error (ulp) | at |\n|---|---|---|")
    for name in EXACT:
        error, at = largest_error(name, int(sys.argv[1]) if sys.argv[1:] else 1)
        print(f"| {name} | {error:.1f} | {at:.7g} |")
