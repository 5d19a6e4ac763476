"""Boxes and labels on images."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from detectron2.structures import Instances
from PIL import Image, ImageColor, ImageDraw, ImageFont

from .fonts import DEFAULT_FONT, font_for

PALETTE = (
    *("#38bdf8", "#fb923c", "#4ade80", "#f472b6", "#facc15", "#a78bfa"),
    *("#2dd4bf", "#f87171", "#a3e635", "#e879f9", "#fcd9a8", "#93a8fd"),
)
_font = cache(ImageFont.truetype)


def class_color(index: int) -> str:
    """The colour of a class, as "#rrggbb"."""
    return PALETTE[index % len(PALETTE)]


def draw_boxes(
    rgb: np.ndarray, boxes: np.ndarray, colors: Sequence[str], labels: Sequence[str]
) -> Image.Image:
    """A picture of H×W×3 uint8 `rgb` with N×4 xyxy `boxes`, in its pixels, and their labels.

    Earlier boxes are drawn over later ones. An empty label draws none.
    """
    image = Image.fromarray(rgb)
    pen = ImageDraw.Draw(image)
    side = min(max(image.size), 2 * min(image.size))  # a panorama is viewed a part at a time
    line, size = max(1, round(side / 320)), max(10, side // 50)
    items = list(zip(boxes.tolist(), colors, labels, strict=True))[::-1]
    for box, color, _ in items:
        pen.rectangle(box, outline=color, width=line)
    for (x, y, _, _), color, label in items:
        if label:
            path = font_for(label)
            text, font = label if path else ascii(label)[1:-1], _font(path or DEFAULT_FONT, size)
            _, top, width, bottom = pen.textbbox((2 * line, 0), text, font)
            height = bottom - top + 2 * line
            x, y = max(min(x, image.width - width), 0), max(y - height, 0)
            pen.rectangle((x, y, x + width, y + height), color)
            pen.text((x + line, y + line - top), text, "black", font)
    return image


def draw_detections(rgb: np.ndarray, found: Instances, classes: list[str]) -> Image.Image:
    """`draw_boxes` for `found`, with any masks. A name that no font has is drawn as its index."""
    indices, scores = found.pred_classes.tolist(), found.scores.tolist()
    names = [classes[index] if font_for(classes[index]) else f"class {index}" for index in indices]
    labels = [f"{name} {score:.2f}" for name, score in zip(names, scores, strict=True)]
    colors = [*map(class_color, indices)]
    if found.has("pred_masks"):
        rgb = rgb.copy()
        for mask, color in zip(found.pred_masks.numpy(), colors, strict=True):
            rgb[mask] = rgb[mask] // 2 + np.array(ImageColor.getrgb(color)) // 2
    return draw_boxes(rgb, found.pred_boxes.tensor.numpy(), colors, labels)
