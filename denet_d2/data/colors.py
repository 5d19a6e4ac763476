"""Colour jitter as 3×4 matrices on R, G, B and 1."""

import cv2
import numpy as np

LUMA = np.array([0.299, 0.587, 0.114])


def draw_color_jitter(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Draw a random change of brightness, contrast and saturation.

    Args:
        image: H×W×3 uint8 RGB. Contrast is scaled about its mean grey.
        strength: Each of the three factors is uniform in 1 ± `strength`.

    Returns:
        A 3×4 matrix that maps (R, G, B, 1) to the new R, G and B, as `cv2.transform` takes it.
    """
    brightness, contrast, saturation = rng.uniform(1 - strength, 1 + strength, 3)
    mix = saturation * np.eye(3) + (1 - saturation) * LUMA
    grey = np.full(3, (1 - contrast) * (LUMA @ cv2.mean(image)[:3]))
    return brightness * np.column_stack([contrast * mix, grey])
