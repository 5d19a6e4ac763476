"""Published datasets, and the folder of quirks that may lie beside them."""

import json
from pathlib import Path

import pytest

from denet_d2.data.datasets import load_dataset
from denet_d2.errors import UserError


def counts(dataset):
    return {
        split: {"images": len(records), "boxes": sum(len(r["annotations"]) for r in records)}
        for split, records in dataset.splits.items()
    }


@pytest.mark.parametrize(
    ("name", "classes", "images"),
    [
        ("coco", 80, {"train": 80, "val": 80}),
        ("bccd", 3, {"train": 205, "val": 87, "test": 72, "trainval": 292}),
        ("aquarium", 7, {"train": 448, "val": 127, "test": 63}),
        ("aquarium/data.yaml", 7, {"train": 448, "val": 127, "test": 63}),
        ("VOC2007", 20, {"train": 2501, "val": 2510, "test": 1000, "trainval": 5011}),
    ],
)
def test_published_dataset(name, classes, images, real_data):
    dataset = load_dataset(real_data / name)
    assert len(dataset.classes) == classes
    assert {split: len(records) for split, records in dataset.splits.items()} == images


@pytest.mark.parametrize("folder", ["cases", "more-cases"])
def test_cases(folder, real_data):
    cases = real_data.parent / folder
    if not cases.is_dir():
        pytest.skip(f"there is no {folder} folder beside the datasets")
    for name, expected in json.loads((cases / "expected.json").read_text()).items():
        if expected.keys() & {"pixels", "predict"}:
            continue
        if "error" in expected:
            with pytest.raises(UserError) as error:
                load_dataset(cases / name)
            assert all(words in str(error.value) for words in expected["error"]), name
            continue
        dataset = load_dataset(cases / name)
        assert sorted(dataset.classes) == expected["classes"], name
        assert counts(dataset) == expected["splits"], name
        for split, key in (("train", "first_box"), ("val", "first_val_box")):
            if first := expected.get(key):
                by_name = {Path(r["file_name"]).name: r for r in dataset.splits[split]}
                box = by_name[first["image"]]["annotations"][0]
                assert dataset.classes[box["category_id"]] == first["class"], name
                assert box["bbox"] == pytest.approx(first["xyxy"], abs=0.01), name
