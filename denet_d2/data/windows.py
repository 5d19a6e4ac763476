"""Training crops. Their names say window, as the key INPUT.AUGMENT.WINDOW does.

A crop is x0, y0, x1, y1 in the image's pixels, and may reach past the image.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from detectron2.config import CfgNode

from ..config import choose
from ..errors import UserError
from ..inputs import LEVEL_RATIO, InputSpec

# From the image's width and height, its N×4 boxes and the sample's generator.
Crop = Callable[[int, int, np.ndarray, np.random.Generator], np.ndarray]
ATTEMPTS = 10
# The share of DeNet+'s crops that look for a part of the image without objects.
BACKGROUND_SHARE = 0.1
# The share of the crops of a large image that are not placed around an object.
ANYWHERE_SHARE = 0.2


def whole_image(width: int, height: int, *_: object) -> np.ndarray:
    """The image with a border up to a square, as at test time."""
    return np.array([0.0, 0.0, max(width, height), max(width, height)])


def inception_window(
    width: int, height: int, boxes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The paper's: 8% to 100% of the bordered square, with an aspect from 3/4 to 4/3."""
    side = max(width, height)
    border = (side - np.array([width, height])) / 2
    for _ in range(ATTEMPTS):
        stretch = _stretch(4 / 3, rng)
        size = np.minimum(side * np.sqrt(rng.uniform(0.08, 1)) * stretch, side)
        start = rng.random(2) * (side - size) - border
        if _shows_an_object(crop := np.concatenate([start, start + size]), boxes):
            return crop
    return whole_image(width, height)


def zoom_window(width: int, height: int, boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """DeNet+'s: 0.55 to 1.45 of the long side, covering as much of the image as it can.

    A few are closer, and empty: a model that never saw an input without objects invents some.
    """

    def draw(low: float, high: float) -> np.ndarray:
        stretch = _stretch(1.2, rng)
        return _place(
            max(width, height) * _log_uniform(rng, low, high) * stretch, width, height, rng
        )

    for _ in range(ATTEMPTS if rng.random() < BACKGROUND_SHARE else 0):
        if not visible_share(boxes, crop := draw(0.2, 0.8)).any():
            return crop
    for _ in range(ATTEMPTS):
        if _shows_an_object(crop := draw(0.55, 1.45), boxes):
            return crop
    return whole_image(width, height)


def _crop_at_scale(
    side: float,
    overlap: float,
    width: int,
    height: int,
    boxes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """About `side` pixels of a large image, mostly around an object.

    For an object larger than the tiles' `overlap`, it is as wide as the pass that will find it.
    """
    size = side * _log_uniform(rng, 0.8, 1.25) * _stretch(1.1, rng)
    if not len(boxes) or rng.random() < ANYWHERE_SHARE:
        return _place(size, width, height, rng)
    near, far = rng.choice(boxes).reshape(2, 2)
    excess = max(far - near) / (overlap * rng.uniform(0.7, 1.3))
    size *= LEVEL_RATIO ** math.ceil(math.log(max(excess, 1), LEVEL_RATIO))
    room = np.array([width, height]) - size
    start = (far - size + rng.random(2) * (size - far + near)).clip(room.clip(max=0), room.clip(0))
    return np.concatenate([start, start + size])


def _stock_crop(
    crop: CfgNode, width: int, height: int, boxes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Detectron2's INPUT.CROP, whose shorter side grows to make a square."""
    size, whole = np.array(crop.SIZE, float), np.array([height, width])
    sides = {
        "relative": size * whole,
        "relative_range": (size + rng.random(2) * (1 - size)) * whole,
        "absolute": size,
        "absolute_range": rng.uniform(*np.sort(size.clip(max=whole[:, None])).T),
    }
    side = np.minimum(choose(sides, crop.TYPE, "INPUT.CROP.TYPE"), whole).max()
    return _place(np.full(2, side), width, height, rng)


def _multi_scale(
    crop: Crop,
    sizes: Sequence[int],
    width: int,
    height: int,
    boxes: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The crop, widened so that its content takes one of `sizes` in an input of the largest."""
    start, end = crop(width, height, boxes, rng).reshape(2, 2)
    return np.concatenate([start, start + (end - start) * max(sizes) / rng.choice(sizes)])


def build_crop(cfg: CfgNode) -> Crop:
    """From INPUT.AUGMENT.WINDOW or INPUT.SCALE, and the stock keys for crops and sizes."""
    crops: dict[str, Crop] = {
        "InceptionWindow": inception_window,
        "ZoomWindow": zoom_window,
        "WholeImage": whole_image,
    }
    crop = choose(crops, cfg.INPUT.AUGMENT.WINDOW, "INPUT.AUGMENT.WINDOW")
    if (stock := cfg.INPUT.CROP).ENABLED:
        if len(stock.SIZE) != 2 or min(stock.SIZE) <= 0:
            raise UserError("INPUT.CROP.SIZE must be two numbers above 0.")
        crop = partial(_stock_crop, stock)
    if scale := cfg.INPUT.SCALE:
        if stock.ENABLED:
            raise UserError("INPUT.CROP would have no effect: INPUT.SCALE has its own crops.")
        side, overlap = InputSpec.from_config(cfg, True).side, InputSpec.from_config(cfg).overlap
        crop = partial(_crop_at_scale, side / scale, overlap / scale)
    listed = tuple(cfg.INPUT.MIN_SIZE_TRAIN)
    samplings = {"choice": listed, "range": range(min(listed), max(listed) + 1)}
    sizes = choose(samplings, cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING, "INPUT.MIN_SIZE_TRAIN_SAMPLING")
    return partial(_multi_scale, crop, sizes) if len(sizes) > 1 else crop


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def _stretch(aspect: float, rng: np.random.Generator) -> np.ndarray:
    return _log_uniform(rng, 1 / aspect, aspect) ** np.array([0.5, -0.5])


def _place(size: np.ndarray, width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    start = rng.random(2) * (np.array([width, height]) - size)
    return np.concatenate([start, start + size])


def _shows_an_object(crop: np.ndarray, boxes: np.ndarray) -> bool:
    return not len(boxes) or visible_share(boxes, crop).max() >= 0.5


def visible_share(boxes: np.ndarray, crop: np.ndarray) -> np.ndarray:
    """The share of each of N×4 boxes that lies in the crop."""
    inside = np.minimum(boxes[:, 2:], crop[2:]) - np.maximum(boxes[:, :2], crop[:2])
    return inside.clip(0).prod(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1).clip(1e-9)


def stay_visible(boxes: np.ndarray, crop: np.ndarray, min_share: float) -> np.ndarray:
    share = visible_share(boxes, crop)
    return (share >= min_share) & (share > 0)
