"""denet predict and Predictor."""

import csv
import itertools
import json
import os
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import torch
from detectron2.engine import DefaultPredictor
from detectron2.structures import Boxes, Instances
from PIL import Image, ImageSequence
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from small import assert_same_detections

from denet_d2 import Predictor
from denet_d2.checkpoint import load_weights, read_info
from denet_d2.data import load_dataset
from denet_d2.data.loaders import InferenceBatches
from denet_d2.errors import UserError
from denet_d2.evaluation.coco import to_coco
from denet_d2.inference import fonts
from denet_d2.inference.drawing import draw_boxes, draw_detections
from denet_d2.inference.selection import Selection
from denet_d2.inference.sources import find_files
from denet_d2.modeling.build import build_detector
from denet_d2.workflows.demo import demo
from denet_d2.workflows.prediction import predict
from denet_d2.workflows.result_files import CocoIds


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
        outputs = model(next(iter(InferenceBatches(info.cfg, records))))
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
    for absent in (["absent.jpg"], []):
        status, output, messages = denet("predict", run, source, *absent, "--out", out, "--json")
        assert status == 2 and messages.count("Error") == 2 + len(absent)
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


def test_coco_ids_match_classes_as_training_does_and_serve_one_file_each(tmp_path):
    names = ["Car", " traffic  light", "a", "A", "Bus", "bus"]
    content = {
        "categories": [{"id": id, "name": name} for id, name in enumerate(names, 1)],
        "images": [{"id": 7, "file_name": "1.jpg"}],
    }
    (path := tmp_path / "labels.json").write_text(json.dumps(content))
    classes = ["car", "Traffic light", "A", "bus"]
    ids = CocoIds(path, classes)
    row = {"file": "val/1.jpg", "boxes": [[0, 0, 1, 1]] * 4, "scores": [1] * 4, "labels": classes}
    assert [result["category_id"] for result in ids.results(row)] == [1, 2, 4, 6]
    with pytest.raises(UserError, match=r"val/1\.jpg has its id"):
        ids.results(row | {"file": "train/1.jpg"})
    with pytest.raises(UserError, match="no category for: van"):
        CocoIds(path, ["car", "van"])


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
    options = "--coco", tmp_path / "labels.json", "--no-draw", "--json"
    status, output, _ = denet("predict", run, awkward / "test", "--out", tmp_path, *options)
    assert status == 0 and output == (tmp_path / "predictions.jsonl").read_text()
    shown = [score for row in rows_of(output) for score in row["scores"]]
    written = [r["score"] for r in json.loads((tmp_path / "coco_results.json").read_text())]
    assert shown == [score for score in written if score >= read_info(run).threshold - 1e-6]
    assert len(written) > len(shown) > 0
    ours = json.loads(denet("eval", run, awkward, "--json")[1])
    truth = COCO(tmp_path / "labels.json")
    reference = COCOeval(truth, truth.loadRes(str(tmp_path / "coco_results.json")), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    assert ours["AP"] > 1
    assert [ours["AP"], ours["AP50"], ours["AP75"]] == pytest.approx(
        100 * reference.stats[:3], abs=0.01
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def scenes(shapes):
    return [cv2.imread(str(path)) for path in sorted(shapes.glob("train/images/*"))[:6]]


def test_a_users_photo_is_not_replaced_and_nothing_else_is_written(denet, run, shapes, tmp_path):
    (tmp_path / "val0005.jpg").write_bytes(b"the last one, and the user's")
    before = contents(tmp_path)
    status, output, messages = denet("predict", run, shapes / "val", "--out", tmp_path / "new")
    assert status == 0 and "In 6 images: " in messages
    shutil.rmtree(tmp_path / "new")
    status, output, messages = denet("predict", run, shapes / "val/images", "--out", tmp_path)
    assert (status, output) == (2, "") and "val0005.jpg" in messages
    assert contents(tmp_path) == before


def test_a_mistake_leaves_earlier_results_and_makes_no_folder(denet, run, photo, tmp_path):
    out, empty, broken = tmp_path / "out", tmp_path / "empty", tmp_path / "broken.jpg"
    empty.mkdir()
    broken.write_text("no image")
    assert denet("predict", run, photo, "--out", out)[0] == 0
    before = contents(out)
    for mistake in (["typo"], [empty], [broken], [photo, "--coco", "typo"], [photo, "--only", "x"]):
        for folder in (out, tmp_path / "new"):
            assert denet("predict", run, *mistake, "--out", folder)[0] == 2
    assert denet("predict", run, photo.with_stem("train0001"), "typo", "--out", out)[0] == 2
    assert contents(out) == before and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    "name", ["shapes/classes.txt", "shapes/test/images/test0059.jpg", "detections/test0000.jpg"]
)
def test_the_demo_refuses_before_it_writes_or_trains(name, tmp_path):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_bytes(b"the user's")
    with pytest.raises(UserError, match=name):
        demo(tmp_path, None, None)
    assert contents(tmp_path) == {tmp_path / name: b"the user's"}


def test_a_stream_may_reuse_its_array_or_image(predictor, scenes, tmp_path):
    def reusing():
        buffer = np.empty_like(scenes[0])
        for scene in scenes * 4:
            buffer[:] = scene
            yield buffer

    pages = [Image.fromarray(scene[..., ::-1]) for scene in scenes * 4]
    pages[0].save(tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    expected = predictor(scenes * 4)
    with Image.open(tmp_path / "pages.tif") as file:
        for source in (reusing(), ImageSequence.Iterator(file), tmp_path / "pages.tif", tmp_path):
            for found, alone in zip(predictor.stream(source), expected, strict=True):
                assert_same_detections(found, alone, 0.01)


def test_a_16_bit_array_is_read_as_its_file_is(predictor, scenes, tmp_path):
    for deep in (scenes[0].astype(np.uint16) * 16, scenes[0][..., 1].astype(np.uint16) * 257):
        cv2.imwrite(str(tmp_path / "deep.png"), deep)
        assert np.array_equal(predictor.read(deep), predictor.read(tmp_path / "deep.png"))
        assert_same_detections(predictor(deep), predictor(tmp_path / "deep.png"), 0.01)


def test_deep_images_are_seen_and_drawn_in_the_models_range(run, scenes, tmp_path):
    predictor, deep = Predictor(run, "cpu"), scenes[0].astype(np.uint16) * 2 + 7000
    predictor.mapper = replace(predictor.mapper, value_range=(7000, 7510))
    cv2.imwrite(str(tmp_path / "deep.png"), deep)
    found = predictor(scenes[0])
    for image in (deep, tmp_path / "deep.png"):
        assert_same_detections(predictor(image), found, 0.01)
        assert predictor.draw(image, found) == predictor.draw(scenes[0], found)


def test_every_page_of_a_tiff_is_done(denet, run, predictor, scenes, tmp_path):
    tifffile.imwrite(tmp_path / "scan.tif", np.stack(scenes[:3])[..., ::-1], photometric="rgb")
    status, output, _ = denet("predict", run, tmp_path, "--out", tmp_path / "out", "--json")
    assert status == 0
    for page, (row, scene) in enumerate(zip(rows_of(output), scenes[:3], strict=True)):
        assert row["page"] == page
        assert row["scores"] == pytest.approx(predictor(scene).scores.tolist(), abs=0.01)
        drawn = cv2.imread(str(tmp_path / f"out/scan-page{page}.jpg"))
        assert np.median(cv2.absdiff(drawn, scene)) < 4


def test_an_image_too_long_for_jpeg_is_drawn_as_png(run, tmp_path):
    Image.new("RGB", (65_501, 8)).save(tmp_path / "strip.png")
    assert not predict(run, tmp_path, tmp_path / "out").errors
    assert Image.open(tmp_path / "out/strip.png").size == (65_501, 8)


def test_linked_folders_are_followed_and_entered_once(tmp_path):
    folders = [tmp_path / "in", *(tmp_path / "elsewhere" / str(number) for number in range(12))]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "a.jpg").touch()
        for number, target in enumerate([*folders, tmp_path]):
            (folder / f"link{number}").symlink_to(target)
    (tmp_path / "outside.jpg").touch()
    found = [file.path.resolve() for file in find_files(folders[:1], skip=folders[-1])]
    assert sorted(found) == sorted(folder / "a.jpg" for folder in folders[:-1])


def detections(*objects, size=(200, 300)):
    indices, scores, boxes = map(torch.tensor, zip(*objects, strict=True))
    return Instances(size, pred_classes=indices, scores=scores, pred_boxes=Boxes(boxes))


def test_one_object_counts_once_and_as_its_likeliest_class():
    found = detections((1, 0.9, [0, 0, 10, 10]), (0, 0.6, [0, 0, 10, 9]), (0, 0.5, [6, 0, 16, 10]))

    def kept(only, iou):
        scores = Selection.by_names(["car", "truck"], only, iou)(found).scores
        return [round(score, 1) for score in scores.tolist()]

    assert kept(None, None) == kept(None, 0.95) == [0.9, 0.6, 0.5]
    assert (kept(None, 0.5), kept("car", None), kept(["car"], 0.5)) == (
        [0.9, 0.5],
        [0.6, 0.5],
        [0.5],
    )


def test_csv_holds_the_rows_and_counts_of_the_chosen_classes(run, predictor, shapes, tmp_path):
    rows, only = [], predictor.classes[1:]
    summary = predict(run, shapes / "val", tmp_path, only=only, csv=True, report=rows.append)
    everything = predictor([row["file"] for row in rows])
    names = [[predictor.classes[i] for i in found.pred_classes] for found in everything]
    assert summary.counts == Counter(name for image in names for name in image if name in only)
    assert summary.images == 6 and 0 < summary.counts.total() < sum(map(len, names))
    with (tmp_path / "counts.csv").open(encoding="utf-8-sig") as file:
        counts = [[int(line[name]) for name in only] for line in csv.DictReader(file)]
    assert counts == [[image.count(name) for name in only] for image in names]
    with (tmp_path / "predictions.csv").open(encoding="utf-8-sig") as file:
        boxes = [[*map(float, line[-4:])] for line in list(csv.reader(file))[1:]]
    assert boxes == [box for row in rows for box in row["boxes"]]


def test_a_name_is_no_formula_in_a_spreadsheet(run, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(photo, '=SUM(1,"2").jpg')
    predict(run, '=SUM(1,"2").jpg', "out", csv=True)
    lines = Path("out/counts.csv").read_text("utf-8").splitlines()
    assert next(csv.reader(lines[1:]))[0] == '\'=SUM(1,"2").jpg'


def test_draw_gives_an_upright_rgb_picture_and_leaves_the_image(predictor, photo):
    bgr = cv2.imread(str(photo))
    found = predictor(bgr)
    picture = np.array(predictor.draw(bgr, found))
    assert np.array_equal(bgr, cv2.imread(str(photo)))
    assert 0.5 < (picture == bgr[..., ::-1]).mean() < 1
    assert np.array_equal(picture, predictor.draw(Image.fromarray(bgr[..., ::-1]), found))
    with pytest.raises(UserError, match="another image"):
        predictor.draw(bgr[:100], found)


def test_labels_are_drawn_in_a_font_that_has_them_or_else_by_number(monkeypatch):
    def drawn(name):
        found = detections((0, 0.9, [50, 50, 150, 150]))
        return draw_detections(np.zeros((200, 300, 3), np.uint8), found, [name]).tobytes()

    # Of matplotlib's fonts, only STIX has this Japanese letter and these circled ones.
    stix = str(Path(fonts.DEFAULT_FONT).with_name("STIXGeneral.ttf"))
    monkeypatch.setattr(fonts, "_system_fonts", lambda: [stix])
    monkeypatch.setattr(fonts, "_search", fonts._search.__wrapped__)
    assert fonts.font_for("の") == stix and fonts.font_for("кот") == fonts.DEFAULT_FONT
    assert len({drawn("の"), drawn("Ⓐ"), drawn("class 0")}) == 3
    assert drawn("猫") == drawn("class 0")


def test_labels_on_a_panorama_are_no_larger_than_on_a_part_of_it():
    def painted(width):
        black = np.zeros((400, width, 3), np.uint8)
        picture = draw_boxes(black, np.array([[50, 200, 150, 300]]), ["red"], ["label"])
        return np.count_nonzero(picture)

    assert painted(12_000) == painted(800)
