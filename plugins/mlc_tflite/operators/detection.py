"""The last steps of detection models: decoding boxes, and choosing among them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mlc_ir import Builder, MlcError, Value

from .common import as_dtype, filled, integer, part


def _suppression_v5(
    op: Builder, boxes: Value, scores: Value, most: Value, *thresholds: Any
) -> list[Value]:
    return op.padded_suppression(boxes, scores, *thresholds, most=integer(most))


def _decoded(op: Builder, encodings: Value, anchors: Value, scales: list[float]) -> Value:
    """From (y, x, height, width) relative to an anchor, to two corners."""
    moves, sides = part(op, encodings, 0, 4) / np.array(scales, np.float32), part(op, anchors, 2, 4)
    centres = part(op, moves, 0, 2) * sides + part(op, anchors, 0, 2)
    halves = op.exp(part(op, moves, 2, 4)) * sides * 0.5
    return op.concat(centres - halves, centres + halves, axis=-1)


def _post_process(
    op: Builder,
    encodings: Value,
    scores: Value,
    anchors: Value,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Value]:
    """Boxes, classes and scores, padded with zeros, and the number of detections."""
    most, each, classes = int(max_detections), int(max_classes_per_detection), int(num_classes)
    if scores.shape[0] != 1 or scores.shape[2] - classes not in (0, 1) or min(most, each) < 1:
        raise MlcError(f"it cannot find {most} boxes of {classes} classes in {scores.type}")
    boxes = _decoded(op, encodings, anchors, [y_scale, x_scale, h_scale, w_scale])
    scores = part(op, scores, -classes, None)  # without the background
    # The regular kind suppresses within each class, and the fast kind by each box's best score.
    rivals = scores if use_regular_nms else op.reduce_max(scores, axes=(2,))
    rivals = op.transpose(rivals, perm=(0, 2, 1))
    limit = min(int(detections_per_class), most) if use_regular_nms else most
    below = np.nextafter(np.float32(nms_score_threshold), np.float32(-np.inf))
    kept = op.non_max_suppression(boxes, rivals, limit, np.float32(nms_iou_threshold), below)
    found = op.concat(op.gather_nd(rivals, kept), filled(op, [most], -np.inf, "f4"), axis=0)
    best, order = op.top_k(found, np.array([most]))
    kept = op.gather(op.concat(kept, filled(op, (most, 3), 0, np.int64), axis=0), order)
    is_found, at = op.reshape(best > -np.inf, shape=(1, most, 1)), op.gather(kept, 2, axis=1)
    if use_regular_nms:
        chosen = [op.reshape(v, shape=(1, most, 1)) for v in (best, op.gather(kept, 1, axis=1))]
    else:
        chosen = op.top_k(op.gather(scores, at, axis=1), np.array([min(each, classes)]))
    width = chosen[0].shape[2]

    def padded(x: Value, *depth: int) -> Value:
        """From [1, most, width or 1, *depth] to [1, most * each, *depth]."""
        mask = op.reshape(is_found, shape=(1, most, 1, *[1] * len(depth)))
        x = op.broadcast(op.where(mask, as_dtype(op, x, "f4"), 0), shape=(1, most, width, *depth))
        spare = [(0, most * (each - 1)), (0, 0)] if use_regular_nms else [(0, 0), (0, each - width)]
        x = op.pad(x, pads=[(0, 0), *spare, *[(0, 0)] * len(depth)])
        return op.reshape(x, shape=(1, most * each, *depth))

    corners = op.unsqueeze(op.gather(boxes, at, axis=1), axes=(2,))
    count = op.reduce_sum(as_dtype(op, is_found, np.float32), axes=(1, 2), keepdims=False)
    return [padded(corners, 4), padded(chosen[1]), padded(chosen[0]), count]


OPERATORS: dict[str, Callable[..., Any]] = {
    "NON_MAX_SUPPRESSION_V4": lambda op, *operands: _suppression_v5(op, *operands, 0.0)[::2],
    "NON_MAX_SUPPRESSION_V5": _suppression_v5,
    "TFLite_Detection_PostProcess": _post_process,
}
