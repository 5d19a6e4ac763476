"""Several datasets as one, and skipping broken images."""

import pytest
from dataset_writers import BOTH, STANDARD, TRAIN, VAL, images, message, replace, scenes
from PIL import Image

from denet_d2.data.datasets import load_dataset


def test_classes_and_splits_are_joined_by_name(tmp_path):
    more = {"d": [("Disc", 1, 2, 30, 40), ("cone", 5, 5, 20, 20)]}
    STANDARD["coco"](tmp_path / "one")
    STANDARD["yolo"](tmp_path / "two", {"valid": more}, ["cone", "Disc"])
    STANDARD["voc"](tmp_path / "three", {"trainval": {"e": VAL["c"]}, "test": {"f": VAL["c"]}})
    dataset = load_dataset([tmp_path / "one", str(tmp_path / "two"), tmp_path / "three"])
    assert (dataset.classes, dataset.format) == (
        ["wedge", "block", "disc", "cone"],
        "coco+yolo+voc",
    )
    assert scenes(dataset) == {
        "train": TRAIN | {"e": VAL["c"]},
        "val": VAL | {"d": [("disc", 1, 2, 30, 40), ("cone", 5, 5, 20, 20)]},
        "test": {"f": VAL["c"]},
    }
    assert [record["image_id"] for record in dataset.splits["train"]] == [1, 2, 3]
    assert "three has no train split, so its trainval joins train." in dataset.notes


def test_no_image_is_labelled_twice(tmp_path):
    STANDARD["coco"](tmp_path)
    train, val = (tmp_path / f"annotations/instances_{split}.json" for split in BOTH)
    assert scenes(load_dataset([train, val, val])) == BOTH
    assert "both label" in message([tmp_path, val])


@pytest.mark.parametrize("form", STANDARD)
def test_broken_images_are_skipped_and_listed(form, tmp_path):
    broken = dict.fromkeys(["cut", "gone"], TRAIN["a"])
    STANDARD[form](tmp_path, {"train": TRAIN | broken, "val": VAL})
    cut, gone = (next(tmp_path.rglob(f"{stem}.jpg")) for stem in broken)
    cut.write_bytes(cut.read_bytes()[:-500])
    gone.unlink()
    dataset = load_dataset(tmp_path, skip_broken=True)
    assert scenes(dataset) == BOTH
    for stem in broken:
        assert any("Skipped as broken" in note and stem in note for note in dataset.notes)


def test_only_a_few_images_and_no_labels_are_skipped(tmp_path):
    many = dict.fromkeys(map(str, range(11)), VAL["c"])
    STANDARD["voc"](tmp_path, {"train": TRAIN | many})
    for stem in many:
        Image.new("RGB", (50, 50)).save(tmp_path / f"JPEGImages/{stem}.jpg")
    assert "too many to skip" in message(tmp_path, skip_broken=True)
    images(tmp_path / "JPEGImages", "0")
    assert set(scenes(load_dataset(tmp_path, skip_broken=True))["train"]) == {"a", "b", "0"}
    replace(tmp_path / "Annotations/a.xml", "<xmin>9", "<xmin>nine")
    assert "1 fault" in message(tmp_path, skip_broken=True)


def test_a_split_whose_images_are_all_skipped_is_left_out(tmp_path):
    STANDARD["coco"](tmp_path, BOTH | {"test": {"d": VAL["c"]}})
    (tmp_path / "test/d.jpg").write_bytes(b"")
    assert scenes(load_dataset(tmp_path, skip_broken=True)) == BOTH
