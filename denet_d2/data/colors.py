"""Colour changes as 3×4 matrices on R, G, B and 1. A GPU applies those of a whole batch at once.

A tint is a row of 16: a region's x0, y0, x1, y1, and its matrix. The black border has none.
"""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

LUMA = np.array([0.299, 0.587, 0.114])


def draw_color_change(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Scales brightness, contrast and saturation of an RGB image by up to ±`strength`."""
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, 3)
    mix = saturation * np.eye(3) + (1 - saturation) * LUMA
    grey = np.full(3, (1 - contrast) * (LUMA @ cv2.mean(image)[:3]))
    return brightness * np.column_stack([contrast * mix, grey])


def to_tints(region: np.ndarray, change: np.ndarray, image_format: str) -> np.ndarray:
    """1×16, for pixels in that format."""
    change = change[::-1, [2, 1, 0, 3]] if image_format == "BGR" else change
    return np.append(region, change)[None]


def apply_tints(images: Tensor, tints: Sequence[np.ndarray]) -> Tensor:
    """To B×H×W×3 uint8 images, without waiting for their device."""
    padded = np.zeros((max(map(len, tints)), len(tints), 1, 1, 16), np.float32)
    for index, own in enumerate(tints):
        padded[: len(own), index, 0, 0] = own
    ys, xs = (torch.arange(side, device=images.device) + 0.5 for side in images.shape[1:3])
    ys = ys[:, None]
    for layer in torch.from_numpy(padded).to(images.device, non_blocking=True):
        x0, y0, x1, y1 = layer[..., :4].unbind(-1)
        inside = ((x0 <= xs) & (xs < x1)) & ((y0 <= ys) & (ys < y1))
        *factors, changed = layer[..., 4:].unflatten(-1, (3, 4)).unbind(-1)
        for factor, channel in zip(factors, images.split(1, 3), strict=True):
            changed = changed.addcmul(factor, channel)
        images = torch.where(inside[..., None], changed.round_().clamp_(0, 255).byte(), images)
    return images
