"""denet predict --labels."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from denet_d2.data import load_dataset
from denet_d2.errors import UserError
from denet_d2.workflows.prediction import predict


@pytest.fixture
def photos(shapes, tmp_path):
    """Two photos of one name, one stored on its side, a blank TIFF, and a video of two frames."""
    folder, scenes = tmp_path / "photos", sorted(shapes.glob("train/images/*"))
    (folder / "day 2").mkdir(parents=True)
    shutil.copy(scenes[0], folder / "classes.jpg")
    shutil.copy(scenes[1], folder / "day 2/a & b.jpg")
    exif = Image.Exif()
    exif[0x0112] = 6
    on_its_side = Image.open(scenes[2]).transpose(Image.Transpose.ROTATE_90)
    on_its_side.save(folder / "day 2/a & b.png", exif=exif)
    Image.new("RGB", (320, 240), (60, 60, 60)).save(folder / "blank.tif")
    codec = cv2.VideoWriter.fourcc(*"FFV1")
    video = cv2.VideoWriter(str(folder / "clip.avi"), codec, 5, (320, 240))
    for scene in scenes[3:5]:
        video.write(cv2.imread(str(scene)))
    video.release()
    return folder


@pytest.mark.parametrize("kind", ["coco", "yolo", "voc"])
def test_the_dataset_reads_back_to_the_same_boxes(kind, denet, run, photos, shapes, tmp_path):
    out = tmp_path / "out"
    for _ in range(2):
        status, output, _ = denet("predict", run, photos, "--out", out, "--labels", kind, "--json")
        assert status == 0
    dataset = load_dataset(out)
    records = {Path(record["file_name"]).name: record for record in dataset.splits["train"]}
    names = ["blank.png", "classes-2.jpg", "clip_000000.jpg", "clip_000001.jpg"]
    names += ["day_2_a_&_b.jpg", "day_2_a_&_b-2.png"]
    assert (dataset.format, sorted(records)) == (kind, sorted(names))
    rows = [json.loads(line) for line in output.splitlines()]
    assert not rows[0]["boxes"] and rows[1]["boxes"]
    for name, row in zip(names, rows, strict=True):
        objects = records[name]["annotations"]
        assert [dataset.classes[one["category_id"]] for one in objects] == row["labels"]
        np.testing.assert_allclose([one["bbox"] for one in objects], row["boxes"], atol=0.02)
    scenes = sorted(shapes.glob("train/images/*"))
    assert Path(records[names[1]]["file_name"]).read_bytes() == scenes[0].read_bytes()
    assert np.array_equal(Image.open(records[names[-1]]["file_name"]), Image.open(scenes[2]))
    texts = [path.read_bytes() for path in out.rglob("*") if path.is_file()]
    assert any(b"model-labelled" in text for text in texts)


def test_pycocotools_reads_the_coco_file(run, photos, tmp_path):
    rows = []
    predict(run, photos, tmp_path / "out", labels="coco", report=rows.append)
    coco = COCO(tmp_path / "out/annotations/instances_train.json")
    assert {"info", "licenses"} <= coco.dataset.keys()
    assert min(coco.imgs) == min(coco.cats) == min(coco.anns) == 1
    for id, row in enumerate(rows, 1):
        assert (tmp_path / "out/images/train" / coco.imgs[id]["file_name"]).is_file()
        boxes = [one["bbox"] for one in coco.imgToAnns[id]]
        xyxy = [[x, y, x + width, y + height] for x, y, width, height in boxes]
        np.testing.assert_allclose(xyxy, row["boxes"], atol=0.02)


@pytest.mark.parametrize(("kind", "label"), [("yolo", "labels/*.txt"), ("voc", "Annotations/*")])
def test_a_corrected_label_stays_with_its_image(kind, label, run, shapes, tmp_path):
    first, second, out = tmp_path / "first", tmp_path / "second", tmp_path / "out"
    for folder, split in ((first, "val"), (second, "test")):
        folder.mkdir()
        for number, name in enumerate("ab"):
            shutil.copy(shapes / f"{split}/images/{split}000{number}.jpg", folder / f"{name}.jpg")
    predict(run, first, out, labels=kind)
    corrected = min(out.glob(label))
    corrected.write_text("a person's")
    assert not predict(run, second, out, labels=kind).errors
    assert corrected.read_text() == "a person's"
    assert next(out.rglob("a.jpg")).read_bytes() == (first / "a.jpg").read_bytes()
    assert next(out.rglob("b.jpg")).read_bytes() == (second / "b.jpg").read_bytes()


@pytest.mark.parametrize(
    ("earlier", "changed", "kind"),
    [
        ("coco", "annotations/instances_train.json", "coco"),
        ("yolo", "labels/classes.txt", "yolo"),
        ("yolo", "labels/val0000.txt", "coco"),
        (None, "labels/other.txt", "yolo"),
    ],
)
def test_labels_go_nowhere_near_a_persons(earlier, changed, kind, run, shapes, tmp_path):
    if earlier:
        predict(run, shapes / "val/images", tmp_path, labels=earlier)
    (tmp_path / changed).parent.mkdir(exist_ok=True)
    (tmp_path / changed).write_text("a person's")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(UserError):
        predict(run, shapes / "test/images", tmp_path, labels=kind)
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / changed).read_text() == "a person's"
