"""What labelling tools, converters and people leave in a dataset."""

import itertools
import json
import re
import shutil

import cv2
import pytest
from dataset_writers import (
    BOTH,
    CLASSES,
    STANDARD,
    TRAIN,
    VAL,
    coco,
    images,
    message,
    replace,
    scenes,
    standard_coco,
    standard_voc,
    standard_yolo,
    write,
    yolo,
)
from PIL import Image

from denet_d2.data.datasets import load_dataset
from denet_d2.data.datasets.class_names import same_classes

every_format = pytest.mark.parametrize("form", STANDARD)
BOX = (10, 20, 42, 50)


def only_box(root):
    ((record,),) = load_dataset(root).splits.values()
    (annotation,) = record["annotations"]
    return annotation["bbox"]


def opencv_extent(centre, size, degrees):
    points = cv2.boxPoints((centre, size, degrees))
    return pytest.approx([*points.min(0), *points.max(0)], abs=1e-3)


@pytest.mark.parametrize("degrees", [0, 30, 90, 200.5])
def test_rotated_boxes_give_their_extent(degrees, tmp_path):
    for name in ("coco", "voc", "rolabelimg"):
        STANDARD.get(name, standard_voc)(tmp_path / name, {"train": VAL})
    attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    turned = f"<cx>26</cx><cy>35</cy><w>32</w><h>30</h><angle>{degrees / 57.29578}</angle>"
    replace(
        tmp_path / "coco/annotations/instances_train.json",
        '"bbox"',
        f'"attributes": {{"rotation": {degrees}}}, "segmentation": [], "bbox"',
    )
    replace(tmp_path / "voc/Annotations/c.xml", "<bnd", f"<attributes>{attribute}</attributes><bnd")
    write(
        tmp_path / "rolabelimg/Annotations/c.xml",
        f"<annotation><object><name>disc</name><robndbox>{turned}</robndbox></object></annotation>",
    )
    for root in tmp_path.iterdir():
        assert only_box(root) == opencv_extent((26, 35), (32, 30), degrees)


def test_the_box_of_an_outline_is_not_rotated_again(tmp_path):
    fields = {"attributes": {"rotation": 30}, "segmentation": [[10, 20, 42, 30, 20, 50]]}
    images(tmp_path, VAL)
    coco(tmp_path / "set.json", VAL, edit=lambda content: content["annotations"][0].update(fields))
    assert only_box(tmp_path) == list(BOX)


@every_format
@pytest.mark.parametrize("corners", [(42, 20, 10, 50), (10, 50, 42, 20), (42, 50, 10, 20)])
def test_boxes_drawn_backwards(form, corners, tmp_path):
    if form == "voc":  # The writer adds 1 to the first corner, but it belongs to the lower one.
        corners = [{10: 11, 20: 21}.get(v, v) - (i < 2) for i, v in enumerate(corners)]
    STANDARD[form](tmp_path, {"train": {"c": [("disc", *corners)]}})
    assert only_box(tmp_path) == pytest.approx(BOX)


@every_format
@pytest.mark.parametrize("box", [(10.5, 20.25, 42.5, 50), (10.125, 20.125, 42.375, 50.625)])
def test_decimal_commas(form, box, tmp_path):
    STANDARD[form](tmp_path, {"train": {"c": [("disc", *box)]}})
    for file in tmp_path.rglob("*.*"):
        if file.suffix != ".jpg":
            comma = r'"\1,\2"' if file.suffix == ".json" else r"\1,\2"
            write(file, re.sub(r"(\d+)\.(\d+)", comma, file.read_text()))
    assert only_box(tmp_path) == pytest.approx(box)


@pytest.mark.parametrize(
    ("form", "file", "old", "new"),
    [
        ("coco", "*.json", '{"images"', '{"info": {"contributor": "Label Studio"}, "images"'),
        ("voc", "*.xml", "<size>", "<owner><name>Label Studio</name></owner><size>"),
    ],
)
def test_label_studio_states_the_size_before_the_exif_turn(form, file, old, new, tmp_path):
    STANDARD[form](tmp_path, {"train": {"c": [("disc", 10, 20, 42, 90)]}})
    exif, photo = Image.Exif(), next(tmp_path.rglob("c.jpg"))
    exif[0x0112] = 6
    Image.new("RGB", (96, 64)).save(photo, exif=exif)
    assert "EXIF" in message(tmp_path)
    replace(next(tmp_path.rglob(file)), old, new)
    assert only_box(tmp_path) == [10, 20, 42, 90]
    Image.new("RGB", (64, 96)).save(photo)
    assert "where its boxes belong is unknown" in message(tmp_path)


