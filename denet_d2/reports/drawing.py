"""Boxes and labels on images."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np
from detectron2.structures import Instances
from PIL import Image, ImageColor, ImageDraw, ImageFont

PALETTE = (
    *("#38bdf8", "#fb923c", "#4ade80", "#f472b6", "#facc15", "#a78bfa"),
    *("#2dd4bf", "#f87171", "#a3e635", "#e879f9", "#fcd9a8", "#93a8fd"),
)


def class_color(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has only Latin letters.
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)


def draw_boxes(
    rgb: np.ndarray, boxes: np.ndarray, colors: Sequence[str], labels: Sequence[str]
) -> Image.Image:
    """Earlier boxes are drawn over later ones. An empty label draws none."""
    image = Image.fromarray(rgb)
    pen = ImageDraw.Draw(image)
    line, font = max(1, round(max(image.size) / 320)), _font(max(10, max(image.size) // 50))
    items = list(zip(boxes.tolist(), colors, labels, strict=True))[::-1]
    for box, color, _ in items:
        pen.rectangle(box, outline=color, width=line)
    for (x, y, _, _), color, label in items:
        if label:
            *_, width, height = pen.textbbox((2 * line, line), label, font)
            x, y = max(min(x, image.width - width), 0), max(y - height, 0)
            pen.rectangle((x, y, x + width, y + height), color)
            pen.text((x + line, y), label, "black", font)
    return image


def draw_detections(rgb: np.ndarray, found: Instances, classes: list[str]) -> Image.Image:
    indices, scores = found.pred_classes.tolist(), found.scores.tolist()
    labels = [f"{classes[index]} {score:.2f}" for index, score in zip(indices, scores, strict=True)]
    colors = [*map(class_color, indices)]
    if found.has("pred_masks"):
        rgb = rgb.copy()
        for mask, color in zip(found.pred_masks.numpy(), colors, strict=True):
            rgb[mask] = rgb[mask] // 2 + np.array(ImageColor.getrgb(color)) // 2
    return draw_boxes(rgb, found.pred_boxes.tensor.numpy(), colors, labels)
