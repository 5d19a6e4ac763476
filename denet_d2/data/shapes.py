"""A generated dataset of coloured shapes on clutter, for the demo."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..files import OutputFolder

CLASSES = ("box", "disc", "triangle")
WIDTH, HEIGHT = 320, 240


def _color(rng: np.random.Generator, low: int, high: int) -> tuple[int, ...]:
    return tuple(rng.integers(low, high, 3).tolist())


def draw_scene(rng: np.random.Generator) -> tuple[Image.Image, str]:
    """An image and its YOLO labels."""
    blotches = Image.fromarray(rng.integers(20, 110, (6, 8, 3), dtype=np.uint8))
    image = blotches.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    pen, rows = ImageDraw.Draw(image), []
    for _ in range(6):
        pen.line((rng.random(4) * (WIDTH, HEIGHT, WIDTH, HEIGHT)).tolist(), _color(rng, 60, 200), 2)
    covered = np.zeros((HEIGHT, WIDTH), dtype=bool)
    for _ in range(rng.integers(2, 8)):
        width, height = rng.integers(36, 110, 2).tolist()
        x, y = int(rng.integers(WIDTH - width)), int(rng.integers(HEIGHT - height))
        if covered[y : y + height, x : x + width].mean() > 0.1:
            continue
        covered[y : y + height, x : x + width] = True
        kind, color = int(rng.integers(len(CLASSES))), _color(rng, 120, 256)
        right, bottom = x + width - 1, y + height - 1
        if CLASSES[kind] == "triangle":
            pen.polygon([(x, bottom), (right, bottom), ((x + right) / 2, y)], color)
        else:
            (pen.rectangle if CLASSES[kind] == "box" else pen.ellipse)((x, y, right, bottom), color)
        center = (x + width / 2) / WIDTH, (y + height / 2) / HEIGHT
        rows.append(f"{kind} {center[0]} {center[1]} {width / WIDTH} {height / HEIGHT}\n")
    return image, "".join(rows)


def write_shapes(folder: Path, split_sizes: dict[str, int]) -> None:
    """Write so many images for each split, in YOLO's layout. They are the same every time."""
    rng, files = np.random.default_rng(0), {"classes.txt": ("\n".join(CLASSES) + "\n").encode()}
    for split, count in split_sizes.items():
        for number in range(count):
            image, labels = draw_scene(rng)
            image.save(jpeg := io.BytesIO(), "JPEG", quality=90)
            files[f"{split}/images/{split}{number:04d}.jpg"] = jpeg.getvalue()
            files[f"{split}/labels/{split}{number:04d}.txt"] = labels.encode()
    new = {
        name: content
        for name, content in files.items()
        if not (folder / name).is_file() or (folder / name).read_bytes() != content
    }
    out = OutputFolder(folder, "demo")
    out.check(*new)
    for name, content in new.items():
        out.write(name, content, durable=False)
