"""COCO's metrics for any dataset, through Detectron2's evaluator."""

import contextlib
import io
import json
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.data import MetadataCatalog
from detectron2.evaluation import COCOEvaluator
from detectron2.utils import comm

from ..data.labels import Record, boxes_and_classes, valid_polygons
from ..files import staging
from .per_class import evaluate_per_class

logger = logging.getLogger(__name__)

COCO_DETECTIONS = 100


def detection_limit(densest: int) -> int:
    """How many detections count in an image. No image of COCO or VOC has over 100 objects."""
    return COCO_DETECTIONS if densest <= COCO_DETECTIONS else 2 * densest


def _shapes(annotation: Record) -> Record:
    """The object's mask and keypoints, as far as it has them."""
    shapes = {}
    if isinstance(mask := annotation.get("segmentation"), list):
        mask = [polygon.tolist() for polygon in valid_polygons(mask)]
    elif mask and isinstance(mask["counts"], bytes):
        mask = mask | {"counts": mask["counts"].decode()}
    if mask:
        shapes["segmentation"] = mask
    if "keypoints" in annotation:
        points = np.reshape(annotation["keypoints"], (-1, 3)) - [0.5, 0.5, 0]  # to pixel indices
        labelled = int((points[:, 2] > 0).sum())
        shapes |= {"keypoints": points.flatten().tolist(), "num_keypoints": labelled}
    return shapes


def to_coco(records: Sequence[Record], classes: list[str], shapes: bool) -> Record:
    """Ground truth in COCO's format, whose category ids are the class indices."""
    annotations: list[Record] = []
    for record in records:
        objects = record.get("annotations", [])
        boxes, _ = boxes_and_classes(objects)
        for annotation, (x0, y0, x1, y1) in zip(objects, boxes.tolist(), strict=True):
            area = annotation.get("area", (x1 - x0) * (y1 - y0))
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": record["image_id"],
                    "category_id": int(annotation["category_id"]),
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    # An object outside every size range is ignored, as VOC ignores a difficult one.
                    "area": -1 if annotation.get("difficult") else area,
                    "iscrowd": int(annotation.get("iscrowd", 0)),
                }
                | (_shapes(annotation) if shapes else {})
            )
    return {
        "info": {},
        "images": [
            {"id": record["image_id"], "height": record.get("height"), "width": record.get("width")}
            for record in records
        ],
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes)],
        "annotations": annotations,
    }


class CocoMetrics(COCOEvaluator):
    """Detectron2's COCOEvaluator, without its cache of labels, its trouble with ids, and its
    table of every image by every class."""

    def __init__(
        self,
        dataset_name: str,
        output_dir: str | None = None,
        sigmas: Sequence[float] = (),
        distributed: bool = True,
    ) -> None:
        super().__init__(dataset_name, distributed=distributed, kpt_oks_sigmas=sigmas)
        self.folder = output_dir
        # pycocotools counts a match with id 0 as a miss, and merges repeated ids.
        for number, annotation in enumerate(self._coco_api.dataset.get("annotations", []), 1):
            annotation["id"] = number
        with contextlib.redirect_stdout(io.StringIO()):
            self._coco_api.createIndex()

    @classmethod
    def from_records(
        cls, records: Sequence[Record], classes: list[str], shapes: bool, **options: Any
    ) -> "CocoMetrics":
        """With `shapes`, masks and keypoints are scored too."""
        with tempfile.TemporaryDirectory() as folder:
            labels = Path(folder, "labels.json")
            labels.write_text(json.dumps(to_coco(records, classes, shapes)))
            MetadataCatalog.get(folder).set(json_file=str(labels), thing_classes=classes)
            evaluator = cls(folder, **options)
            MetadataCatalog.remove(folder)
        return evaluator

    def evaluate(self, img_ids: Any = None) -> dict[str, dict[str, float]]:
        # pycocotools prints what Detectron2 then logs again.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.ExitStack() as stack:
            if self.folder and comm.is_main_process():
                self._output_dir = str(stack.enter_context(staging(Path(self.folder))))
            return super().evaluate(img_ids)

    def _tasks_from_predictions(self, predictions: list[Record]) -> list[str]:
        return []  # so Detectron2 only maps the category ids back, and writes its file

    def _eval_predictions(self, predictions: list[Record], img_ids: Any = None) -> None:
        super()._eval_predictions(predictions, img_ids)
        if not self._do_evaluation:
            return
        found = [detection for image in predictions for detection in image["instances"]]
        truth, classes = self._coco_api, self._metadata.get("thing_classes")
        limit = detection_limit(max(map(len, truth.imgToAnns.values()), default=0))
        if limit != COCO_DETECTIONS:
            logger.info(f"The best {limit} detections of each image count, not COCO's 100.")
        # Of the tasks that the model does, those that every object is labelled for.
        for task in super()._tasks_from_predictions(found):
            field = "segmentation" if task == "segm" else task
            if not all(annotation.get(field) for annotation in truth.dataset["annotations"]):
                continue
            if found:
                scored = evaluate_per_class(
                    truth, found, task, self._kpt_oks_sigmas, img_ids, limit
                )
                self._results[task] = self._derive_coco_results(scored, task, classes)
            else:  # Detecting nothing scores 0, not NaN.
                self._results[task] = dict.fromkeys(self._derive_coco_results(None, task), 0.0)
