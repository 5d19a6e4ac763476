"""The predictor, and the frames of videos and cameras for it."""

from .predictor import Predictor
from .sources import read_frames

__all__ = ["Predictor", "read_frames"]
