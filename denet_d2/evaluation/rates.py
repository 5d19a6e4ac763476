"""Precision, recall and F1 at one score threshold, at IoU 0.5."""

from typing import Any

import numpy as np

from .scoring import Scores


def _rates(right: int, detections: int, objects: int) -> dict[str, float | None]:
    return {
        "precision": 100 * right / detections if detections else None,
        "recall": 100 * right / objects if objects else None,
        "F1": 200 * right / (detections + objects) if objects else None,
    }


def rates_at(scores: Scores, threshold: float) -> dict[str, Any]:
    """How good the detections are that score at least `threshold`, as plain values for JSON.

    Returns:
        `threshold`; `precision`, `recall` and `F1`, from 0 to 100, over all classes together;
        `false_alarms_per_image`, the mean number of detections that find no object; and
        `per_class_rates`, the three rates by class name. Precision is None without a detection,
        and recall and F1 are None without an object.
    """
    counts = np.zeros((len(scores.class_ap), 3), int)
    for image in scores.images:
        kept = image.scores >= threshold
        groups = image.classes[kept & (image.found >= 0)], image.classes[kept], image.object_classes
        for column, classes in enumerate(groups):
            np.add.at(counts[:, column], classes, 1)
    right, detections, objects = counts.sum(0).tolist()
    return {
        "threshold": threshold,
        **_rates(right, detections, objects),
        "false_alarms_per_image": (detections - right) / len(scores.images),
        "per_class_rates": {
            name: _rates(*row) for name, row in zip(scores.class_ap, counts.tolist(), strict=True)
        },
    }
