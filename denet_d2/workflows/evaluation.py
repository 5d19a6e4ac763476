"""`denet eval`: a model's scores on the current labels."""

import logging
from typing import Any

import torch

from ..data import Dataset
from ..data.datasets.class_names import class_positions
from ..data.fingerprints import were_trained_on
from ..data.labels import Record
from ..data.object_sizes import densest_input
from ..data.splits import split_to_score
from ..errors import UserError
from ..evaluation.coco import detection_limit
from ..evaluation.rates import rates_at
from ..evaluation.scoring import score_model
from ..files import OutputFolder
from ..inference import Predictor
from ..reports.page import REPORT_FILE, render_report

logger = logging.getLogger(__name__)


def match_classes(model_classes: list[str], data_classes: list[str]) -> list[int]:
    """For each class of the model, its index in the data, or -1."""
    indices = class_positions(model_classes, data_classes)
    if max(indices) < 0:
        raise UserError(
            f"The model's classes ({', '.join(model_classes)}) and the data's "
            f"({', '.join(data_classes)}) have no name in common."
        )
    if unknown := [name for position, name in enumerate(data_classes) if position not in indices]:
        logger.warning(f"The model does not know, and scores 0 on: {', '.join(unknown)}.")
    if absent := [name for name, found in zip(model_classes, indices, strict=True) if found < 0]:
        logger.warning(f"The data does not have, so nothing is scored for: {', '.join(absent)}.")
    return indices


def evaluate(
    predictor: Predictor,
    dataset: Dataset,
    split: str | None = None,
    out: OutputFolder | None = None,
) -> dict[str, Any]:
    """The JSON of `denet eval`, for a predictor of threshold 0. `out` gets the report."""
    split, records = split_to_score(dataset, split, predictor.trained_on)
    # Without objects, a detection of any class is a false alarm.
    classes = dataset.classes if densest_input(records) else predictor.classes
    indices = torch.tensor(match_classes(predictor.classes, classes))
    logger.info(f"Scoring {split}: {len(records)} images.")

    def detect(batch: list[Record]) -> list[Record]:
        results = [output["instances"].to("cpu") for output in predictor.detector(batch)]
        for found in results:
            found.pred_classes = indices[found.pred_classes]
        return [{"instances": found[found.pred_classes >= 0]} for found in results]

    scores = score_model(detect, predictor.info.cfg, records, classes)
    if out:
        facts = {"Split": split, "Images": f"{len(records):,}"}
        out.write(REPORT_FILE, render_report("Evaluation", facts, predictor, scores))
    return {
        "split": split,
        "images": len(records),
        "training_images": sum(were_trained_on(records, predictor.trained_on)),
        **scores.metrics,
        "per_class": scores.class_ap,
        "max_detections": detection_limit(densest_input(records)),
        **rates_at(scores, predictor.info.threshold),
    }
