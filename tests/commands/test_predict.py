"""denet predict and Predictor."""

import itertools
import json
import os
import shutil

import cv2
import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from small import assert_same_detections

from denet_d2 import Predictor
from denet_d2.checkpoint import load_weights, read_info
from denet_d2.data import load_dataset
from denet_d2.data.loaders import build_test_loader
from denet_d2.errors import UserError
from denet_d2.evaluation.coco import to_coco
from denet_d2.modeling.build import build_detector


@pytest.fixture(scope="module")
def predictor(run):
    return Predictor(run, "cpu")


@pytest.fixture
def photo(shapes):
    return shapes / "train/images/train0000.jpg"


def rows_of(output):
    return [json.loads(line) for line in output.splitlines()]


def test_a_file_name_that_is_no_text_is_still_printed(denet, run, photo, tmp_path):
    shutil.copy(photo, tmp_path / os.fsdecode(b"caf\xe9.jpg"))
    status, output, _ = denet("predict", run, tmp_path)
    assert status == 0 and "caf\\udce9.jpg: " in output


def test_every_kind_of_image_gives_the_same_boxes(predictor, photo, tmp_path):
    image = Image.open(photo)
    image.save(tmp_path / "upright.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    bgr = np.array(image)[..., ::-1]
    expected = predictor(str(tmp_path / "upright.png"))
    assert expected.image_size == (240, 320) and expected.scores.min() >= predictor.threshold
    for found in predictor(
        [tmp_path / "turned.png", image, bgr, cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)]
    ):
        assert_same_detections(found, expected, 0.01)
    assert predictor([]) == []


@pytest.mark.parametrize(
    "image", [None, [None], np.zeros((9, 9, 3)), np.zeros((3, 9, 9), np.uint8), "absent.jpg"]
)
def test_what_is_no_image_is_an_error(predictor, image):
    with pytest.raises(UserError):
        predictor(image)


def test_a_stream_reads_only_a_little_ahead(predictor):
    taken = itertools.count()
    endless = (np.zeros((8, 8, 3), np.uint8) for _ in taken)
    assert len(list(itertools.islice(predictor.stream(endless), 20))) == 20
    assert next(taken) <= 20 + 4 * predictor.batch_size


def test_the_predictor_agrees_with_the_evaluation_of_train_net(run, awkward, predictor):
    info, records = read_info(run), load_dataset(awkward).splits["train"][:3]
    info.cfg.MODEL.DEVICE = "cpu"
    model = build_detector(info.cfg).eval()
    load_weights(model, info.cfg.MODEL.WEIGHTS, info.classes)
    with torch.no_grad():
        outputs = model(next(iter(build_test_loader(info.cfg, records))))
    for record, output in zip(records, outputs, strict=True):
        expected = output["instances"][output["instances"].scores >= predictor.threshold]
        assert_same_detections(predictor(record["file_name"]), expected, 0.01)


def test_detectron2s_predictor_runs_a_checkpoint(run, photo):
    info = read_info(run)
    info.cfg.merge_from_list(["MODEL.WEIGHTS", str(run / "model_final.pth"), "MODEL.DEVICE", "cpu"])
    stock, bgr = DefaultPredictor(info.cfg), cv2.resize(cv2.imread(str(photo)), (96, 72))
    ours = Predictor.from_model(stock.model, info)(bgr)
    assert_same_detections(stock(bgr)["instances"][: len(ours)], ours)


def test_unreadable_files_are_reported_and_the_rest_are_drawn(denet, run, photo, tmp_path):
    source, out = tmp_path / "in", tmp_path / "in/out"
    (source / "deep").mkdir(parents=True)
    for name in ("a.JPG", "a.png", "deep/a.jpg"):
        shutil.copy(photo, source / name)
    (source / "broken.jpg").write_bytes(photo.read_bytes()[:900])
    (source / "broken.mp4").write_bytes(b"no video")
    (source / "notes.txt").write_text("no image")
    for _ in range(2):
        status, output, messages = denet(
            "predict", run, source, "absent.jpg", "--out", out, "--json"
        )
        assert status == 2 and messages.count("Error") == 3
        assert [row["file"] for row in rows_of(output)] == [
            str(source / name) for name in ("a.JPG", "a.png", "deep/a.jpg")
        ]
    assert (out / "predictions.jsonl").read_text() == output
    assert sorted(str(p.relative_to(out)) for p in out.rglob("*.jpg")) == [
        "a-2.jpg",
        "a.jpg",
        "deep/a.jpg",
    ]
    assert cv2.absdiff(cv2.imread(str(out / "a.jpg")), cv2.imread(str(photo))).max() > 100


def test_pictures_never_replace_their_sources(denet, run, photo, tmp_path):
    shutil.copy(photo, tmp_path)
    for source in (tmp_path, tmp_path / photo.name):
        assert denet("predict", run, source, "--out", tmp_path)[0] == 2
    assert (tmp_path / photo.name).read_bytes() == photo.read_bytes()


def test_a_video_gives_a_row_for_each_frame_and_a_drawn_video(
    denet, run, photo, predictor, tmp_path
):
    frames = [cv2.imread(str(photo)), np.zeros((240, 320, 3), np.uint8)] * 6
    writer = cv2.VideoWriter(
        str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 12, (320, 240)
    )
    for frame in frames:
        writer.write(frame)
    writer.release()
    status, output, _ = denet(
        "predict", run, tmp_path / "clip.avi", "--out", tmp_path / "out", "--json"
    )
    assert status == 0
    for number, (row, found) in enumerate(zip(rows_of(output), predictor(frames), strict=True)):
        assert row["frame"] == number
        np.testing.assert_allclose(
            np.reshape(row["boxes"], (-1, 4)), found.pred_boxes.tensor, atol=0.01
        )
    drawn = cv2.VideoCapture(str(tmp_path / "out/clip.mp4"))
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (12, 12)


def test_coco_results_score_in_pycocotools_what_eval_reports(denet, run, awkward, tmp_path):
    dataset = load_dataset(awkward)
    records = [r | {"image_id": 70 - n} for n, r in enumerate(dataset.splits["test"])]
    labels = to_coco(records, dataset.classes, shapes=False)
    for image, record in zip(labels["images"], records, strict=True):
        image["file_name"] = record["file_name"].rpartition("/")[2]
    for key, entries in [("id", labels["categories"]), ("category_id", labels["annotations"])]:
        for entry in entries:
            entry[key] = 9 - entry[key]
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    options = "--coco", tmp_path / "labels.json", "--threshold", 0, "--no-draw"
    assert denet("predict", run, awkward / "test", "--out", tmp_path, *options)[0] == 0
    ours = json.loads(denet("eval", run, awkward, "--json")[1])
    truth = COCO(tmp_path / "labels.json")
    reference = COCOeval(truth, truth.loadRes(str(tmp_path / "coco_results.json")), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    assert ours["AP"] > 1
    assert [ours["AP"], ours["AP50"], ours["AP75"]] == pytest.approx(
        100 * reference.stats[:3], abs=0.01
    )
