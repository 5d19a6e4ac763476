"""How well a frozen backbone tells a dataset's classes apart, from a few hundred crops."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..checkpoint import load_detector, read_info
from ..data.labels import Record, boxes_and_classes
from ..data.mappers import InferenceMapper
from ..data.pixels import shrink_towards, warp
from ..data.splits import fixed_order
from ..devices import fast_dtype
from ..errors import unwrap
from ..evaluation.matching import scored_objects
from ..inference.folding import fold
from ..inputs import InputSpec
from ..pipeline import map_ahead

IMAGES, OBJECTS_PER_IMAGE = 120, 2
CROP = 96
# A detector does not enlarge a small object, so neither may its crop by much. In input pixels.
MIN_WINDOW = 48


class Crops(NamedTuple):
    pixels: Tensor  # N×3×CROP×CROP uint8
    classes: Tensor  # N
    images: Tensor  # N, the number of the image that each is from


def cut_objects(records: list[Record], spec: InputSpec) -> Crops:
    """Crops of the objects as the model's input shows them. Rare classes go first in an image."""
    records = [record for record in fixed_order(records) if scored_objects(record)][:IMAGES]
    mapper = InferenceMapper(spec.side, spec.side, value_range=spec.value_range)
    taken: Counter[int] = Counter()
    crops = []
    for number, inputs in enumerate(map(unwrap, map_ahead(mapper, records, 8))):
        image = inputs["image"].permute(1, 2, 0).numpy()
        boxes, classes = boxes_and_classes(scored_objects(records[number]))
        boxes = boxes * max(image.shape[:2]) / max(inputs["height"], inputs["width"])
        order = sorted(range(len(boxes)), key=lambda index: taken[classes[index]])
        for index in order[:OBJECTS_PER_IMAGE]:
            taken[classes[index]] += 1
            crops.append((_crop(image, boxes[index]), int(classes[index]), number))
    pixels, *numbers = zip(*crops, strict=True)
    return Crops(
        torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2), *map(torch.tensor, numbers)
    )


def _crop(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    zoom = CROP / max(*(box[2:] - box[:2]), MIN_WINDOW)
    small = shrink_towards(image, zoom * max(image.shape[:2]))
    scale = zoom * np.divide(image.shape[1::-1], small.shape[1::-1])
    return warp(small, scale, CROP / 2 - zoom * (box[:2] + box[2:]) / 2, CROP)


def neighbour_accuracy(features: Tensor, classes: Tensor, images: Tensor) -> float:
    """The mean class's share of crops whose most similar crop in another image is of that class.

    A class that only one image shows has no right answer, and is left out.
    """
    unit = F.normalize(features - features.mean(0))
    elsewhere, alike = images[:, None] != images, classes[:, None] == classes
    nearest = (unit @ unit.T).masked_fill(~elsewhere, -2).argmax(1)
    right = (classes[nearest] == classes).float()
    shares = [right[classes == one].mean() for one in classes[(elsewhere & alike).any(1)].unique()]
    return float(torch.stack(shares).mean()) if shares else 1.0


@torch.no_grad()
def probe(starter: str, crops: Crops) -> float:
    """`neighbour_accuracy` of the last map of a shipped detector's backbone, from 0 to 1."""
    info = read_info(starter)
    info.cfg.MODEL.DEVICE = "cpu"  # the same choice on every machine with the same arithmetic
    model = fold(load_detector(info))
    with torch.autocast("cpu", enabled=fast_dtype(model.device) == torch.bfloat16):
        batches = (model.backbone.bottom_up(model.normalize(x)) for x in crops.pixels.split(64))
        features = torch.cat([[*maps.values()][-1].float().mean((2, 3)) for maps in batches])
    return neighbour_accuracy(features, crops.classes, crops.images)
