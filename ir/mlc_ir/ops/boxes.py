"""The selection of boxes."""

from __future__ import annotations

import numpy as np

from ..op import primitive
from ..types import Array, Type


@primitive(infer=lambda *_, **__: Type(np.int64, (None, 3)))
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    overlap: Array | None = None,
    lowest: Array | None = None,
    *,
    center_point_box: bool = False,
) -> Array:
    """ONNX's NonMaxSuppression: rows of (image, class, box), best first.

    For each class it keeps at most `most` boxes that score above `lowest`, and drops those whose
    intersection over union with a better one is above `overlap`.
    """
    a, b = boxes[..., :2], boxes[..., 2:]
    low, high = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    areas, chosen = (high - low).prod(-1), []
    for image, kind in np.ndindex(*scores.shape[:2]):
        row, starts, ends = scores[image, kind], low[image], high[image]
        left = np.argsort(-row, kind="stable")
        left = left if lowest is None else left[row[left] > lowest.item()]
        for _ in range(0 if most is None else min(most.item(), len(left))):
            if not len(left):
                break
            best, left = left[0], left[1:]
            chosen.append((image, kind, best))
            sides = np.minimum(ends[best], ends[left]) - np.maximum(starts[best], starts[left])
            shared = np.maximum(sides, 0).prod(-1)
            share = shared / (areas[image, best] + areas[image, left] - shared)
            left = left[~(share > (0 if overlap is None else overlap.item()))]
    return np.array(chosen, np.int64).reshape(-1, 3)
