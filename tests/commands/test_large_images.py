"""Scale from the data, crops, tiles, and limits that follow crowds."""

import json
import re
import subprocess
import sys
from itertools import pairwise, product

import cv2
import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, BoxMode, pairwise_iou
from hypothesis import given
from hypothesis import strategies as st
from small import ROOT, SLIM, detections, lively_model, sample, score, small_config

import denet_d2
from denet_d2 import Predictor
from denet_d2.checkpoint import read_info
from denet_d2.checkpoint.weights import with_data_settings
from denet_d2.config.limits import with_raised_limits
from denet_d2.data import TrainingMapper, load_dataset, photo_cache
from denet_d2.data.crowding import crowded as with_copies
from denet_d2.data.labels import Labels
from denet_d2.data.loaders import TrainingSamples
from denet_d2.data.object_sizes import choose_scale
from denet_d2.errors import UserError
from denet_d2.inference.detectors import Detector, LimitWatch
from denet_d2.inference.tiles import TiledDetector, spans
from denet_d2.inputs import InputSpec
from denet_d2.modeling.proposals import CornerMaps
from denet_d2.workflows.options import TrainingOptions
from denet_d2.workflows.plan import complete_options, plan


def record_of(boxes, width, height, file=""):
    mode = {"bbox_mode": BoxMode.XYXY_ABS, "category_id": 0}
    annotations = [{"bbox": list(box), **mode} for box in boxes]
    size = {"width": width, "height": height}
    return {"file_name": str(file), "image_id": 0, "annotations": annotations, **size}


