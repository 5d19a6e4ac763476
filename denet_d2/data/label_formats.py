"""The text of model-labelled datasets, as CVAT, Label Studio and labelImg import them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import yaml

MARK = "model-labelled by denet predict"


class LabelledImage(NamedTuple):
    """An image of the dataset, with its size in pixels."""

    name: str  # of the file, without folders
    height: int
    width: int
    objects: list[tuple[int, list[float]]]  # class index, and xyxy in pixels


@dataclass(frozen=True)
class LabelFormat:
    """File names are relative to the dataset's folder."""

    classes: list[str]
    images: ClassVar[str]  # the folder for images
    entries: ClassVar[tuple[str, ...]]  # all that the dataset's folder holds

    def label_name(self, stem: str) -> str | None:
        """The file for the labels of one image, if each has its own."""
        return None

    def label_text(self, image: LabelledImage) -> str:
        """The content of the file that `label_name` names."""
        raise NotImplementedError

    def class_files(self) -> dict[str, str]:
        """The text, by name, of the files that depend only on the classes."""
        return {}

    def index_files(self, images: list[LabelledImage], folder: Path) -> dict[str, str]:
        """The text, by name, of the files to write into `folder` after all `images`."""
        return {}


class Coco(LabelFormat):
    """One JSON file, with ids from 1."""

    images, entries = "images/train", ("images", "annotations")

    def index_files(self, images: list[LabelledImage], folder: Path) -> dict[str, str]:
        objects = ((id, *one) for id, image in enumerate(images, 1) for one in image.objects)
        content = {
            "info": {"description": MARK},
            "licenses": [],
            "categories": [
                {"id": id, "name": name, "supercategory": ""}
                for id, name in enumerate(self.classes, 1)
            ],
            "images": [
                {"id": id, "file_name": image.name, "height": image.height, "width": image.width}
                for id, image in enumerate(images, 1)
            ],
            "annotations": [
                {
                    "id": id,
                    "image_id": image_id,
                    "category_id": index + 1,
                    "bbox": [round(value, 2) for value in (x0, y0, x1 - x0, y1 - y0)],
                    "area": round((x1 - x0) * (y1 - y0), 2),
                    "iscrowd": 0,
                    "segmentation": [],
                }
                for id, (image_id, index, (x0, y0, x1, y1)) in enumerate(objects, 1)
            ],
        }
        return {"annotations/instances_train.json": json.dumps(content)}


class Yolo(LabelFormat):
    """A text file for each image, with centres and sizes as shares of the image's sides."""

    images, entries = "images", ("images", "labels", "classes.txt", "data.yaml")

    def label_name(self, stem: str) -> str:
        return f"labels/{stem}.txt"

    def label_text(self, image: LabelledImage) -> str:
        width, height = image.width, image.height
        return "".join(
            f"{index} {(x0 + x1) / 2 / width:.7f} {(y0 + y1) / 2 / height:.7f} "
            f"{(x1 - x0) / width:.7f} {(y1 - y0) / height:.7f}\n"
            for index, (x0, y0, x1, y1) in image.objects
        )

    def class_files(self) -> dict[str, str]:
        names = "".join(f"{name}\n" for name in self.classes)
        config = {"train": self.images, "names": dict(enumerate(self.classes))}
        return {
            "classes.txt": names,  # for Label Studio
            "labels/classes.txt": names,  # for labelImg
            "data.yaml": f"# {MARK}\n" + yaml.safe_dump(config, allow_unicode=True),
        }


class Voc(LabelFormat):
    """An XML file for each image."""

    images, entries = "JPEGImages", ("JPEGImages", "Annotations", "ImageSets", "labelmap.txt")

    def label_name(self, stem: str) -> str:
        return f"Annotations/{stem}.xml"

    def label_text(self, image: LabelledImage) -> str:
        root = Element("annotation")
        size = {"width": image.width, "height": image.height, "depth": 3}
        _add(root, folder=self.images, filename=image.name, source={"annotation": MARK}, size=size)
        for index, (x0, y0, x1, y1) in image.objects:
            # VOC counts pixels from 1, and a box includes both ends.
            corners = {"xmin": x0 + 1, "ymin": y0 + 1, "xmax": x1, "ymax": y1}
            box = {tag: round(value, 2) for tag, value in corners.items()}
            _add(SubElement(root, "object"), name=self.classes[index], difficult=0, bndbox=box)
        indent(root)
        return tostring(root, "unicode") + "\n"

    def class_files(self) -> dict[str, str]:
        return {"labelmap.txt": "".join(f"{name}:::\n" for name in self.classes)}

    def index_files(self, images: list[LabelledImage], folder: Path) -> dict[str, str]:
        stems = sorted(path.stem for path in folder.glob("Annotations/[!.]*.xml"))
        return {"ImageSets/Main/train.txt": "".join(f"{stem}\n" for stem in stems)}


def _add(parent: Element, **children: Any) -> None:
    for tag, value in children.items():
        child = SubElement(parent, tag)
        if isinstance(value, dict):
            _add(child, **value)
        else:
            child.text = str(value)


FORMATS: dict[str, type[LabelFormat]] = {"coco": Coco, "yolo": Yolo, "voc": Voc}
