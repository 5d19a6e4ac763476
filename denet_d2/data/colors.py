"""Colour jitter as 3×4 matrices on R, G, B and 1."""

import cv2
import numpy as np

LUMA = np.array([0.299, 0.587, 0.114])


def draw_color_jitter(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Scales brightness, contrast and saturation of an RGB image by up to ±`strength`."""
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, 3)
    mix = saturation * np.eye(3) + (1 - saturation) * LUMA
    grey = np.full(3, (1 - contrast) * (LUMA @ cv2.mean(image)[:3]))
    return brightness * np.column_stack([contrast * mix, grey])
