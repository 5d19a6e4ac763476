"""Registration, the built-in VOC splits and the summary."""

import json

import pytest
from dataset_writers import BOTH, VAL, replace, standard_coco, standard_voc, standard_yolo
from detectron2.data import DatasetCatalog, MetadataCatalog

from denet_d2.data.builtin import VOC_CLASSES, load_voc_split
from denet_d2.data.datasets import load_dataset, register_dataset, small_share, summarize
from denet_d2.errors import UserError


def test_registering_again_replaces_boxes_and_classes(tmp_path):
    standard_coco(tmp_path / "old")
    standard_yolo(tmp_path / "new", {"train": VAL}, ["disc"])
    register_dataset("replaced", tmp_path / "old")
    assert len(DatasetCatalog.get("replaced_train")) == 2
    register_dataset("replaced", tmp_path / "new")
    assert len(DatasetCatalog.get("replaced_train")) == 1
    assert MetadataCatalog.get("replaced_train").thing_classes == ["disc"]


def test_builtin_voc_has_what_the_evaluator_needs():
    metadata = MetadataCatalog.get("denet_voc_2012_trainval")
    assert (metadata.year, metadata.split) == (2012, "trainval")
    assert metadata.dirname.endswith("VOC2012")
    assert (metadata.evaluator_type, len(metadata.thing_classes)) == ("pascal_voc", 20)


def test_builtin_voc_reads_flags_without_decoding(tmp_path):
    standard_voc(tmp_path, {"test": {"007": [("dog", 8, 12, 40, 36)]}})
    replace(tmp_path / "Annotations/007.xml", "</name>", "</name><difficult>1</difficult>")
    (tmp_path / "JPEGImages/007.jpg").write_bytes(b"")
    (record,) = load_voc_split(tmp_path, "test")
    (box,) = record["annotations"]
    assert (record["image_id"], record["height"], record["width"]) == ("007", 64, 96)
    assert (box["bbox"], box["difficult"]) == ([8, 12, 40, 36], 1)
    assert VOC_CLASSES[box["category_id"]] == "dog"


@pytest.mark.parametrize(
    "file", ["ImageSets/Main/val.txt", "Annotations/a.xml", "JPEGImages/a.jpg"]
)
def test_builtin_voc_says_what_to_put_where(file, tmp_path):
    standard_voc(tmp_path, {"val": {"a": [("dog", 8, 12, 40, 36)]}})
    (tmp_path / file).unlink()
    with pytest.raises(UserError, match=f"(?s){file}.*DETECTRON2_DATASETS"):
        load_voc_split(tmp_path, "val")


def test_summary_counts_and_warns(tmp_path):
    standard_yolo(tmp_path, BOTH, ["wedge", "block", "disc", "cone"])
    replace(tmp_path / "data.yaml", "val: images/val", "val: images")
    dataset = load_dataset(tmp_path)
    summary = json.loads(json.dumps(summarize(dataset, 48)))
    train = summary["splits"]["train"]
    assert (train["images"], train["boxes"]) == (2, 3)
    assert train["boxes_per_class"] == {"wedge": 1, "block": 1, "disc": 1, "cone": 0}
    expected = ["67% of the objects", "no box in train: cone", "in train too: 2"]
    for words, warning in zip(expected, summary["warnings"], strict=True):
        assert words in warning
    assert small_share(dataset.splits["train"], 96) == 0
