"""Four samples in one, which gives a step more small objects to learn from, and less border."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch

from .labels import Labels, Sample
from .windows import stay_visible


def mosaic(samples: Sequence[Sample], min_visible: float, rng: np.random.Generator) -> Sample:
    """Each of four square samples fills a tile with its part around one of its objects."""
    image = torch.empty_like(samples[0][0])
    side = image.shape[-1]
    cut_x, cut_y = rng.integers(int(0.3 * side), int(0.7 * side), 2)
    tiles = product([(0, cut_x), (cut_x, side)], [(0, cut_y), (cut_y, side)])
    boxes, classes = [], []
    for (source, labels), ((x0, x1), (y0, y1)) in zip(samples, tiles, strict=True):
        size = np.array([x1 - x0, y1 - y0])
        focus = rng.choice(labels.boxes) if len(labels.boxes) else np.array([0, 0, side, side])
        start = (focus[:2] + focus[2:]) / 2 - size * rng.uniform(0.2, 0.8, 2)
        x, y = start.clip(0, side - size).astype(int)
        part = np.array([x, y, x + size[0], y + size[1]])
        image[:, y0:y1, x0:x1] = source[:, y : part[3], x : part[2]]
        kept = stay_visible(labels.boxes, part, min_visible)
        shift, tile = [x0 - x, y0 - y] * 2, ([x0, y0] * 2, [x1, y1] * 2)
        boxes.append((labels.boxes[kept] + shift).clip(*tile))
        classes.append(labels.classes[kept])
    return image, Labels(np.concatenate(boxes), np.concatenate(classes))
