"""The predictor."""

from .predictor import Predictor

__all__ = ["Predictor"]
