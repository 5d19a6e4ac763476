"""Faults name their place and cause, and dropped boxes are counted."""

import math

import pytest
from dataset_writers import STANDARD, TRAIN, VAL, coco, images, message, replace, scenes, voc, write
from PIL import Image

from denet_d2.data.datasets import checks, image_check, load_dataset

JSON, XML, TXT = "annotations/instances_train.json", "Annotations/a.xml", "labels/train/a.txt"
every_format = pytest.mark.parametrize("form", STANDARD)


@pytest.mark.parametrize(
    ("form", "file", "old", "new", "words"),
    [
        ("coco", JSON, '"category_id": 1', '"category_id": 77', "annotations[2]: category_id 77"),
        ("coco", JSON, '"image_id": 1', '"image_id": 9', "annotations[2]: image_id 9"),
        ("coco", JSON, "[8, 12,", "[NaN, 12,", "annotations[0]: a bbox value is nan"),
        ("coco", JSON, "[8, 12,", "[", "annotations[0]: bbox must be"),
        ("coco", JSON, '"id": 1, "file', '"id": 0, "file', "images[1]: id 0 is also"),
        ("coco", JSON, '"categories"', '"classes"', '"categories" is missing'),
        ("coco", JSON, '"width": 96', '"width": 48', "says 48x64"),
        ("coco", JSON, '96, "height": 64', '64, "height": 96', "EXIF"),
        ("coco", JSON, "]}]}", "", "JSON is broken"),
        ("voc", XML, "</annotation>", "", "line 4"),
        ("voc", XML, "<xmin>9<", "<xmin>9 px<", "object 1: <xmin> is '9 px'"),
        ("voc", XML, "<xmin>9<", "<xmin>1,250<", "<xmin> is '1,250': write 1250 or 1.250"),
        ("voc", XML, "<name>disc</name>", "", "object 2: <name> is missing"),
        ("voc", XML, "bndbox", "polygon", "object 1: an object needs one <bndbox>"),
        ("voc", XML, "<width>96", "<width>48", "says 48x64"),
        ("voc", "ImageSets/Main/train.txt", "b", "gone", "line 2: the image 'gone' is missing"),
        ("labelme", "train/a.json", '"label": "disc", ', "", "shapes[1]: label is missing"),
        ("labelme", "train/a.json", "[8, 12]", "[8]", "shapes[0]: points must be"),
        ("labelme", "train/a.json", "}]", "", "JSON is broken"),
        ("cvat", "annotations.xml", 'xtl="8"', "", "'a.jpg', shape 1: xtl is missing"),
        ("cvat", "annotations.xml", "</annotations>", "", "XML is broken"),
        ("csv", "train.csv", ";8;", ";;", "line 2: xmin is missing"),
        ("csv", "train.csv", "block", "", "line 2: the class is missing"),
        ("csv", "train.csv", ";8;", ";8;5;", "line 2: it has 7 cells"),
        ("csv", "train.csv", "class", "species", "rename or remove species"),
        ("csv", "train.csv", "xmin", "west", "no box is known among the columns"),
        ("yolo", TXT, "\n2 ", "\n3 ", "line 2: class 3"),
        ("yolo", TXT, "\n2 ", "\n-1 ", "line 2: class -1"),
        ("yolo", TXT, "1 0.25 ", "1 24 ", "line 1: 24 looks like pixels"),
        ("yolo", TXT, "1 0.25 ", "1 nan ", "line 1: a coordinate is 'nan'"),
        ("yolo", TXT, " ", ",", "line 1: expected a class"),
        ("yolo", "data.yaml", "names:", "nc: 4\nnames:", "nc is 4"),
        ("yolo", "data.yaml", "names:", "names: [a]\nnames:", "line 2 repeats the key"),
        ("yolo", "data.yaml", "names:", "names: [", "YAML is broken"),
        ("yolo", "data.yaml", "images/val", "[gone.jpg]", "val: the image 'gone.jpg' is missing"),
    ],
)
def test_fault_names_file_place_and_cause(form, file, old, new, words, tmp_path):
    STANDARD[form](tmp_path)
    replace(tmp_path / file, old, new)
    assert any(file in line and words in line for line in message(tmp_path).splitlines())


@every_format
def test_all_faults_come_at_once(form, tmp_path):
    STANDARD[form](tmp_path)
    a, b, c = (next(tmp_path.rglob(f"{stem}.jpg")) for stem in "abc")
    a.write_bytes(a.read_bytes()[:-500])
    b.unlink()
    c.write_text("<html>")
    text = message(tmp_path)
    for words in ("a.jpg: the image is damaged", "is missing", "c.jpg: not an image"):
        assert words in text


@pytest.mark.parametrize("form", ["coco", "yolo", "labelme", "cvat", "csv"])
def test_another_split_does_not_stand_in_for_a_missing_image(form, tmp_path):
    STANDARD[form](tmp_path, {"train": TRAIN, "val": TRAIN})
    next(tmp_path.rglob("val/a.jpg")).unlink()
    assert "is missing" in message(tmp_path)


