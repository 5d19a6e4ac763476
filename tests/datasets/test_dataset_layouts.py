"""Every tool's layout gives the same boxes."""

import shutil
import unicodedata

import pytest
from dataset_writers import (
    BOTH,
    CLASSES,
    STANDARD,
    TRAIN,
    VAL,
    coco,
    images,
    replace,
    scenes,
    standard_coco,
    standard_voc,
    standard_yolo,
    voc,
    write,
    yolo,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from denet_d2.data.datasets import load_dataset

NAMES = "\n".join(CLASSES)
NAMES_YAML = f"names: {CLASSES}\n"
LAYOUTS = []
every_format = pytest.mark.parametrize("form", STANDARD)


def layout(function):
    """A function that writes BOTH under a root, and may return the path to load."""
    LAYOUTS.append(function)


@layout
def roboflow_coco(root):
    def add_parent(content):
        for category in content["categories"]:
            category["supercategory"] = "disc"
        content["categories"].insert(0, {"id": 0, "name": "disc", "supercategory": "none"})

    for folder, scene in (("train", TRAIN), ("valid", VAL)):
        images(root / folder, scene)
        coco(root / folder / "_annotations.coco.json", scene, edit=add_parent)


@layout
def cvat_coco(root):
    for subset, scene in (("Train", TRAIN), ("Validation", VAL)):
        images(root / "images" / subset, scene)
        coco(root / f"annotations/instances_{subset}.json", scene)


@layout
def fiftyone_coco(root):
    for folder, scene in (("train", TRAIN), ("validation", VAL)):
        images(root / folder / "data", scene)
        coco(root / folder / "labels.json", scene)


@layout
def coco_with_windows_paths_and_text_ids(root):
    def quote(content):
        for image in content["images"]:
            image["id"] = f"image-{image['id']}"
        for box in content["annotations"]:
            box.update(image_id=f"image-{box['image_id']}", category_id=str(box["category_id"]))

    for split, scene in BOTH.items():
        images(root / "photos", scene, ".JPG")
        coco(root / f"{split}.json", scene, file_name="C:\\Users\\me\\{}.jpg", edit=quote)


@layout
def coco_split_after_export(root):
    for split, scene in BOTH.items():
        images(root / "train", scene)
        coco(root / f"my_{split}.json", scene)


@layout
def coco_with_its_other_tasks(root):
    standard_coco(root)
    coco(root / "annotations/person_keypoints_train.json", TRAIN)
    write(root / "annotations/words_val.json", '{"images": [], "annotations": [{"caption": ""}]}')
    write(root / "metrics.json", '{"loss": 1}\n{"loss": 2}\n')


@layout
def voc_devkit(root):
    root /= "VOCdevkit/VOC2007"
    standard_voc(root)
    write(root / "ImageSets/Main/disc_train.txt", "a  1\nb -1\n")
    write(root / "ImageSets/Main/train_val.txt", "c -1\n")
    write(root / "ImageSets/Segmentation/test.txt", "a\n")
    images(root / "SegmentationClass", TRAIN, ".png")
    head = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    replace(root / "Annotations/a.xml", "<object>", f"<object>{head}")


@layout
def voc_given_one_file(root):
    standard_voc(root)
    return root / "Annotations/a.xml"


@layout
def voc_beside_its_images(root):
    for folder, scene in (("fish_train", TRAIN), ("fish_valid", VAL)):
        images(root / folder, scene, ".png")
        voc(root / folder, scene)


@layout
def voc_in_sibling_folders_with_stale_names(root):
    for split, scene in BOTH.items():
        images(root / split / "Fotos", scene)
        voc(root / split / "Kästen", scene)
    replace(root / "train/Kästen/a.xml", "a.jpg", "b.jpg")


@layout
def voc_with_lists_of_paths(root):
    for split, scene in BOTH.items():
        images(root / "images", scene)
        voc(root / "annotations", scene)
        write(root / f"{split}.txt", "".join(f"/home/me/{stem}.jpg\n" for stem in scene))


@layout
def roboflow_yolo(root):
    for folder, scene in (("train", TRAIN), ("valid", VAL)):
        images(root / folder / "images", scene)
        yolo(root / folder / "labels", scene)
    images(root.parent / "train/images", ["of another dataset"])
    write(root / "data.yaml", NAMES_YAML + "train: ../train/images\ntest: ../test/images")
    write(root / "README.roboflow.txt", "Exported in 2024")


@layout
def yolo_with_paths_of_another_machine(root):
    standard_yolo(root)
    paths = "path: /content/gone\ntrain: D:\\sets\\images\\train\nval: [images/val]\ntest:\n"
    write(root / "data.yaml", paths + "names: {2: disc, 0: wedge, 1: block}")


@layout
def yolo_config_kept_elsewhere(root):
    standard_yolo(root / "sets/one")
    paths = "path: ../sets/one\ntrain: images/train\nval: images/val\n"
    return write(root / "configs/one.yml", paths + NAMES_YAML)


@layout
def yolo_project_with_two_datasets(root):
    standard_yolo(root / "one")
    standard_yolo(root / "two", {"test": TRAIN}, ["more", *CLASSES])
    return write(
        root / "one.yaml", "path: one\ntrain: images/train\nval: images/val\n" + NAMES_YAML
    )


@layout
def yolo_with_image_lists(root):
    for split, scene in BOTH.items():
        images(root / "set/images", scene)
        yolo(root / "set/labels", scene)
        write(root / f"set/{split}2024.txt", "".join(f"./images/{stem}.jpg\n" for stem in scene))
    paths = "Train: ../set/train2024.txt\nValidation: ../set/val2024.txt\n"
    return write(root / "configs/data.yaml", paths + NAMES_YAML)


@layout
def darknet(root):
    for name, scene in (("train", TRAIN), ("valid", VAL)):
        images(root / "obj", scene)
        yolo(root / "obj", scene)
        write(root / f"{name}.txt", "".join(f"data/obj/{stem}.jpg\n" for stem in scene))
    return write(root / "obj.names", NAMES)


@layout
def labelimg_with_an_order_per_folder(root):
    for (split, scene), classes in zip(BOTH.items(), (CLASSES, CLASSES[::-1]), strict=True):
        images(root / split, scene)
        yolo(root / split, scene, classes)
        write(root / split / "classes.txt", "\n".join(classes))


@layout
def yolo_with_older_labels_previews_and_some_voc(root):
    standard_yolo(root)
    yolo(root / "labels_old/train", {"a": VAL["c"]})
    voc(root / "xml", VAL)
    images(root / "labels/train/previews", TRAIN)


@layout
def yolo_polygons_and_scores(root):
    standard_yolo(root)
    corners = [10 / 96, 20 / 64, 42 / 96, 30 / 64, 20 / 96, 50 / 64]
    write(root / "labels/val/c.txt", "2 " + " ".join(map(str, corners)))
    replace(root / "labels/train/a.txt", "\n", " 0.9\n")


@layout
def yolo_keypoints(root):
    standard_yolo(root)
    replace(root / "data.yaml", "names:", "kpt_shape: [2, 2]\nnames:")
    replace(root / "labels/val/c.txt", "\n", " 0.2 0.4 0.3 0.5\n")


@pytest.mark.parametrize("build", LAYOUTS)
def test_layout(build, tmp_path):
    root = tmp_path / "set"
    dataset = load_dataset(build(root) or root)
    assert scenes(dataset) == BOTH
    assert sorted(dataset.classes) == sorted(CLASSES)


@every_format
def test_files_from_windows_and_macos(form, tmp_path):
    root = tmp_path / "my_test_photos"
    STANDARD[form](root)
    for file in [path for path in root.rglob("*") if path.is_file()]:
        if file.suffix != ".jpg":
            write(file, "\ufeff" + file.read_text().replace("\n", "\r\n") + "\r\n\r\n")
        write(file.with_name(f"._{file.name}"), "\0\5")
        write(tmp_path / "__MACOSX" / file.relative_to(root), "\0\5")
        file.rename(file.with_suffix(file.suffix.upper()))
    dataset = load_dataset(tmp_path)
    assert (scenes(dataset), dataset.notes) == (BOTH, [])


@every_format
def test_accents_decomposed_by_macos(form, tmp_path):
    STANDARD[form](tmp_path, {"train": {"café": TRAIN["a"]}})
    image = next(tmp_path.rglob("*.jpg"))
    image.rename(image.with_name(unicodedata.normalize("NFD", image.name)))
    assert list(scenes(load_dataset(tmp_path))["train"].values()) == [TRAIN["a"]]


@every_format
def test_links_are_followed_once(form, tmp_path):
    STANDARD[form](tmp_path / "real")
    (tmp_path / "set").mkdir()
    for path in (tmp_path / "real").iterdir():
        (tmp_path / "set" / path.name).symlink_to(path)
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    assert scenes(load_dataset(tmp_path / "set")) == BOTH


@pytest.mark.parametrize("form", ["coco", "yolo", "labelme", "cvat", "csv"])
def test_splits_may_reuse_a_file_name(form, tmp_path):
    splits = {"train": TRAIN, "val": {"a": VAL["c"], "b": []}}
    STANDARD[form](tmp_path, splits)
    (tmp_path / "labels/val/b.txt").unlink(missing_ok=True)
    dataset = load_dataset(tmp_path)
    assert scenes(dataset) == splits
    assert all("/val/" in record["file_name"] for record in dataset.splits["val"])


def test_frames_of_many_videos_keep_their_own_labels(tmp_path):
    write(tmp_path / "classes.txt", NAMES)
    for video in range(20):
        scene = dict.fromkeys(["0", "1"], (("disc", video, 0, 50, 50),))
        images(tmp_path / f"images/{video}", scene)
        yolo(tmp_path / f"labels/{video}", scene)
    records = load_dataset(tmp_path).splits["train"]
    assert len({record["image_id"] for record in records}) == 40
    for record in records:
        video = int(record["file_name"].split("/")[-2])
        assert record["annotations"][0]["bbox"][0] == pytest.approx(video)


def test_a_single_unnamed_split_is_train(tmp_path):
    images(tmp_path / "test/images", TRAIN)
    coco(tmp_path / "test/result.json", TRAIN, file_name="/upload/1/{}.jpg")
    assert scenes(load_dataset(tmp_path / "test")) == {"train": TRAIN}


def test_a_coco_file_gives_its_own_split_and_ids(tmp_path):
    standard_coco(tmp_path, classes=CLASSES[::-1])
    dataset = load_dataset(tmp_path / "annotations/instances_val.json")
    assert scenes(dataset) == {"val": VAL}
    assert dataset.classes == ["disc", "block", "wedge"]
    assert dataset.splits["val"][0]["image_id"] == 0


def test_the_whole_set_beside_its_splits_is_not_merged_into_train(tmp_path):
    standard_coco(tmp_path)
    coco(tmp_path / "all.json", TRAIN | VAL)
    assert scenes(load_dataset(tmp_path)) == BOTH | {"other": TRAIN | VAL}


def test_what_is_left_out_is_said(tmp_path, caplog):
    standard_voc(tmp_path)
    write(tmp_path / "ImageSets/Main/test.txt", "d")
    images(tmp_path / "JPEGImages", "def")
    voc(tmp_path / "Annotations", {"e": VAL["c"]})
    dataset = load_dataset(tmp_path)
    assert scenes(dataset) == BOTH
    assert dataset.notes == caplog.messages
    for words in ("split test is skipped", "Annotations/e.xml", "JPEGImages/f.jpg"):
        assert words in " ".join(dataset.notes)


def test_yaml_class_names_stay_as_typed(tmp_path):
    standard_yolo(tmp_path)
    write(tmp_path / "data.yaml", "names: [no, 010, 1.50]")
    assert load_dataset(tmp_path).classes == ["no", "010", "1.50"]


@st.composite
def boxes(draw, classes):
    x0, y0 = draw(st.integers(0, 370)), draw(st.integers(0, 240))
    x1, y1 = draw(st.integers(x0 + 9, 384)), draw(st.integers(y0 + 9, 256))
    return (draw(st.sampled_from(classes)), x0 / 4, y0 / 4, x1 / 4, y1 / 4)


def names(alphabet):
    return st.text(alphabet, min_size=1, max_size=6).filter(lambda name: name == name.strip(" ."))


@settings(max_examples=25)
@given(data=st.data())
def test_round_trip_through_every_format(data, tmp_path_factory):
    classes = data.draw(st.lists(names("no1 <&:#'é猫"), min_size=1, max_size=4, unique=True))
    stems = names("ab1. _-&%é猫")
    scene = data.draw(st.dictionaries(stems, st.lists(boxes(classes), max_size=3), max_size=4))
    splits = {"train": scene | {"z": [data.draw(boxes(classes))]}}
    root = tmp_path_factory.mktemp("trip")
    for form, writer in STANDARD.items():
        writer(root / form, splits, classes)
        dataset = load_dataset(root / form)
        assert (dataset.format, scenes(dataset)) == (form, splits)
    shutil.rmtree(root)


def test_a_yolo_runs_predictions_are_not_labels(tmp_path):
    standard_yolo(tmp_path)
    (labels,) = tmp_path.rglob("c.txt")
    images(next(tmp_path.rglob("c.jpg")).parent, {"background": []})
    write(tmp_path / "runs/detect/val/labels/background.txt", labels.read_text())
    assert [len(image["annotations"]) for image in load_dataset(tmp_path).splits["val"]] in (
        [0, 1],
        [1, 0],
    )


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    images(tmp_path, {"a": []})
    write(tmp_path / "classes.txt", "hand")
    write(tmp_path / "a.txt", "0 0.7 0.7 0.1 0.1 0.72 0.68 0 0")
    with pytest.raises(ValueError, match="kpt_shape"):
        load_dataset(tmp_path)
