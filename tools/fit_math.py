"""Fits and prints the coefficients in codegen/vector_math.py, lowest power first."""

import math

import numpy as np


def fit(x, y, weight, degree):
    """The polynomial that nearly minimises the largest weighted error, and that error.

    This is Lawson's method: least squares, with more weight each round where the error is large.
    """
    powers, emphasis = np.vander(x, degree + 1, True), np.ones_like(x)
    for _ in range(300):
        scale = weight * np.sqrt(emphasis)
        rows = powers * scale[:, None]
        norms = np.abs(rows).max(0)
        coefficients = np.linalg.lstsq(rows / norms, y * scale, rcond=None)[0] / norms
        error = np.abs(weight * (powers @ coefficients - y))
        emphasis *= error + 1e-3 * error.max()
        emphasis /= emphasis.mean()
    return coefficients, error.max()


def points(low, high):
    return (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)


def show(name, coefficients, error):
    print(f"{name} = ({', '.join(str(np.float32(c)) for c in coefficients)})")
    print(f"# relative error before rounding: {error:.1e}")


if __name__ == "__main__":
    r = points(-math.log(2) / 2, math.log(2) / 2)  # expm1(r) = r + r**2 * P(r)
    show("EXP", *fit(r, (np.expm1(r) - r) / r**2, np.abs(r**2 / np.expm1(r)), 4))
    r = points(-0.5, 0.5)  # 2**r = 1 + r * P(r)
    show("EXP2", *fit(r, (2**r - 1) / r, np.abs(r / 2**r), 4))
    f = points(math.sqrt(0.5) - 1, math.sqrt(2) - 1)  # log1p(f) = f + f**2 * P(f)
    show("LOG", *fit(f, (np.log1p(f) - f) / f**2, np.abs(f**2 / np.log1p(f)), 7))
    x = points(0, 4)  # erfc(x) = exp(x * P(x))
    erfc = np.vectorize(math.erfc)(x)
    show("ERF", *fit(x, np.log(erfc) / x, x * erfc / (1 - erfc), 9))
    show("QUICK_ERF", *fit(x, np.log2(erfc) / x, x * erfc, 7))  # erfc(x) = 2**(x * P(x))
    r = points(0, math.log(2) / 2)  # exp(r) = (P(r**2) + r) / (P(r**2) - r)
    show("COTH", *fit(r**2, r / np.tanh(r / 2), r / 2, 2))