def test_two_images_that_fit_equally_are_a_fault(tmp_path):
    images(tmp_path / "day", TRAIN)
    images(tmp_path / "night", TRAIN)
    voc(tmp_path / "xml", TRAIN)
    assert "may be day/a.jpg or night/a.jpg" in message(tmp_path)


def test_two_files_that_label_one_split_twice_are_a_fault(tmp_path):
    STANDARD["coco"](tmp_path)
    coco(tmp_path / "train_small.json", TRAIN)
    assert "that train_small.json labels too" in message(tmp_path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"disc\nblock\nwedge", "numbers the classes differently"),
        (b"wedge\n\nblock\ndisc", "line 2 is blank"),
        (b"wedge\nbl\xf6ck\ndisc", "line 2: the text is not UTF-8"),
    ],
)
def test_doubtful_class_files(text, words, tmp_path):
    STANDARD["yolo"](tmp_path)
    (tmp_path / "classes.txt").write_bytes(text)
    assert words in message(tmp_path)


@pytest.mark.parametrize("form", ["coco", "voc", "labelme", "cvat", "csv"])
def test_fractions_where_pixels_belong(form, tmp_path):
    STANDARD[form](tmp_path, {"train": {"a": [("disc", 0.1, 0.2, 0.5, 0.9)]}})
    assert "not fractions" in message(tmp_path)


def test_corners_where_coco_wants_a_size(tmp_path):
    def to_corners(content):
        for box in content["annotations"]:
            x, y, width, height = box["bbox"]
            box.update(bbox=[x, y, x + width, y + height], area=math.prod(box["bbox"][2:]))

    images(tmp_path, TRAIN)
    assert "x0, y0, x1, y1" in message(coco(tmp_path / "set.json", TRAIN, edit=to_corners))


def test_folders_that_are_no_dataset(tmp_path):
    images(tmp_path, TRAIN)
    assert "does not exist" in message(tmp_path / "typo")
    assert "no labels in a known format" in message(tmp_path)
    assert "not a folder or an annotation file" in message(tmp_path / "a.jpg")
    write(tmp_path / "a.txt", "0 .5 .5 0 0")
    assert "need class names" in message(tmp_path)
    write(tmp_path / "classes.txt", "disc")
    assert "no usable box" in message(tmp_path)


@every_format
def test_boxes_are_clipped_or_dropped_aloud(form, tmp_path):
    flat, outside, across = (5, 5, 5, 20), (100, 5, 120, 20), (-8, 40, 30, 80)
    boxes = [("disc", *box) for box in (flat, flat, outside, across)]
    STANDARD[form](tmp_path, {"train": {"a": boxes}})
    dataset = load_dataset(tmp_path)
    assert scenes(dataset) == {"train": {"a": [("disc", 0, 40, 30, 64)]}}
    for words in ("no width or height: 2", "outside the image: 1", "clipped to the image: 1"):
        assert words in " ".join(dataset.notes)


@every_format
def test_boxes_belong_to_the_upright_image(form, tmp_path):
    STANDARD[form](tmp_path, {"train": VAL})
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (64, 96)).save(next(tmp_path.rglob("c.jpg")), exif=exif)
    assert scenes(load_dataset(tmp_path)) == {"train": VAL}


def test_coco_flags_areas_and_masks_are_kept(tmp_path):
    polygon = [[10, 20, 42, 20, 42, 50]]
    fields = {"bbox": [], "segmentation": polygon, "area": 480, "iscrowd": True}
    images(tmp_path, VAL)
    coco(tmp_path / "set.json", VAL, edit=lambda content: content["annotations"][0].update(fields))
    (box,) = load_dataset(tmp_path).splits["train"][0]["annotations"]
    assert box.items() >= (fields | {"bbox": [10, 20, 42, 50]}).items()


@pytest.fixture
def decoded(monkeypatch):
    paths, read = [], image_check.read_reduced
    monkeypatch.setattr(
        image_check, "read_reduced", lambda *args: paths.append(args[0]) or read(*args)
    )
    return paths


def test_too_many_boxes_are_refused_before_any_decoding(tmp_path, decoded):
    STANDARD["yolo"](tmp_path, {"train": {"a": VAL["c"] * (checks.MAX_BOXES_PER_IMAGE + 1)}})
    assert "20,001 boxes, over the limit of 20,000" in message(tmp_path)
    assert not decoded


def test_each_image_is_decoded_once_and_nothing_is_written(tmp_path, decoded):
    STANDARD["voc"](tmp_path, {"train": TRAIN, "val": VAL, "trainval": TRAIN | VAL})
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert list(load_dataset(tmp_path).splits) == ["train", "val", "trainval"]
    assert len(decoded) == 3
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
