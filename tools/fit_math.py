"""Fits and prints the coefficients in plugins/mlc_native/vector_math.py, lowest power first."""

import math

import numpy as np


def fit(x, y, weight, top, bottom=0):
    """P(x) / Q(x), with Q(0) = 1, that nearly minimises the largest weighted error.

    This is Lawson's method: least squares, with more weight each round where the error is large.
    """
    upper, lower = np.vander(x, top + 1, True), np.vander(x, bottom + 1, True)
    system = np.hstack([upper, -y[:, None] * lower[:, 1:]])
    emphasis, q = np.ones_like(x), np.ones_like(x)
    for _ in range(300):
        scale = weight * np.sqrt(emphasis) / q
        rows = system * scale[:, None]
        norms = np.abs(rows).max(0)
        solution = np.linalg.lstsq(rows / norms, y * scale, rcond=None)[0] / norms
        numerator, denominator = solution[: top + 1], np.r_[1, solution[top + 1 :]]
        q = lower @ denominator
        error = np.abs(weight * (upper @ numerator / q - y))
        emphasis *= error + 1e-3 * error.max()
        emphasis /= emphasis.mean()
    return numerator, denominator, error.max()


def points(low, high):
    return (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)


def show(name, numerator, denominator, error):
    for suffix, values in (("", numerator), ("_BELOW", denominator)):
        if len(values) > 1:
            print(f"{name}{suffix} = ({', '.join(str(np.float32(v)) for v in values)})")
    print(f"# relative error before rounding: {error:.1e}")


if __name__ == "__main__":
    r = points(-math.log(2) / 2, math.log(2) / 2)  # expm1(r) = r + r**2 * P(r)
    show("EXP", *fit(r, (np.expm1(r) - r) / r**2, np.abs(r**2 / np.expm1(r)), 4))
    f = points(math.sqrt(0.5) - 1, math.sqrt(2) - 1)  # log1p(f) = f + f**2 * P(f)
    show("LOG", *fit(f, (np.log1p(f) - f) / f**2, np.abs(f**2 / np.log1p(f)), 7))
    x = points(0, 3.92)  # erf(x) = x * P(x**2) / Q(x**2)
    ratio = np.vectorize(math.erf)(x) / x
    show("ERF", *fit(x**2, ratio, 1 / ratio, 5, 5))