def lattice(count, side, pitch):
    """count × count squares."""
    starts = product(range(pitch // 4, count * pitch, pitch), repeat=2)
    return [[x, y, x + side, y + side] for x, y in starts]


@given(st.integers(1, 20_000), st.sampled_from([96, 320, 960]), st.integers(16, 160))
def test_tiles_cover_the_image_and_overlap_enough(length, tile, overlap):
    overlap = min(overlap, tile // 4)
    tiles = spans(length, tile, overlap)
    assert (tiles[0].start, tiles[-1].end) == (0, length)
    assert len({span.end - span.start for span in tiles}) == 1 and tiles[0].end <= tile
    assert all(a.end - b.start >= overlap and a.own_end == b.own_start for a, b in pairwise(tiles))


class SeesBlobs(Detector):
    """Each channel is a class. A piece scores higher than a whole object, as it may in a model."""

    def start(self, batch):
        outputs = []
        for inputs in batch:
            image, rows = inputs["image"].numpy(), []
            assert max(image.shape[1:]) <= 128
            for kind, channel in enumerate(image):
                _, _, blobs, _ = cv2.connectedComponentsWithStats(np.uint8(channel > 127))
                for x, y, width, height, _ in blobs[1:]:
                    is_cut = 0 in (x, y, image.shape[2] - x - width, image.shape[1] - y - height)
                    rows.append(([x, y, x + width, y + height], 0.9 if is_cut else 0.6, kind))
            columns = map(list, zip(*rows, strict=True)) if rows else ([], [], [])
            outputs.append({"instances": detections(image.shape[1:], *columns)})
        return lambda: outputs


def assert_one_right_box_each(boxes, classes, largest=0):
    image = torch.zeros(3, 400, 700, dtype=torch.uint8)
    for (x0, y0, x1, y1), kind in zip(boxes, classes, strict=True):
        image[kind, y0:y1, x0:x1] = 255
    spec = InputSpec(128, 128, scale=0.5, max_object_size=largest)
    (output,) = TiledDetector(SeesBlobs(None), spec, 3)(
        [{"image": image, "height": 800, "width": 1400}]
    )
    found = output["instances"]
    assert sorted(found.pred_classes.tolist()) == sorted(classes)
    if boxes:
        assert pairwise_iou(Boxes(2 * torch.tensor(boxes)), found.pred_boxes).amax(1).min() > 0.8


@given(st.integers(0, 400), st.integers(0, 100), st.integers(8, 299), st.booleans())
def test_an_object_of_any_size_on_any_seam_gets_one_right_box(x, y, side, size_is_known):
    assert_one_right_box_each([[x, y, x + side, y + side]], [0], side * size_is_known)


@pytest.mark.parametrize("scale", [1.0, 1.5, 4.0])
def test_enlarged_tiles_give_the_boxes_of_an_enlarged_image(scale):
    boxes = [*lattice(5, 10, 37), [200, 20, 330, 170]]
    image = torch.zeros(3, 190, 341, dtype=torch.uint8)
    for x0, y0, x1, y1 in boxes:
        image[0, y0:y1, x0:x1] = 255
    detector = TiledDetector(SeesBlobs(None), InputSpec(128, 128, scale=scale), 1)
    found = detector([{"image": image, "height": 190, "width": 341}])[0]["instances"]
    assert len(found) == len(boxes)
    assert pairwise_iou(Boxes(torch.tensor(boxes)), found.pred_boxes).amax(1).min() > 0.85


def test_a_small_object_on_a_large_one_a_crowd_and_an_empty_image():
    assert_one_right_box_each([[50, 30, 450, 330], [200, 100, 215, 115]], [0, 1])
    assert_one_right_box_each(lattice(18, 12, 22), [0] * 324, 12)
    assert_one_right_box_each([], [])


@pytest.mark.parametrize(
    ("side", "image", "scale"),
    [
        *[(17, 2560, 1), (10, 2560, 1.2), (4, 2560, 1.5), (50, 4000, 0.48)],
        *[(400, 4000, 0), (10, 500, 0), (100, 2000, 0)],
    ],
)
def test_the_scale_follows_the_objects_not_the_images(side, image, scale):
    assert choose_scale([record_of(lattice(2, side, 100), image, image)] * 3, 416) == scale


@pytest.mark.parametrize(
    ("model", "given", "scale"),
    [
        ("denet18_plus", None, 0.48),
        ("faster_rcnn_r18", None, 0.48),
        ("denet34_skip", None, 0),
        ("denet18_plus", 0, 0),
        ("denet34_skip", 0.5, 0.5),
    ],
)
def test_all_models_but_the_papers_get_the_scale_and_the_option_wins(model, given, scale):
    records = [record_of(lattice(2, 50, 100), 4000, 3000)] * 3
    options = complete_options(TrainingOptions(model, scale=given), records)
    assert scale == plan(options, records, ["tank"], "out").INPUT.SCALE


@pytest.mark.parametrize("scale", [1.0, 0.37, 1.5])
def test_crops_at_scale_follow_their_pixels_and_decode_an_image_once(tmp_path, monkeypatch, scale):
    boxes, pixels = lattice(4, 40, 300), np.zeros((1200, 1500, 3), np.uint8)
    for x0, y0, x1, y1 in boxes:
        pixels[y0:y1, x0:x1] = 255
    cv2.imwrite(tmp_path / "a.png", pixels)
    read, reads = photo_cache.read_reduced, []
    monkeypatch.setattr(photo_cache, "read_reduced", lambda *a: reads.append(a) or read(*a))
    settings = "INPUT.SCALE", scale, "INPUT.AUGMENT.COLOR", 0
    cfg = small_config("denet18_plus", *settings, size=96)
    cfg.INPUT.MIN_SIZE_TEST = cfg.INPUT.MAX_SIZE_TEST = 288
    record = record_of(boxes, 1500, 1200, tmp_path / "a.png")
    samples, sides, empty = TrainingSamples([record], TrainingMapper.from_config(cfg), 0), [], 0
    assert samples.per_epoch == round(1500 * 1200 * (scale / 96) ** 2)
    for position in range(100):
        image, labels = samples[position]
        _, _, blobs, _ = cv2.connectedComponentsWithStats(np.uint8(image[0] > 127))
        seen = np.hstack([blobs[1:, :2], blobs[1:, :2] + blobs[1:, 2:4]])
        assert all(np.abs(seen - box).max(1).min() < 0.8 for box in labels.boxes)
        sides += (labels.boxes[:, 2] - labels.boxes[:, 0]).tolist()
        empty += not len(labels.boxes)
    assert np.median(sides) == pytest.approx(40 * scale, rel=0.1)
    assert 0 < empty < 30 and len(reads) == 1


def sees_corners_of(model, boxes, side):
    """Gives the model a corner head that knows the boxes of each image, and a sure classifier."""
    logits, sizes = torch.full((len(boxes), 4, side // 8, side // 8), -9.0), np.log(2)
    for index, own in enumerate(boxes):
        for x0, y0, x1, y1 in np.array(own) // 8:
            for kind, (y, x) in enumerate(product((y0, y1 - 1), (x0, x1 - 1))):
                logits[index, kind, y, x] = 3
    shape = len(boxes), 8, *logits.shape[2:]
    maps = CornerMaps(logits, torch.zeros(shape), torch.full(shape, sizes))
    model.proposal_generator.head.forward = lambda _: maps
    predictor = model.roi_heads.predictor
    for parameter in predictor.parameters():
        parameter.data.zero_()
    predictor.class_logits.bias.data = torch.tensor([5.0, -20, -20])


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ((), 400),
        (("TEST.FOLLOW_CROWDS", False), 64),
        (("TEST.FOLLOW_CROWDS", False, "TEST.MAX_OBJECTS", 400), 400),
    ],
)
@torch.no_grad()
def test_the_limits_follow_a_crowd_or_say_that_they_are_reached(settings, count, caplog):
    model = lively_model(small_config("denet18_plus", *SLIM, *settings, size=672))
    sees_corners_of(model, [lattice(20, 16, 32), lattice(2, 16, 32)], 672)
    watched = LimitWatch(Detector(model), 32 if count < 400 else 401, 0.9)
    crowded, sparse = watched([sample(672, 672)] * 2)
    assert [(x["instances"].scores > 0.9).sum() for x in (crowded, sparse)] == [count, 4]
    assert ("at_limit" in crowded) == ("--max-objects" in caplog.text) == (count < 400)
    assert "at_limit" not in sparse and (settings or len(sparse["instances"]) <= 100)


def test_the_baselines_get_the_same_limits_and_the_papers_configs_keep_theirs():
    cfg = with_raised_limits(small_config("faster_rcnn_r18", "TEST.MAX_OBJECTS", 400))
    assert (cfg.MODEL.RPN.POST_NMS_TOPK_TEST, cfg.TEST.DETECTIONS_PER_IMAGE) == (2000, 800)
    assert not small_config("denet34_skip").TEST.FOLLOW_CROWDS


def test_every_object_of_a_crowd_is_scored():
    boxes = lattice(20, 16, 32)
    found = detections((640, 640), boxes[:395], [0.9] * 395, [0] * 395)
    # Recall reaches 99 of COCO's 101 points.
    assert score([record_of(boxes, 640, 640)], [found], ["a"]).ap == pytest.approx(9900 / 101)


@given(st.integers(0, 2**32))
def test_copies_of_objects_show_their_own_pixels_and_hide_no_kept_object(seed):
    # Two that stand alone, two that touch, one at the border and a large one.
    boxes = [[20, 20, 32, 30], [200, 30, 216, 50], [100, 100, 110, 110], [110, 100, 120, 110]]
    boxes = np.array([*boxes, [0, 150, 10, 160], [150, 150, 230, 230]], float)
    image = torch.zeros(3, 256, 256, dtype=torch.uint8)
    for kind, (x0, y0, x1, y1) in enumerate(boxes.astype(int)):
        image[:, y0:y1, x0:x1] = kind + 1
    shown, labels = with_copies(
        (image, Labels(boxes, np.arange(6))), 0.3, np.random.default_rng(seed)
    )
    is_copy = ~(labels.boxes[:, None] == boxes).all(2).any(1)
    assert is_copy.sum() >= 4 and set(labels.classes[is_copy]) <= {0, 1}
    for (x0, y0, x1, y1), kind, new in zip(
        labels.boxes.astype(int), labels.classes, is_copy, strict=True
    ):
        assert (shown[0, y0:y1, x0:x1] == kind + 1).float().mean() >= (1 if new else 0.299)


@pytest.mark.parametrize(("count", "side", "share"), [(3, 20, 0.3), (6, 20, 0), (3, 90, 0)])
def test_only_sparse_data_of_small_objects_gets_copies(count, side, share):
    records = [record_of(lattice(count, side, 60), 400, 400)] * 3
    cfg = plan(complete_options(TrainingOptions(), records), records, ["tank"], "out")
    assert share == cfg.INPUT.AUGMENT.CROWDS


def test_a_crowd_gets_rois_in_proportion():
    model = lively_model(small_config("denet18_plus", *SLIM)).train()
    counts = []
    model.roi_heads.roi_sampler.register_forward_hook(lambda *call: counts.append(call[2].shape[1]))
    for count in (2, 10):
        model([sample(128, 128, lattice(count, 8, 12))])
    assert counts == [32, 128]


@pytest.fixture(scope="module")
def mosaic(awkward, tmp_path_factory):
    """Sixteen of the training images as one, with its labels."""
    folder, pixels, boxes = (
        tmp_path_factory.mktemp("mosaic"),
        np.zeros((960, 1280, 3), np.uint8),
        [],
    )
    for record, (y, x) in zip(
        load_dataset(awkward).splits["train"],
        product(range(0, 960, 240), range(0, 1280, 320)),
        strict=False,
    ):
        pixels[y : y + 240, x : x + 320] = cv2.imread(record["file_name"])
        boxes += [
            (a["category_id"], *np.add(a["bbox"], [x, y, x, y])) for a in record["annotations"]
        ]
    cv2.imwrite(folder / "photo.png", pixels)
    rows = (
        f"{c} {(a + x) / 2560} {(b + y) / 1920} {(x - a) / 1280} {(y - b) / 960}"
        for c, a, b, x, y in boxes
    )
    (folder / "photo.txt").write_text("\n".join(rows))
    (folder / "classes.txt").write_bytes((awkward / "classes.txt").read_bytes())
    return folder


def test_the_option_lets_any_model_look_closer(denet, run, mosaic, caplog):
    whole, tiled = (
        json.loads(denet("eval", run, mosaic, "--json", *scale)[1])["AP50"]
        for scale in ((), ("--scale", 0.3))
    )
    assert whole < 10 and tiled > 40
    blank = np.zeros((960, 1280, 3), np.uint8)
    assert not len(Predictor(run, threshold=0.99)(blank)) and "--scale" in caplog.text


def test_a_scale_is_stored_and_every_way_to_predict_follows_it(run, mosaic, shapes, tmp_path):
    data, still = [mosaic, mosaic.parent / "more"], {"SOLVER.BASE_LR": 1e-4, "SEED": 0}
    data[1].mkdir()
    for file in mosaic.iterdir():
        (data[1] / file.name).write_bytes(file.read_bytes() + b"\n" * (file.suffix == ".png"))
    tuned = denet_d2.train(data, tmp_path, model=run, scale=0.3, epochs=2, settings=still)
    assert read_info(tuned.model_file).cfg.INPUT.SCALE == 0.3 and tuned.metrics["AP50"] > 30
    with pytest.raises(UserError, match="tiles"):
        denet_d2.load_model_config(tuned.model_file)

    assert not isinstance(Predictor(tmp_path, scale=0).detector, TiledDetector)
    assert (
        Predictor(tmp_path).mapper.max_object_size
        > Predictor(tmp_path, scale=1).mapper.max_object_size
        == 0
    )
    cfg, source = small_config("denet18_plus"), str(tuned.model_file)
    assert with_data_settings(cfg, source).INPUT.SCALE == 0.3
    assert with_data_settings(cfg, source).TEST.MAX_OBJECTS > 0
    assert with_data_settings(cfg, source, ["INPUT.SCALE"]).INPUT.SCALE == 0

    exported = denet_d2.export_model(tuned.model_file, tmp_path / "model.onnx")
    expected, found = (
        Predictor(path, "cpu")(mosaic / "photo.png") for path in (tmp_path, exported)
    )
    assert len(expected) > 20 and expected.image_size == (960, 1280)
    recipe = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)[1]
    (tmp_path / "photo.png").symlink_to(mosaic / "photo.png")
    lines = subprocess.check_output([sys.executable, "-c", recipe], cwd=tmp_path, text=True)
    plain = Boxes(torch.tensor([json.loads(x[x.rindex("[") :]) for x in lines.splitlines()]))
    for boxes, share in [(found.pred_boxes, 0.97), (plain, 0.75)]:
        assert (pairwise_iou(expected.pred_boxes, boxes).amax(1) > 0.7).float().mean() > share
        assert len(boxes) == pytest.approx(len(expected), rel=1 - share)
