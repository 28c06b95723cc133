"""Non-maximum suppression."""

from __future__ import annotations

import heapq

import numpy as np

from mlc_ir import Array, Builder, Value

from .common import cast, length, on_arrays, vector


def suppress(op: Builder, boxes: Value, scores: Value, most: Value, *limits: Value) -> Value:
    """`limits` are the largest overlap and, from version 3 on, the score to beat."""
    boxes, scores = op.unsqueeze(boxes, axes=(0,)), op.unsqueeze(scores, axes=(0, 1))
    bounds = [op.reshape(limit, shape=(1,)) for limit in (*limits, op.const(-np.inf, "f"))[:2]]
    return op.gather(op.non_max_suppression(boxes, scores, vector(op, most), *bounds), 2, axis=1)


def _padded(op: Builder, chosen: list[Value], most: Value, pads: bool) -> list[Value]:
    """These vectors, filled up with zeros if `pads`, then how many entries are real."""
    count = length(op, chosen[0])
    if pads:
        missing = vector(op, 0, cast(op, most, np.int64) - count)
        chosen = [op.reshape_to(op.pad_by(x, missing), vector(op, most)) for x in chosen]
    return [*chosen, count]


def suppress_and_count(op: Builder, *operands: Value, pad_to_max_output_size: bool) -> list[Value]:
    return _padded(op, [suppress(op, *operands)], operands[2], pad_to_max_output_size)


def suppress_softly(op: Builder, *operands: Value, pad_to_max_output_size: bool) -> list[Value]:
    if operands[5].array > 0:
        chosen = on_arrays(_choose)(op, *operands)
    else:
        indices = suppress(op, *operands[:5])
        chosen = [indices, op.gather(operands[1], indices)]
    return _padded(op, chosen, operands[2], pad_to_max_output_size)


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union. Either pair of opposite corners may describe a box."""
    corners = np.sort(np.vstack([box, others]).reshape(-1, 2, 2), axis=1)
    low, high = corners[:, 0], corners[:, 1]
    areas = (high - low).prod(1)
    shared = np.maximum(np.minimum(high[0], high[1:]) - np.maximum(low[0], low[1:]), 0).prod(1)
    return np.where(shared > 0, shared / (areas[0] + areas[1:] - shared), 0)


def _choose(
    boxes: Array, scores: Array, most: Array, overlap: Array, lowest: Array, sigma: Array | int = 0
) -> tuple[Array, Array]:
    """With a `sigma`, a chosen box lowers the scores of those that it overlaps, and drops none."""
    queue = [(-scores[box], box, 0) for box in np.flatnonzero(scores > lowest)]
    heapq.heapify(queue)
    chosen: list[int] = []
    final = []
    while queue and len(chosen) < most:
        negated, box, seen = heapq.heappop(queue)
        shares, score = _overlaps(boxes[box], boxes[chosen[seen:]])[::-1], -negated
        if not sigma and (shares > overlap).any():
            continue
        for share in shares if sigma else ():
            if (score := score * np.exp(-0.5 / sigma * share * share)) <= lowest:
                break
        if score == -negated:
            chosen.append(int(box))
            final.append(score)
        elif score > lowest:
            heapq.heappush(queue, (-score, box, len(chosen)))
    return np.array(chosen, np.int64), np.array(final, scores.dtype)


@on_arrays
def suppress_by_class(
    boxes: Array,
    scores: Array,
    per_class: Array,
    total: Array,
    *limits: Array,
    pad_per_class: bool,
    clip_boxes: bool,
) -> tuple[Array, Array, Array, Array]:
    """For each image, the best boxes of all classes: corners, scores, classes, and their number."""
    images, _, classes = scores.shape
    size = min(int(total), int(per_class) * classes) if pad_per_class else int(total)
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    found, counts = np.zeros((images, size, 6), np.float32), np.zeros(images, np.int32)
    for image in range(images):
        rows = []
        for kind in range(classes):
            own = boxes[image, :, kind]
            chosen = zip(*_choose(own, scores[image, :, kind], per_class, *limits), strict=True)
            rows += [(*own[box], score, kind) for box, score in chosen]
        best = sorted(rows, key=lambda row: -row[4])[:size]
        found[image, : len(best)], counts[image] = np.reshape(best, (-1, 6)), len(best)
    corners = np.clip(found[..., :4], 0, 1) if clip_boxes else found[..., :4]
    return corners, found[..., 4], found[..., 5], counts
