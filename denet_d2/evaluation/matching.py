"""Which detections found which objects, at IoU 0.5.

Shapes: G objects and D detections in an image, T thresholds. Boxes are x0, y0, x1, y1 in the
image's own pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from detectron2.structures import Instances
from pycocotools import mask

from ..data.labels import Record, boxes_and_classes

MATCH_IOU = 0.5


def _is_scored(annotation: Record) -> bool:
    return not (annotation.get("iscrowd") or annotation.get("difficult"))


def scored_objects(record: Record) -> list[Record]:
    """The objects that a detector must find: neither crowds nor difficult ones."""
    return list(filter(_is_scored, record.get("annotations", [])))


def _xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(float)


@dataclass(frozen=True)
class Matches:
    """One image's detections, best first, less those on crowds and difficult objects."""

    record: Record
    object_boxes: np.ndarray  # G×4, of the scored objects
    object_classes: np.ndarray  # G
    boxes: np.ndarray  # D×4
    scores: np.ndarray  # D, from 0 to 1
    classes: np.ndarray  # D
    found: np.ndarray  # D: the index of the object, or -1 for a false detection
    overlaps: np.ndarray  # D×G IoU, whatever the classes


def match(record: Record, detections: Instances) -> Matches:
    """COCO's rule: best first, each detection takes the free object of its class that fits best.

    Args:
        record: The image's dataset dict.
        detections: With `pred_boxes`, `scores`, and `pred_classes` numbered as the labels are.
    """
    detections = detections[detections.scores.argsort(descending=True, stable=True)].to("cpu")
    boxes, classes = detections.pred_boxes.tensor.numpy(), detections.pred_classes.numpy()
    objects = record.get("annotations", [])
    object_boxes, object_classes = boxes_and_classes(objects)
    scored = np.array([_is_scored(annotation) for annotation in objects], dtype=bool)
    crowds = [int(annotation.get("iscrowd", 0)) for annotation in objects]
    overlaps = mask.iou(_xywh(boxes), _xywh(object_boxes), crowds)
    overlaps = np.reshape(overlaps, (len(boxes), len(objects)))
    fitting = overlaps * ((overlaps >= MATCH_IOU) & (classes[:, None] == object_classes))

    free = fitting[:, scored]
    found = np.full(len(boxes), -1)
    for detection in np.flatnonzero(free.any(1)):
        if free[detection].any():
            found[detection] = free[detection].argmax()
            free[:, found[detection]] = 0
    counted = (found >= 0) | ~fitting[:, ~scored].any(1)
    return Matches(
        record,
        object_boxes[scored],
        object_classes[scored],
        boxes[counted],
        detections.scores.numpy()[counted],
        classes[counted],
        found[counted],
        overlaps[counted][:, scored],
    )


@dataclass(frozen=True)
class Curve:
    """Precision and recall of the detections that score at least each threshold, falling."""

    thresholds: np.ndarray  # T: every score that a detection has
    precision: np.ndarray  # T, from 0 to 1
    recall: np.ndarray  # T, from 0 to 1

    @property
    def f1(self) -> np.ndarray:
        """T harmonic means of precision and recall, from 0 to 1."""
        return 2 * self.precision * self.recall / (self.precision + self.recall).clip(1e-12)


def precision_recall(images: Sequence[Matches], class_index: int | None = None) -> Curve:
    """The curve over `images` of the class `class_index`, or by default of all classes together."""
    scores, hits, classes, object_classes = (
        np.concatenate([getattr(image, field) for image in images])
        for field in ("scores", "found", "classes", "object_classes")
    )
    if class_index is not None:
        scores, hits = scores[classes == class_index], hits[classes == class_index]
        object_classes = object_classes[object_classes == class_index]
    order = np.argsort(-scores, kind="stable")
    scores, found = scores[order], np.cumsum(hits[order] >= 0)
    # No threshold separates equal scores.
    last = np.flatnonzero(np.diff(scores, append=-np.inf))
    return Curve(scores[last], found[last] / (last + 1), found[last] / max(len(object_classes), 1))


def best_threshold(images: Sequence[Matches]) -> float | None:
    """The score threshold with the best F1 on `images`, or None if nothing was found."""
    curve = precision_recall(images)
    if not curve.f1.any():
        return None
    # Halfway to the next score, so that rounding on another device changes nothing.
    best = int(curve.f1.argmax())
    return float(np.append(curve.thresholds, 0)[best : best + 2].mean())
