"""Running a model over a dataset, for validation, `denet eval` and `Trainer.test` alike."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, inference_on_dataset
from detectron2.utils import comm

from ..data.labels import Record
from ..data.loaders import InferenceBatches
from .coco import CocoMetrics
from .matching import Matches, best_threshold, match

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


class Matcher(DatasetEvaluator):
    """Keeps, as `images`, which detections found which objects, and finds the best threshold."""

    def __init__(self, records: Sequence[Record], distributed: bool = False) -> None:
        self.distributed = distributed
        self.records = {record["image_id"]: record for record in records}
        self.images: list[Matches] = []

    def process(self, inputs: list[Record], outputs: list[Record]) -> None:
        for given, output in zip(inputs, outputs, strict=True):
            if "instances" in output:
                self.images.append(match(self.records[given["image_id"]], output["instances"]))

    def evaluate(self) -> dict[str, dict[str, float]]:
        images = [*chain(*comm.gather(self.images))] if self.distributed else self.images
        threshold = best_threshold(images) if images else None
        return {"threshold": {"F1": threshold}} if threshold else {}


def score_model(
    model: Callable[[list[Record]], Any],
    cfg: CfgNode,
    records: Sequence[Record],
    classes: list[str],
) -> Scores:
    """Score a model in this process alone.

    Args:
        model: Takes and gives what a Detectron2 model does, with indices into `classes`.
        cfg: Says how images become its inputs.
        records: Dataset dicts, whose categories are indices into `classes` too.
    """
    metrics = CocoMetrics.from_records(records, classes, cfg.MODEL.MASK_ON, distributed=False)
    evaluators = [metrics, matcher := Matcher(records)]
    tasks = inference_on_dataset(model, InferenceBatches(cfg, records), evaluators)
    return to_scores(tasks, matcher.images, classes)


def to_scores(tasks: dict[str, Any], images: list[Matches], classes: list[str]) -> Scores:
    """From the results of `CocoMetrics`."""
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
