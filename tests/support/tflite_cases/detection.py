"""Detection."""

from flatbuffers import flexbuffers

from ..tflite_kit import constant, result
from .draw import case


@case("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def _(d, kind):
    boxes, scores = d.tensor("float32", (12, 4), 0, 1), d.tensor("float32", (12,), 0, 1)
    limits = [d.pick(0.1, 0.5, 1), d.pick(0, 0.4), d.pick(0, 0.3)][: 2 + kind.endswith("5")]
    operands = [boxes, scores, constant(d.int(1, 14), "int32")]
    results = [result("int32"), *[result()] * kind.endswith("5"), result("int32")]
    return operands + [d.ints(limit, "float32") for limit in limits], results


@case("TFLite_Detection_PostProcess")
def _(d, kind):
    dtype, regular = d.dtype("float32 quint8"), d.flag()
    boxes, scores = (
        d.tensor(dtype, (1, 30, d.pick(4, 6))),
        d.tensor(dtype, (1, 30, d.int(3, 4)), 0, 1),
    )
    anchors = d.tensor(dtype, (30, 4), 0.1, 1, "constant")
    # The kernel leaves spare places unwritten, so the fast kind is given boxes enough to fill them.
    settings = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": 3}
    settings |= {"max_detections": d.int(1, 20 if regular else 3), "use_regular_nms": regular}
    settings |= {"max_classes_per_detection": 1 if regular or boxes.scale else d.int(1, 3)}
    settings |= {"nms_score_threshold": d.pick(0.0, 0.3), "nms_iou_threshold": d.pick(0.3, 0.6)}
    settings |= d.pick({}, {"detections_per_class": 2})
    return (
        [boxes, scores, anchors],
        [result() for _ in range(4)],
        bytes(flexbuffers.Dumps(settings)),
    )
