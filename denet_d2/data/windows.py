"""The part of an image that becomes a training input.

A window is x0, y0, x1, y1 in the image's pixels, and may reach past the image.
"""

from collections.abc import Callable

import numpy as np

Window = Callable[[int, int, np.random.Generator], np.ndarray]
ATTEMPTS = 10


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def whole_image(width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """The image with a border up to a square, as at test time."""
    return np.array([0.0, 0.0, max(width, height), max(width, height)])


def inception_window(width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """The paper's: 8% to 100% of the bordered square, with an aspect from 3/4 to 4/3."""
    side = max(width, height)
    stretch = _log_uniform(rng, 3 / 4, 4 / 3) ** np.array([0.5, -0.5])
    size = np.minimum(side * np.sqrt(rng.uniform(0.08, 1)) * stretch, side)
    border = (side - np.array([width, height])) / 2
    start = rng.random(2) * (side - size) - border
    return np.concatenate([start, start + size])


def zoom_window(width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """DeNet+'s: 0.55 to 1.45 of the long side, covering as much of the image as it can."""
    stretch = _log_uniform(rng, 1 / 1.2, 1.2) ** np.array([0.5, -0.5])
    size = max(width, height) * _log_uniform(rng, 0.55, 1.45) * stretch
    start = rng.random(2) * (np.array([width, height]) - size)
    return np.concatenate([start, start + size])


WINDOWS: dict[str, Window] = {
    "InceptionWindow": inception_window,
    "ZoomWindow": zoom_window,
    "WholeImage": whole_image,
}


def visible_share(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    """The share of each of N×4 boxes that lies in the window."""
    inside = np.minimum(boxes[:, 2:], window[2:]) - np.maximum(boxes[:, :2], window[:2])
    return inside.clip(0).prod(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1).clip(1e-9)


def stay_visible(boxes: np.ndarray, window: np.ndarray, least_share: float) -> np.ndarray:
    share = visible_share(boxes, window)
    return (share >= least_share) & (share > 0)


def draw_window(
    draw: Window, width: int, height: int, boxes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A window that shows at least half of some box, or else the whole image."""
    for _ in range(ATTEMPTS):
        window = draw(width, height, rng)
        if not len(boxes) or visible_share(boxes, window).max() >= 0.5:
            return window
    return whole_image(width, height, rng)
