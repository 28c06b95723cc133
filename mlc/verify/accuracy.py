"""How far a result is from the expected one, and how far rounding alone may take it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mlc_ir import Array, Graph, Node

# As shares of a tensor's largest element.
TOLERANCE, NARROW_TOLERANCE = 1e-4, 2e-2
OUTLIER = 1e3  # times the next smaller element, and times 1: a mask or a no-data value


def may_round(node: Node) -> bool:
    """Whether a kernel may round this product's rows to int8, which the interpreter does not."""
    return bool(node.attrs.get("may_round")) or node.attrs.get("accuracy_level") == 4


def rounding_tolerance(graph: Graph) -> float:
    """The `relative_error` that rounding may cause, which is more if any float is narrow."""
    dtypes = {value.type.dtype for each in graph.graphs() for value in each.values()}
    is_narrow = any(d is not None and "float" in d.name and d.itemsize < 4 for d in dtypes)
    return NARROW_TOLERANCE if is_narrow or any(map(may_round, graph.all_nodes())) else TOLERANCE


def relative_error(found: Any, expected: Any) -> float:
    """The largest difference of two arrays, as a share of the largest expected element.

    It is infinite if they differ in shape, or in where they are NaN or infinite.
    """
    return errors(found, expected)[1]


def errors_without_outliers(found: Array, expected: Array) -> tuple[float, float]:
    """Like `errors`, or those of the ordinary elements alone if they are worse.

    Beside one element of 1e30, any mistake in the others would pass for rounding.
    """
    overall = errors(found, expected)
    if not 0 < overall[1] < math.inf or expected.dtype.kind != "f":
        return overall
    sizes = np.abs(expected.astype(float))
    steps = np.sort(np.append(sizes[(sizes > 1) & (sizes < math.inf)], 1))
    below_gaps = steps[:-1][steps[1:] > OUTLIER * steps[:-1]]
    if not below_gaps.size:
        return overall
    ordinary = sizes <= below_gaps[0]
    gap = errors(found[ordinary], expected[ordinary])[0]
    return max(overall, (gap, gap / below_gaps[0]), key=lambda pair: pair[1])


def errors(found: Any, expected: Any) -> tuple[float, float]:
    """The absolute error, and the relative one."""
    if np.array_equal(found, expected):
        return 0.0, 0.0
    a, b = np.asarray(expected), np.asarray(found)
    if a.shape != b.shape or "O" in (a.dtype.kind, b.dtype.kind):
        return math.inf, math.inf
    a, b = (x.astype(complex if x.dtype.kind == "c" else float) for x in (a, b))
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf, math.inf
    gap, largest = (float(np.abs(x).max(initial=0)) for x in (a[finite] - b[finite], a[finite]))
    return gap, gap / largest if largest else math.inf if gap else 0.0
