"""An image's labels as arrays, and how they follow its pixels into the model's input."""

from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import BitMasks, Boxes, BoxMode, Instances, Keypoints, PolygonMasks
from detectron2.structures.masks import polygons_to_bitmask
from pycocotools import mask as rle

from .pixels import warp

Record = dict[str, Any]
Polygons = list[list[np.ndarray]]


def boxes_and_classes(annotations: list[Record]) -> tuple[np.ndarray, np.ndarray]:
    """N×4 boxes as x0, y0, x1, y1, and their N classes."""
    boxes = [BoxMode.convert(a["bbox"], a["bbox_mode"], BoxMode.XYXY_ABS) for a in annotations]
    classes = [annotation["category_id"] for annotation in annotations]
    return np.array(boxes, dtype=float).reshape(-1, 4), np.array(classes, dtype=np.int64)


def valid_polygons(segmentation: list[list[float]]) -> list[np.ndarray]:
    """COCO's polygons of three points or more, each as an array x, y, x, y, ..."""
    return [np.array(p, float) for p in segmentation if len(p) >= 6 and len(p) % 2 == 0]


def _bitmask(segmentation: Any, height: int, width: int) -> np.ndarray:
    if isinstance(segmentation, list):
        return polygons_to_bitmask(valid_polygons(segmentation), height, width)
    if isinstance(segmentation["counts"], list):
        segmentation = rle.frPyObjects(segmentation, *segmentation["size"])
    return rle.decode(segmentation)


class Placement(NamedTuple):
    """The image's point p lies at p·scale + shift in an input of `size`. Each is x, then y."""

    scale: np.ndarray
    shift: np.ndarray
    size: tuple[int, int]

    def points(self, points: np.ndarray) -> np.ndarray:
        """Move x, y pairs, in an array of any shape, from the image into the input."""
        return (points.reshape(-1, 2) * self.scale + self.shift).reshape(points.shape)

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Move N×4 boxes into the input. Their corners stay in order under a flip."""
        return np.sort(self.points(boxes).reshape(-1, 2, 2), axis=1).reshape(-1, 4)

    def clip(self, boxes: np.ndarray) -> np.ndarray:
        """Clip N×4 boxes to the input."""
        return boxes.clip(0, self.size * 2)

    def masks(self, annotations: list[Record], height: int, width: int) -> Polygons | np.ndarray:
        """Polygons, or N×H×W booleans if any mask is run-length encoded."""
        given = [annotation["segmentation"] for annotation in annotations]
        if all(isinstance(mask, list) for mask in given):
            return [list(map(self.points, valid_polygons(mask))) for mask in given]
        grey = (255 * _bitmask(mask, height, width).astype(np.uint8) for mask in given)
        return np.stack([warp(mask, self.scale, self.shift, self.size[0]) > 127 for mask in grey])

    def keypoints(self, annotations: list[Record], mirrored: tuple[int, ...]) -> np.ndarray:
        """N×K×3. In a mirror image, keypoint k is the original's `mirrored[k]`."""
        given = np.array([annotation["keypoints"] for annotation in annotations], float)
        given = given.reshape(-1, len(mirrored), 3)
        given = given[:, mirrored] if self.scale[0] < 0 else given
        points = self.points(given[..., :2])
        inside = ((points >= 0) & (points <= self.size)).all(-1, keepdims=True)
        return np.concatenate([points, given[..., 2:]], -1) * (inside & (given[..., 2:] > 0))

    def proposals(self, record: Record, count: int) -> np.ndarray:
        """The best stored proposals that reach into the input, as N×5 boxes and logits."""
        mode = record["proposal_bbox_mode"]
        boxes = BoxMode.convert(record["proposal_boxes"], mode, BoxMode.XYXY_ABS)
        boxes = self.clip(self.boxes(boxes))
        rows = np.column_stack([boxes, record["proposal_objectness_logits"]])
        return rows[(boxes[:, 2:] > boxes[:, :2]).all(1)][:count]


def to_proposals(rows: np.ndarray, image: torch.Tensor) -> Instances:
    """Detectron2's proposals for a C×H×W image, from N×5 rows of x0, y0, x1, y1 and logit."""
    values = torch.from_numpy(rows).float()
    size = tuple(image.shape[1:])
    return Instances(size, proposal_boxes=Boxes(values[:, :4]), objectness_logits=values[:, 4])


class Labels(NamedTuple):
    """One image's labels, in the input's pixels.

    `boxes` is N×4 (x0, y0, x1, y1), `classes` N, `masks` N polygon lists or N×H×W booleans,
    `keypoints` N×K×3 and `proposals` P×5. They are arrays since, unlike tensors, those leave a
    worker without a file descriptor.
    """

    boxes: np.ndarray
    classes: np.ndarray
    masks: Polygons | np.ndarray | None = None
    keypoints: np.ndarray | None = None
    proposals: np.ndarray | None = None


Sample = tuple[torch.Tensor, Labels]


def training_input(image: torch.Tensor, labels: Labels) -> Record:
    """The dict that a Detectron2 model trains on, for a C×H×W image."""
    boxes, classes = Boxes(torch.from_numpy(labels.boxes)), torch.from_numpy(labels.classes)
    instances = Instances(tuple(image.shape[1:]), gt_boxes=boxes, gt_classes=classes)
    if labels.masks is not None:
        kind = PolygonMasks if isinstance(labels.masks, list) else BitMasks
        instances.gt_masks = kind(labels.masks)
    if labels.keypoints is not None:
        instances.gt_keypoints = Keypoints(labels.keypoints)
    inputs = {"image": image, "instances": instances}
    if labels.proposals is not None:
        inputs["proposals"] = to_proposals(labels.proposals, image)
    return inputs