def test_label_studio_rows_use_the_ids_in_its_notes(tmp_path):
    images(tmp_path / "images", TRAIN)
    yolo(tmp_path / "labels", TRAIN)
    listed = write(tmp_path / "classes.txt", "\n".join(sorted(CLASSES)))
    categories = [{"id": str(CLASSES.index(name)), "name": name} for name in sorted(CLASSES)]
    write(tmp_path / "notes.json", json.dumps({"categories": categories}))
    assert scenes(load_dataset(tmp_path)) == {"train": TRAIN}
    assert load_dataset(tmp_path, legacy=True).classes == sorted(CLASSES)
    replace(listed, "wedge", "cone")
    assert "differ from notes.json" in message(tmp_path)
    listed.unlink()
    assert scenes(load_dataset(tmp_path)) == {"train": TRAIN}
    write(listed, "\n".join(sorted(CLASSES)))
    for damaged in ("", '{"categories": [{"id": 0}]}'):
        write(tmp_path / "notes.json", damaged)
        assert "in notes.json" in message(tmp_path)


def test_per_class_lists_give_the_splits_when_nothing_else_does(tmp_path):
    standard_voc(tmp_path)
    shutil.rmtree(tmp_path / "ImageSets")
    for name, (split, scene) in itertools.product(["disc", "train"], BOTH.items()):
        lines = (f"{stem}.jpg {1 if name in str(boxes) else -1}" for stem, boxes in scene.items())
        write(tmp_path / f"ImageSets/Main/{name}_{split}.txt", "\n".join(lines))
    assert scenes(load_dataset(tmp_path)) == BOTH
    assert scenes(load_dataset(tmp_path, legacy=True)) == {"train": TRAIN | VAL}


@pytest.mark.parametrize(
    ("folder", "row"),
    [
        ("annotations", "8,12,32,24,1,1,0,0"),
        ("annotations", "0 0.5 0.5 0.2 0.2"),
        ("labelTxt", "8 12 40 12 40 36 8 36 plane 0"),
        ("images", "A caption."),
    ],
)
def test_text_files_that_the_labels_were_converted_from(folder, row, tmp_path):
    standard_yolo(tmp_path)
    for stem in TRAIN:
        write(tmp_path / folder / "train" / f"{stem}.txt", row)
    assert scenes(load_dataset(tmp_path)) == BOTH


def test_a_split_may_be_a_list_of_images(tmp_path):
    images(tmp_path / "images", TRAIN | VAL)
    yolo(tmp_path / "labels", TRAIN | VAL)
    splits = "train: [images/a.jpg, images/b.jpg]\nval: images/c.jpg\n"
    assert scenes(load_dataset(write(tmp_path / "data.yaml", f"{splits}names: {CLASSES}"))) == BOTH


def test_small_polygons_are_not_taken_for_keypoints(tmp_path):
    standard_yolo(tmp_path, {"train": VAL})
    write(tmp_path / "labels/train/c.txt", "0 .75 .5 .875 .625 .75 .75 .625 .625")
    assert only_box(tmp_path) == [60, 32, 84, 48]


def test_whole_image_tags_beside_coco_boxes(tmp_path):
    def drop_boxes(content):
        for annotation in content["annotations"]:
            del annotation["bbox"]

    standard_coco(tmp_path)
    coco(tmp_path / "annotations/labels_train.json", TRAIN, edit=drop_boxes)
    assert scenes(load_dataset(tmp_path)) == BOTH


@pytest.mark.parametrize("name", ["export.zip", "a.tar.gz", "b.7z", "c.RAR", "d.tar"])
def test_archives_are_named(name, tmp_path):
    archive = write(tmp_path / name, "")
    assert f"unpack {name}" in message(tmp_path)
    assert f"{name} is an archive" in message(archive)
    coco(tmp_path / "train.json", TRAIN)
    assert f"unpack {name}" in message(tmp_path)
    images(tmp_path, TRAIN)
    archive.rename(tmp_path / f"val_{name}")
    assert f"val_{name} is not read" in load_dataset(tmp_path).notes[0]


