"""Scoring detections that are already in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from detectron2.structures import Instances

from ..data.mappers import Record
from .coco import CocoMetrics
from .matching import Matches, match

METRICS = ("AP", "AP50", "AP75", "APs", "APm", "APl")


@dataclass(frozen=True)
class Scores:
    """AP is from 0 to 100, and None where there is no object to find."""

    metrics: dict[str, float | None]
    class_ap: dict[str, float | None]
    images: list[Matches]

    @property
    def ap(self) -> float:
        return self.metrics["AP"] or 0.0


def score(records: Sequence[Record], detections: list[Instances], classes: list[str]) -> Scores:
    evaluator = CocoMetrics.from_records(records, classes)
    evaluator.reset()
    evaluator.process(records, [{"instances": found} for found in detections])
    results = {k: None if math.isnan(v) else v for k, v in evaluator.evaluate()["bbox"].items()}
    images = [match(record, found) for record, found in zip(records, detections, strict=True)]
    present = {classes[index] for image in images for index in image.object_classes.tolist()}
    return Scores(
        {name: results[name] for name in METRICS},
        # Detectron2 lists the classes only if there are several, and detections.
        {
            name: results.get(f"AP-{name}", results["AP"]) if name in present else None
            for name in classes
        },
        images,
    )
