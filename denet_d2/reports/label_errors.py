"""Likely errors in the labels: where a confident detection disagrees with them.

A detection's score alone does not rank different kinds of error, because a model invents objects
more readily than it mistakes their class, or the reverse. So each kind is calibrated on the same
images, against the detections that agree with a label.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from detectron2.layers import nms

from ..evaluation.matching import MATCH_IOU, Matches

NO_LABEL, OTHER_CLASS, LOOSE_BOX = "No label", "Another class", "Loose box"
APART_IOU = 0.25  # below it, a detection and a label are different objects
TIGHT_IOU = 0.75  # that of AP75: from it up, a box fits


@dataclass(frozen=True)
class LabelError:
    """A detection that disagrees with the labels of `image`."""

    kind: str  # NO_LABEL, OTHER_CLASS or LOOSE_BOX
    strength: float  # the detection's score, less what speaks for the labels
    image: Matches
    detection: int  # an index into the image's detections
    label: int | None  # an index into its objects, or None for NO_LABEL


def _pair_up(image: Matches, detections: list[int]) -> dict[int, int]:
    """Give labels to detections, one each and whatever the class, by falling score × IoU."""
    overlaps, pairs = image.overlaps[detections], {}
    fit = image.scores[detections, None] * overlaps * (overlaps >= APART_IOU)
    while fit.any():
        row, label = divmod(int(fit.argmax()), fit.shape[1])
        pairs[detections[row]] = label
        fit[row] = fit[:, label] = 0
    return pairs


def _disagreements(image: Matches, min_strength: float) -> Iterator[LabelError]:
    # Across classes, so that an object is listed once.
    kept = nms(torch.tensor(image.boxes), torch.tensor(image.scores), MATCH_IOU).numpy()
    detections = kept[image.scores[kept] >= min_strength].tolist()
    pairs = _pair_up(image, detections)
    for detection in detections:
        score, overlaps = image.scores[detection], image.overlaps[detection]
        if (label := pairs.get(detection)) is None:
            apart = np.interp(overlaps.max(initial=0), [APART_IOU, MATCH_IOU], [1, 0])
            kind, strength = NO_LABEL, score * apart
        else:
            same_class = image.classes == image.object_classes[label]
            kind, min_iou, misfit = OTHER_CLASS, MATCH_IOU, 1.0
            if same_class[detection]:
                kind, min_iou = LOOSE_BOX, TIGHT_IOU
                misfit = np.interp(overlaps[label], [MATCH_IOU, TIGHT_IOU], [1, 0])
            support = image.scores[same_class & (image.overlaps[:, label] >= min_iou)]
            strength = (score - support.max(initial=0)) * misfit
        if strength > min_strength:
            yield LabelError(kind, float(strength), image, detection, label)


def _agreeing_share(strengths: np.ndarray, agreeing: np.ndarray) -> np.ndarray:
    """At each of `strengths`, the share that the `agreeing` scores have among both.

    This is isotonic regression, by pooling adjacent violators.
    """
    order = np.argsort(np.append(strengths, agreeing), kind="stable")
    pools: list[tuple[int, int]] = []
    for agrees in (order >= len(strengths)).tolist():
        hits, count = int(agrees), 1
        while pools and pools[-1][0] * count >= hits * pools[-1][1]:
            hits, count = hits + pools[-1][0], count + pools.pop()[1]
        pools.append((hits, count))
    shares = np.empty(len(order))
    shares[order] = [hits / count for hits, count in pools for _ in range(count)]
    return shares[: len(strengths)]


def find_label_errors(images: Sequence[Matches], threshold: float) -> list[LabelError]:
    """Missing labels, labels of another class and loose boxes in one list, the likeliest first.

    Args:
        images: Labels and detections, with those that score under `threshold`.
        threshold: The model's score threshold. An error needs over half of it in strength, and a
            detection under it counts only if such detections mostly agree with the labels.
    """
    errors = [error for image in images for error in _disagreements(image, threshold / 2)]
    agreeing = np.concatenate([image.scores[image.found >= 0] for image in images])
    strengths, shares = np.array([error.strength for error in errors]), np.zeros(len(errors))
    for kind in NO_LABEL, OTHER_CLASS, LOOSE_BOX:
        chosen = np.flatnonzero([error.kind == kind for error in errors])
        shares[chosen] = _agreeing_share(strengths[chosen], agreeing)
    scores = np.array([error.image.scores[error.detection] for error in errors])
    listed = (scores >= threshold) | (shares > 0.5)
    return [errors[index] for index in np.lexsort((-strengths, -shares)) if listed[index]]
