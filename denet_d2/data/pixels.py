"""Resampling of H×W×3 uint8 RGB images."""

import cv2
import numpy as np


def shrink_towards(image: np.ndarray, long_side: float) -> np.ndarray:
    """Average down to under twice `long_side`, from where bilinear sampling skips no pixel."""
    while max(image.shape[:2]) >= 4 * long_side:  # halving averages too, and is far faster
        image = cv2.resize(image, [(side + 1) // 2 for side in image.shape[1::-1]])
    factor = int(max(image.shape[:2]) / long_side)
    if factor < 2:
        return image
    height, width = (max(round(side / factor), 1) for side in image.shape[:2])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize to `height`×`width` bilinearly, averaging first if it shrinks by half or more."""
    return cv2.resize(shrink_towards(image, max(height, width)), (width, height))


def warp(image: np.ndarray, scale: np.ndarray, shift: np.ndarray, size: int) -> np.ndarray:
    """Scale and shift an image onto a black square, bilinearly.

    Args:
        image: H×W×3, or an H×W mask.
        scale, shift: Each is x, then y. The point p, in pixels, moves to p·scale + shift.
        size: The square's side in pixels.
    """
    # OpenCV counts from the first pixel's centre, and boxes from its corner.
    matrix = np.column_stack([np.diag(scale), shift + (scale - 1) / 2])
    return cv2.warpAffine(image, matrix, (size, size))
