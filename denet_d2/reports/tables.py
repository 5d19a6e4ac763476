"""The report's figures for each class, and its confusion matrix."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..evaluation.matching import MATCH_IOU, Matches, precision_recall
from ..evaluation.scoring import Scores
from ..inference.drawing import class_color

BACKGROUND = -1


@dataclass(frozen=True)
class ClassRow:
    """One class's figures. AP and the rates are from 0 to 100, and None where undefined."""

    name: str
    color: str
    objects: int
    ap: float | None
    precision: float | None
    recall: float | None
    curve: list[float]  # the best precision, from 0 to 1, at each of 51 recalls from 0 to 1


def class_rows(scores: Scores, class_rates: dict[str, Any]) -> list[ClassRow]:
    """A row for each class of the dataset, in order. `class_rates` are those of `rates_at`."""
    objects = Counter(index for image in scores.images for index in image.object_classes.tolist())
    rows = []
    for index, (name, ap) in enumerate(scores.class_ap.items()):
        curve = precision_recall(scores.images, index)
        envelope = np.maximum.accumulate(np.append(curve.precision, 0)[::-1])[::-1]
        points = envelope[np.searchsorted(curve.recall, np.linspace(0, 1, 51))].tolist()
        precision, recall = class_rates[name]["precision"], class_rates[name]["recall"]
        rows.append(
            ClassRow(name, class_color(index), objects[index], ap, precision, recall, points)
        )
    return rows


def confusions(images: Sequence[Matches], threshold: float) -> Counter[tuple[int, int]]:
    """Count each object, and each detection that scores at least `threshold`, once.

    Returns:
        Counts by (true class, detected class). A false detection's true class is BACKGROUND, and
        so is a missed object's detected class.
    """
    counts: Counter[tuple[int, int]] = Counter()
    for image in images:
        kept = np.flatnonzero(image.scores >= threshold)
        free = np.ones(len(image.object_classes), dtype=bool)
        # Right detections claim their objects before the wrong ones look for any.
        for detection in sorted(kept, key=lambda index: image.found[index] < 0):
            found, overlaps = image.found[detection], image.overlaps[detection] * free
            if found < 0 and overlaps.max(initial=0) >= MATCH_IOU:
                found = overlaps.argmax()
            truth = BACKGROUND
            if found >= 0:
                truth, free[found] = int(image.object_classes[found]), False
            counts[truth, int(image.classes[detection])] += 1
        counts.update((index, BACKGROUND) for index in image.object_classes[free].tolist())
    return counts
