"""pycocotools' results, in time and memory that follow the detections.

COCOeval visits every image for every class. Here each class visits only the images that it is in.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..data.labels import Record
from ..errors import UserError

try:
    from detectron2 import _C
except ImportError:  # a checkout of Detectron2 that was never built
    _C = None


def _instance(annotation: Record) -> Any:
    flags = bool(annotation.get("iscrowd")), bool(annotation.get("ignore"))
    score = annotation.get("score", 0.0)
    return _C.InstanceAnnotation(annotation["id"], score, annotation["area"], *flags)


def _evaluate_class(whole: COCOeval, category: int, images: list[Any]) -> dict[str, Any]:
    """Precision and recall, by the C++ matching of Detectron2's COCOeval_opt if that is built."""
    params, keys = copy(whole.params), [(image, category) for image in images]
    params.imgIds, params.catIds = images, [category]
    if _C is None:
        part = copy(whole)
        part.params, part._prepare = params, lambda: None  # it shares the index of `whole`
        part.evaluate()
        part.accumulate()
        return part.eval
    overlap = whole.computeOks if params.iouType == "keypoints" else whole.computeIoU
    ious: list[Any] = [[overlap(*key) if key in whole._gts else []] for key in keys]
    objects, detections = (
        [[list(map(_instance, index.get(key, ())))] for key in keys]
        for index in (whole._gts, whole._dts)
    )
    matches = _C.COCOevalEvaluateImages(
        params.areaRng, params.maxDets[-1], params.iouThrs, ious, objects, detections
    )
    return _C.COCOevalAccumulate(params, matches)


def evaluate_per_class(
    truth: COCO,
    detections: list[Record],
    task: str,
    sigmas: Sequence[float] = (),
    image_ids: Sequence[Any] | None = None,
    max_detections: int = 100,
) -> COCOeval:
    """Score detections as pycocotools does.

    Args:
        truth: The labels.
        detections: In COCO's results format. There must be at least one.
        task: "bbox", "segm" or "keypoints".
        sigmas: One for each keypoint, in place of COCO's.
        image_ids: The images to score. By default all.
        max_detections: How many of a class count in an image, for boxes and masks.

    Returns:
        A summarised COCOeval. Its `eval["precision"]`, from 0 to 1, is already averaged over
        recall: IoUs × 1 × classes × areas × limits.
    """
    if task == "segm":  # With a box, a mask would count as small or large by the box's area.
        detections = [{k: v for k, v in found.items() if k != "bbox"} for found in detections]
    whole = COCOeval(truth, truth.loadRes(detections), task)
    params = whole.params
    if image_ids is not None:
        params.imgIds = sorted(set(image_ids))
    if task == "keypoints":
        params.kpt_oks_sigmas = np.array(sigmas or params.kpt_oks_sigmas)
        if (count := len(detections[0]["keypoints"]) // 3) != len(params.kpt_oks_sigmas):
            raise UserError(f"TEST.KEYPOINT_OKS_SIGMAS needs {count} values, one per keypoint.")
    usual = params.maxDets
    params.maxDets = usual if task == "keypoints" else [*usual[:-1], max_detections]
    whole._prepare()
    labelled, images = {category for _, category in whole._gts}, defaultdict(set)
    for image, category in (*whole._gts, *whole._dts):
        images[category].add(image)

    shape = len(params.iouThrs), len(params.catIds), len(params.areaRng), len(params.maxDets)
    precision, recall = np.full(shape, -1.0), np.full(shape, -1.0)  # -1: there is no object
    for index, category in enumerate(params.catIds):
        if category in labelled:
            part = _evaluate_class(whole, category, sorted(images[category]))
            precision[:, index] = np.reshape(part["precision"], part["counts"]).mean((1, 2))
            recall[:, index] = np.reshape(part["recall"], recall[:, index].shape)
    whole.eval = {"precision": precision[:, None], "recall": recall}
    params.maxDets = usual  # the summary looks its results up by these
    whole.summarize()
    return whole