DEEP = "[" * 100_000 + "]" * 100_000
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
ENTITIES = "".join(f'<!ENTITY e{n + 1} "&e{n};&e{n};">' for n in range(60))
EXPLOSIVE = {
    "deep JSON": ("coco", "annotations/instances_val.json", DEEP, "nested too deeply"),
    "deep YAML": ("yolo", "data.yaml", "names: " + DEEP, "nested too deeply"),
    "deep XML": (
        "voc",
        "Annotations/a.xml",
        f"<annotation><object>{'<a>' * 10**5}{'</a>' * 10**5}</object></annotation>",
        "<name> is missing",
    ),
    "entities": (
        "voc",
        "Annotations/a.xml",
        f'<!DOCTYPE a [<!ENTITY e0 "{"x" * 999}">{ENTITIES}]><a>&e60;</a>',
        "XML is broken",
    ),
    "aliased names": ("yolo", "data.yaml", BOMB + "names: *a60", "names must be"),
    "aliased key": ("yolo", "data.yaml", BOMB + "? *a60\n: 1", "YAML is broken"),
} | {
    f"aliased {key}": ("yolo", "data.yaml", f"{BOMB}names: [a]\n{key}: *a60", "a single value")
    for key in ("train", "path", "nc")
}


@pytest.mark.parametrize("case", EXPLOSIVE)
def test_nesting_and_aliases_give_a_message(case, tmp_path):
    form, file, text, words = EXPLOSIVE[case]
    STANDARD[form](tmp_path)
    write(tmp_path / file, text)
    assert any(file in line and words in line for line in message(tmp_path).splitlines())


@every_format
def test_folders_that_link_to_each_other(form, tmp_path):
    STANDARD[form](tmp_path)
    for index in range(12):
        (tmp_path / f"extra{index}").mkdir()
    folders = [path for path in tmp_path.rglob("*") if path.is_dir()]
    for (_, folder), (index, target) in itertools.permutations(enumerate(folders), 2):
        (folder / f"link{index}").symlink_to(target)
    (tmp_path / "itself").symlink_to(tmp_path / "itself")
    dataset = load_dataset(tmp_path)
    assert (scenes(dataset), dataset.notes) == (BOTH, [])
    assert [len(records) for records in dataset.splits.values()] == [2, 1]


@every_format
@pytest.mark.parametrize("name", ["model.safetensors", "last_checkpoint", "predictions.jsonl"])
def test_a_stray_file_hides_no_split(form, name, tmp_path):
    STANDARD[form](tmp_path)
    for folder in {path.parent for path in tmp_path.rglob("c.*")}:
        write(folder / name, "")
    assert scenes(load_dataset(tmp_path)) == BOTH


@every_format
def test_output_folders_are_not_data(form, tmp_path):
    STANDARD[form](tmp_path)
    write(tmp_path / "runs/train/last_checkpoint", "")
    coco(tmp_path / "runs/train/inference/val_coco_format.json", VAL)
    drawn = next(tmp_path.rglob("c.jpg")).parent / "drawn"
    images(drawn, VAL)
    write(drawn / "predictions.jsonl", "")
    dataset = load_dataset(tmp_path)
    assert (scenes(dataset), len(dataset.splits["val"])) == (BOTH, 1)
    assert "output of training or prediction: 2" in dataset.notes[0]


@pytest.mark.parametrize("declared", [True, False])
def test_half_labelled_folder(declared, tmp_path):
    splits = {"train": TRAIN | {"empty": []}, "val": VAL}
    standard_yolo(tmp_path, splits)
    if not declared:
        write(tmp_path / "data.yaml", f"names: {CLASSES}")
    images(tmp_path / "images/train", "wxy")
    assert len(load_dataset(tmp_path).splits["train"]) == 6
    images(tmp_path / "images/train", "z")
    dataset = load_dataset(tmp_path)
    assert scenes(dataset) == splits
    assert "4 of the 7 images of train have no label file" in dataset.notes[0]
    assert len(load_dataset(tmp_path, legacy=True).splits["train"]) == 7


@every_format
def test_classes_that_differ_in_case_are_one_unless_they_are_letters(form, tmp_path):
    letters = ["a", "A", "sign_b", "sign_B"]
    train, val = ["car", "car", "t-shirt", *letters], ["Car", "T-shirt", "T-shirt"]
    splits = {
        split: {split[0]: [(name, *BOX) for name in names]}
        for split, names in (("train", train), ("val", val))
    }
    STANDARD[form](tmp_path, splits, sorted({*train, *val}))
    dataset = load_dataset(tmp_path)
    assert dataset.classes == sorted(["car", "T-shirt", *letters])
    assert [box[0] for box in scenes(dataset)["val"]["v"]] == ["car", "T-shirt", "T-shirt"]
    assert "The classes 'Car' and 'car' are joined as 'car'." in dataset.notes
    if form in ("coco", "voc", "yolo"):
        assert load_dataset(tmp_path, legacy=True).classes == sorted({*train, *val})


def test_other_spellings_of_one_class():
    groups = [
        ["red car", "Red  car.", "\uff52ed car"],
        ["é", "e\u0301"],
        ["2"],
        ["²"],
        ["."],
        [".."],
    ]
    assert same_classes(name for group in groups for name in group) == groups
