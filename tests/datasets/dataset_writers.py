"""Writes small datasets. A scene maps an image's stem to its boxes: (class, x0, y0, x1, y1)."""

import csv
import io
import json
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import pytest
import yaml
from PIL import Image

from denet_d2.data.datasets import load_dataset
from denet_d2.errors import UserError

WIDTH, HEIGHT = 96, 64
CLASSES = ["wedge", "block", "disc"]
TRAIN = {"a": [("block", 8, 12, 40, 36), ("disc", 56, 28, 88, 56)], "b": [("wedge", 20, 8, 60, 48)]}
VAL = {"c": [("disc", 10, 20, 42, 50)]}
BOTH = {"train": TRAIN, "val": VAL}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def replace(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    write(path, text.replace(old, new))


def images(folder, scene, suffix=".jpg"):
    folder.mkdir(parents=True, exist_ok=True)
    for stem in scene:
        noise = np.random.default_rng([*stem.encode()]).integers(
            256, size=(HEIGHT, WIDTH, 3), dtype=np.uint8
        )
        Image.fromarray(noise).save(folder / f"{stem}{suffix}")


def coco(path, scene, classes=CLASSES, file_name="{}.jpg", edit=lambda content: None):
    content = {
        "images": [
            {"id": index, "file_name": file_name.format(stem), "width": WIDTH, "height": HEIGHT}
            for index, stem in enumerate(scene)
        ],
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes, 1)],
        "annotations": [
            {
                "image_id": index,
                "category_id": classes.index(name) + 1,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
            }
            for index, boxes in enumerate(scene.values())
            for name, x0, y0, x1, y1 in boxes
        ],
    }
    edit(content)
    return write(path, json.dumps(content))


def voc(folder, scene):
    for stem, boxes in scene.items():
        objects = "".join(
            f"<object><name>{escape(name)}</name><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
            f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
            for name, x0, y0, x1, y1 in boxes
        )
        write(
            folder / f"{stem}.xml",
            f"<annotation><filename>{escape(stem)}.jpg</filename><size><width>{WIDTH}</width>"
            f"<height>{HEIGHT}</height></size>\n{objects}</annotation>",
        )


def yolo(folder, scene, classes=CLASSES):
    for stem, boxes in scene.items():
        rows = (
            f"{classes.index(name)} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT} "
            f"{(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}\n"
            for name, x0, y0, x1, y1 in boxes
        )
        write(folder / f"{stem}.txt", "".join(rows))


def standard_coco(root, splits=BOTH, classes=CLASSES):
    for split, scene in splits.items():
        images(root / split, scene)
        coco(root / f"annotations/instances_{split}.json", scene, classes)


def standard_voc(root, splits=BOTH, classes=CLASSES):
    for split, scene in splits.items():
        images(root / "JPEGImages", scene)
        voc(root / "Annotations", scene)
        write(root / f"ImageSets/Main/{split}.txt", "\n".join(scene))


def standard_yolo(root, splits=BOTH, classes=CLASSES):
    for split, scene in splits.items():
        images(root / "images" / split, scene)
        yolo(root / "labels" / split, scene, classes)
    config = {split: f"images/{split}" for split in splits} | {"names": classes}
    write(root / "data.yaml", yaml.safe_dump(config))


def labelme(path, shapes):
    content = {"shapes": shapes, "imagePath": f"{path.stem}.jpg", "imageData": None}
    return write(path, json.dumps(content | {"imageHeight": HEIGHT, "imageWidth": WIDTH}))


def standard_labelme(root, splits=BOTH, classes=CLASSES):
    for split, scene in splits.items():
        images(root / split, scene)
        for stem, boxes in scene.items():
            shapes = [
                {"label": name, "shape_type": "rectangle", "points": [box[:2], box[2:]]}
                for name, *box in boxes
            ]
            labelme(root / split / f"{stem}.json", shapes)


def cvat(root, body, meta=""):
    return write(root / "annotations.xml", f"<annotations><meta>{meta}</meta>{body}</annotations>")


def standard_cvat(root, splits=BOTH, classes=CLASSES):
    body = ""
    for split, scene in splits.items():
        images(root / "images" / split, scene)
        for stem, boxes in scene.items():
            size = f'width="{WIDTH}" height="{HEIGHT}"'
            body += f'<image name={quoteattr(stem + ".jpg")} subset="{split}" {size}>'
            for name, x0, y0, x1, y1 in boxes:
                body += (
                    f'<box label={quoteattr(name)} xtl="{x0}" ytl="{y0}" xbr="{x1}" ybr="{y1}"/>'
                )
            body += "</image>\n"
    labels = "".join(f"<label><name>{escape(name)}</name></label>" for name in classes)
    cvat(root, body, f"<project><labels>{labels}</labels></project>")


def standard_csv(root, splits=BOTH, classes=CLASSES):
    for split, scene in splits.items():
        images(root / split, scene)
        rows = [(f"{stem}.jpg", *box) for stem, boxes in scene.items() for box in boxes or [()]]
        header = ("filename", "class", "xmin", "ymin", "xmax", "ymax")
        csv.writer(text := io.StringIO(), delimiter=";", lineterminator="\n").writerows(
            [header, *rows]
        )
        write(root / f"{split}.csv", text.getvalue())


STANDARD = {
    "coco": standard_coco,
    "voc": standard_voc,
    "yolo": standard_yolo,
    "labelme": standard_labelme,
    "cvat": standard_cvat,
    "csv": standard_csv,
}


def message(path, **options):
    with pytest.raises(UserError) as error:
        load_dataset(path, **options)
    return str(error.value)


def scenes(dataset):
    """What was loaded, in the form that the writers take."""
    return {
        split: {
            Path(record["file_name"]).stem: [
                (dataset.classes[box["category_id"]], *(round(value, 4) for value in box["bbox"]))
                for box in record["annotations"]
            ]
            for record in records
        }
        for split, records in dataset.splits.items()
    }
