"""From 16-bit and floating-point pixels to 8 bits."""

from collections.abc import Sequence

import cv2
import numpy as np

# (black, white), or () to scale by the image's depth, or None to choose from the image's values.
ValueRange = Sequence[float] | None

# Values that span less than this share of their depth are stretched.
MIN_SPAN = 0.25
# What rasters fill their gaps with, often without declaring it. Floats also use ±3.4e38.
_FILLS = (-9999, -32767, -32768, -99999, -(2**31), 2**31 - 1, 2**32 - 1)
_MAX_VALUE = 1e30


def to_8_bits(pixels: np.ndarray, value_range: ValueRange = None) -> np.ndarray:
    """Map pixels linearly to uint8, with NaN as black. A uint8 array is returned as it is.

    Args:
        pixels: H×W or H×W×C, of any numeric type.
        value_range: The `(black, white)` that become 0 and 255. None chooses them from `pixels`.
            `()` scales by the depth that the values use (8, 10, 12, ... bits).

    Returns:
        A uint8 array of the same shape.
    """
    if pixels.dtype == np.uint8:
        return pixels
    if value_range is None:
        value_range = range_for(*(extremes(pixels) or (0, 0)))
    if value_range:
        black, white = value_range
        values = _as_floats(pixels)
    else:
        values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
        black = values.min(initial=0)
        peak = values.max() - black
        values -= black
        black, white = 0, 1 if pixels.dtype.kind == "f" and peak < 2 else _full_scale(peak)
    np.fmin(np.fmax(values, black, out=values), white, out=values)  # fmax drops NaN
    values -= black
    values *= 255 / (white - black)
    return values.round(out=values).astype(np.uint8)


def _as_floats(pixels: np.ndarray) -> np.ndarray:
    return pixels.astype(np.result_type(pixels.dtype, np.float32), order="C")


def _full_scale(peak: float) -> int:
    bits = max(int(peak).bit_length(), 8)
    return 2 ** (bits + bits % 2) - 1


def range_for(low: float, high: float) -> tuple[float, float]:
    """The black and white for values from `low` to `high`: those of their depth, if they use it."""
    white = 1 if high <= 1 else _full_scale(high)
    if low == high or (low >= 0 and high - low >= MIN_SPAN * white):
        return float(min(low, 0)), float(white)
    return float(low), float(high)


def extremes(pixels: np.ndarray) -> tuple[float, float] | None:
    """The lowest and highest value of the scene, without no-data values, dead or hot pixels.

    None if the H×W or H×W×C array holds no data.
    """
    values = _as_floats(pixels)
    valid = (values > -_MAX_VALUE) & (values < _MAX_VALUE)
    for fill in _FILLS:
        valid &= values != fill
    if not valid.any():
        return None
    zero, full = values == 0, values == 65535
    below = above = False
    if pixels.ndim == 2 and (zero.any() or full.any()):
        # These are gaps or saturation, if they lie far from all else.
        low, high = _solid_bounds(values, valid & ~zero & ~full)
        below, above = low > 4 * (high - low) > 0, 65535 - high > 4 * (high - low) > 0
        valid &= ~(zero & below) & ~(full & above)
    low, high = _solid_bounds(values, valid)
    # A region of either may be the ground, or an object, so it must differ from the rest.
    margin = (high - low) / 4
    return low - margin * (below and _is_solid(zero)), high + margin * (above and _is_solid(full))


def _is_solid(where: np.ndarray) -> bool:
    return bool((where[1:, 1:] & where[1:, :-1] & where[:-1, 1:] & where[:-1, :-1]).any())


def _solid_bounds(values: np.ndarray, valid: np.ndarray) -> tuple[float, float]:
    """The bounds of the valid values, less far outliers that fill no square of 2×2 pixels."""

    def lowest(signed: np.ndarray) -> float:
        square = np.ones((2, 2), np.uint8)
        return float(cv2.dilate(signed, square, borderType=cv2.BORDER_REFLECT_101).min())

    rising, falling = np.where(valid, values, np.inf), np.where(valid, -values, np.inf)
    low, high = lowest(rising), -lowest(falling)
    if low < high:
        rising[rising < 2 * low - high] = falling[falling < low - 2 * high] = np.inf
    return float(rising.min()), -float(falling.min())
