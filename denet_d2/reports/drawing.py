"""The reports draw as `Predictor.draw` does."""

from ..inference.drawing import class_color, draw_boxes

__all__ = ["class_color", "draw_boxes"]
