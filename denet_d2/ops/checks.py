"""Argument checks that the ops share."""

from numbers import Integral

from torch import Tensor

# The most cells in a map, and the most results for an image. csrc/calls.h has the same limit.
MAX_COUNT = 2**24


def check_count(name: str, value: int, maximum: int | None = MAX_COUNT) -> None:
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, got {value}")
    if maximum is not None and value > maximum:
        raise ValueError(f"{name} must be at most {maximum}, got {value}")


def check_fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {value}")


def check_floating(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must be floating point, got {tensor.dtype}")


def check_companion(name: str, tensor: Tensor, shape: tuple[int, ...], main: Tensor) -> None:
    """Checks a tensor whose shape and device follow from the op's main input."""
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(tensor.shape)}")
    if tensor.device != main.device:
        raise ValueError(f"{name} must be on {main.device}, got {tensor.device}")
