"""Scoring detections that are already in memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from detectron2.structures import Instances

from ..data.labels import Record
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


def score(records: Sequence[Record], detections: Iterable[Instances], classes: list[str]) -> Scores:
    """Detections are taken one image at a time, because masks are large."""
    evaluator, images = None, []
    for record, found in zip(records, detections, strict=True):
        if evaluator is None:
            shapes = found.has("pred_masks")
            evaluator = CocoMetrics.from_records(records, classes, shapes, distributed=False)
            evaluator.reset()
        evaluator.process([record], [{"instances": found}])
        images.append(match(record, found))
    assert evaluator, "There is no image to score"
    tasks = evaluator.evaluate()
    results = {key: None if math.isnan(ap) else ap for key, ap in tasks["bbox"].items()}
    masks = {"APmask": tasks["segm"]["AP"]} if "segm" in tasks else {}
    present = {classes[index] for image in images for index in image.object_classes.tolist()}
    return Scores(
        {name: results[name] for name in METRICS} | masks,
        # Detectron2 lists the classes only if there are several, and detections.
        {
            name: results.get(f"AP-{name}", results["AP"]) if name in present else None
            for name in classes
        },
        images,
    )
