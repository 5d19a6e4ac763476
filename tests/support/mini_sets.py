"""The generated shapes in the official layouts of COCO and of Pascal VOC 2012's test set."""

import json
import shutil
from pathlib import Path

import numpy as np
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from denet_d2.data import load_dataset


def _coco_object(annotation):
    x0, y0, x1, y1 = annotation["bbox"]
    points = np.linspace((x0 + 1, y0 + 1, 2), (x1 - 1, y1 - 1, 2), 17).round()
    return {
        "bbox": [x0, y0, x1 - x0, y1 - y0],
        "area": (x1 - x0) * (y1 - y0),
        "category_id": annotation["category_id"] + 1,
        "iscrowd": 0,
        "segmentation": [[x0, y1, x1, y1, (x0 + x1) / 2, y0]],
        "keypoints": points.flatten().tolist(),
        "num_keypoints": 17,
    }


def _write_coco(root, name, records):
    (root / name).mkdir(parents=True)
    images, objects = [], []
    for number, record in enumerate(records, 1):
        file = Path(shutil.copy(record["file_name"], root / name)).name
        images.append({"id": number, "file_name": file, "height": 240, "width": 320})
        objects += [_coco_object(a) | {"image_id": number} for a in record["annotations"]]
    objects = [entry | {"id": number} for number, entry in enumerate(objects, 1)]
    things = [{"id": c["id"], "name": c["name"]} for c in COCO_CATEGORIES if c["isthing"]]
    unlabelled = {"info": {}, "images": images, "categories": things}
    people = [entry | {"category_id": 1} for entry in objects]
    files = {
        f"instances_{name}": unlabelled | {"annotations": objects},
        f"person_keypoints_{name}": unlabelled | {"annotations": people, "categories": things[:1]},
    }
    (root / "annotations").mkdir(exist_ok=True)
    for stem, content in (
        {"image_info_test-dev2017": unlabelled} if "test" in name else files
    ).items():
        (root / f"annotations/{stem}.json").write_text(json.dumps(content))


def write_mini_sets(root, shapes):
    splits = load_dataset(shapes).splits
    for split, records in splits.items():
        _write_coco(root / "coco", f"{split}2017", records[:3])
    shutil.copytree(root / "coco/test2017", root / "VOC2012/JPEGImages")
    (root / "VOC2012/ImageSets/Main").mkdir(parents=True)
    (root / "VOC2012/ImageSets/Main/test.txt").write_text("test0000\ntest0001\n")
