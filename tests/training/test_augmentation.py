import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from detectron2.data.transforms import RandomCrop, ResizeShortestEdge
from detectron2.structures import BoxMode
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from pycocotools import mask as rle
from small import small_config

from denet_d2.config import override
from denet_d2.data import InferenceMapper, TrainingMapper
from denet_d2.data.colors import draw_color_jitter
from denet_d2.data.labels import Labels
from denet_d2.data.mosaic import mosaic
from denet_d2.data.windows import build_crop, inception_window, visible_share
from denet_d2.errors import UserError


def white_box(path, width, height):
    box = [width // 4, height // 8, width * 5 // 8, height * 3 // 4]
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    Image.fromarray(pixels).save(path, quality=95)
    annotation = {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": 2}
    return {"file_name": str(path), "width": width, "height": height, "annotations": [annotation]}


@pytest.mark.parametrize("name", ["denet34", "denet18_plus"])
@pytest.mark.parametrize(
    ("file", "size"), [("a.png", (50, 90)), ("b.png", (700, 400)), ("c.jpg", (1600, 1200))]
)
def test_boxes_follow_their_pixels(tmp_path, name, file, size):
    record = white_box(tmp_path / file, *size)
    mapper = TrainingMapper.from_config(small_config(name, "INPUT.AUGMENT.COLOR", "0", size=96))
    left_edges = []
    for seed in range(30):
        inputs = mapper(record, np.random.default_rng(seed))
        x, y, width, height = cv2.boundingRect((inputs["image"][0].numpy() > 127).astype(np.uint8))
        if name == "denet18_plus" and not len(inputs["instances"]):
            assert width * height == 0
            continue
        (box,) = inputs["instances"].gt_boxes.tensor.numpy()
        np.testing.assert_allclose(box.clip(0, 96), [x, y, x + width, y + height], atol=0.7)
        assert inputs["instances"].gt_classes.tolist() == [2]
        left_edges.append(box[0])
    assert np.ptp(left_edges) > 20
    assert (min(left_edges) < 0) == (name == "denet34")


def test_crowds_are_left_out_and_difficult_objects_are_a_choice(tmp_path):
    record = white_box(tmp_path / "a.png", 64, 64)
    record["annotations"] += [
        record["annotations"][0] | {flag: 1} for flag in ("iscrowd", "difficult")
    ]
    for use, count in [("True", 2), ("False", 1)]:
        mapper = TrainingMapper.from_config(small_config("denet34", "INPUT.USE_DIFFICULT", use))
        assert len(mapper(record)["instances"]) == count


def test_labels_for_another_size_are_an_error(tmp_path):
    record = white_box(tmp_path / "a.png", 64, 48) | {"width": 48, "height": 64}
    for mapper in (TrainingMapper, InferenceMapper):
        with pytest.raises(UserError, match=r"a\.png is 64×48"):
            mapper.from_config(small_config("denet34"))(record)


@given(st.integers(0, 10_000))
def test_the_papers_window_is_a_crop_that_shows_an_object(seed):
    boxes = np.array([[0.0, 0, 20, 20]])
    window = inception_window(200, 100, boxes, np.random.default_rng(seed))
    width, height = window[2:] - window[:2]
    assert 0.08 <= width * height / 200**2 <= 1 and 3 / 4 <= width / height <= 4 / 3
    assert visible_share(boxes, window)[0] >= 0.5


def windows_of(name, *settings, boxes=((20.0, 20, 80, 80),)):
    window, rng = build_crop(small_config(name, *settings)), np.random.default_rng(0)
    return np.array([window(400, 300, np.array(boxes), rng) for _ in range(500)])


@pytest.mark.parametrize(
    ("name", "share"), [("denet18_plus", 0.1), ("faster_rcnn_r18", 0.1), ("denet34", 0)]
)
def test_some_crops_are_empty_unless_the_model_is_the_papers(name, share):
    boxes = np.array([[20.0, 20, 80, 80]])
    empty = [not visible_share(boxes, window).any() for window in windows_of(name)]
    assert np.mean(empty) == pytest.approx(share, rel=0.35)


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        ("relative", "[0.5,0.25]"),
        ("relative_range", "[0.5,0.6]"),
        ("absolute", "[100,900]"),
        ("absolute_range", "[100,350]"),
    ],
)
def test_a_stock_crop_has_detectron2s_longer_side(kind, size):
    crop = "INPUT.CROP.ENABLED", "True", "INPUT.CROP.TYPE", kind, "INPUT.CROP.SIZE", size
    windows, stock = windows_of("denet18_plus", *crop), RandomCrop(kind, json.loads(size))
    np.random.seed(0)
    expected = [max(stock.get_crop_size((300, 400))) for _ in windows]
    shares = [5, 50, 95]
    sides = windows[:, 2] - windows[:, 0]
    np.testing.assert_allclose(np.percentile(sides, shares), np.percentile(expected, shares), 0.08)


@pytest.mark.parametrize(("sampling", "count"), [("choice", 2), ("range", 5)])
def test_several_training_sizes_scale_the_image(sampling, count):
    sizes = "INPUT.MIN_SIZE_TRAIN", "(60,64)", "INPUT.MIN_SIZE_TRAIN_SAMPLING", sampling
    cfg = small_config("denet18_plus", "INPUT.AUGMENT.WINDOW", "WholeImage")
    override(cfg, sizes)
    window, rng = build_crop(cfg), np.random.default_rng(0)
    long_sides = {round(64 * 400 / window(400, 300, np.zeros((0, 4)), rng)[2]) for _ in range(99)}
    assert len(long_sides) == count and {60, 64} <= long_sides


@given(st.integers(0, 10_000))
def test_colour_changes_agree_with_pillow(seed):
    pixels = np.random.default_rng(seed).integers(90, 140, (8, 8, 3), dtype=np.uint8)
    image, factors = Image.fromarray(pixels), np.random.default_rng(seed).uniform(0.6, 1.4, 3)
    changes = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    for change, factor in zip(changes, factors, strict=True):
        image = change(image).enhance(factor)
    ours = cv2.transform(pixels, draw_color_jitter(pixels, 0.4, np.random.default_rng(seed)))
    np.testing.assert_allclose(ours.astype(int), np.array(image), atol=4)


@given(st.integers(20, 300), st.integers(20, 300), st.sampled_from([(64, 64), (80, 133)]))
def test_the_test_size_is_detectron2s(height, width, sizes):
    pixels = np.zeros((height, width, 3), np.uint8)
    stock = ResizeShortestEdge(*sizes, sample_style="choice").get_transform(pixels)
    image = InferenceMapper(*sizes, "RGB").prepare(pixels)["image"]
    # They may round a side of exactly half a pixel differently.
    np.testing.assert_allclose(image.shape[1:], (stock.new_h, stock.new_w), atol=1)
    assert max(image.shape[1:]) == max(stock.new_h, stock.new_w) or sizes[0] != sizes[1]


def test_a_large_photo_is_decoded_once(tmp_path):
    record = white_box(tmp_path / "a.jpg", 1200, 900)
    mapper = TrainingMapper.from_config(small_config("denet18_plus"))
    first = mapper(record, np.random.default_rng(0))["image"]
    (tmp_path / "a.jpg").unlink()
    assert mapper(record, np.random.default_rng(0))["image"].equal(first)


def white_triangle(path, encoded):
    corners = np.array([[40, 20], [150, 50], [60, 100]])
    pixels = cv2.fillPoly(np.zeros((120, 200, 3), np.uint8), [corners], (255, 255, 255))
    Image.fromarray(pixels).save(path)
    mask = rle.encode(np.asfortranarray(pixels[..., 0] // 255))
    annotation = {"bbox": [40, 20, 151, 101], "bbox_mode": BoxMode.XYXY_ABS, "category_id": 0}
    annotation["segmentation"] = mask if encoded else [(corners + 0.5).flatten().tolist(), [1, 2]]
    annotation["keypoints"] = [45, 25, 2, 140, 50, 2, 70, 70, 0]
    return {
        "file_name": str(path),
        "width": 200,
        "height": 120,
        "annotations": [annotation],
        "proposal_boxes": np.array([[40.0, 20, 111, 81]]),
        "proposal_objectness_logits": np.array([3.0]),
        "proposal_bbox_mode": BoxMode.XYWH_ABS,
    }


@pytest.mark.parametrize("encoded", [False, True])
def test_masks_keypoints_and_proposals_follow_their_pixels(tmp_path, encoded):
    record = white_triangle(tmp_path / "a.png", encoded)
    mapper = TrainingMapper.from_config(
        small_config("denet18_mask", "INPUT.AUGMENT.COLOR", "0", size=128)
    )
    mapper, whole = replace(mapper, mirrored_keypoints=(1, 0, 2), proposals=5), 0
    for seed in range(30):
        inputs = mapper(record, np.random.default_rng(seed))
        white, truth = inputs["image"][0] > 127, inputs["instances"]
        if not white.any():
            assert not len(truth)
            continue
        (mask,) = truth.gt_masks.crop_and_resize(torch.tensor([[0.0, 0, 128, 128]]), 128)
        assert (mask & white).sum() / (mask | white).sum() > 0.9
        torch.testing.assert_close(inputs["proposals"].proposal_boxes.tensor, truth.gt_boxes.tensor)
        ((left, right, unlabelled),) = truth.gt_keypoints.tensor
        assert not unlabelled.any()
        assert all(white[int(y), int(x)] for x, y, seen in (left, right) if seen)
        if left[2] and right[2]:
            whole += 1
            assert left[0] < right[0]
    assert 10 < whole < 30


def test_stored_proposals_follow_the_test_size(tmp_path):
    inputs = InferenceMapper(100, 100, "RGB", proposals=5)(
        white_triangle(tmp_path / "a.png", False)
    )
    assert inputs["proposals"].proposal_boxes.tensor.tolist() == [[20, 10, 75.5, 50.5]]


@given(st.integers(0, 10_000))
def test_a_mosaics_boxes_follow_their_pixels(seed):
    rng, samples = np.random.default_rng(seed), []
    for number in range(4):
        (x, y), (width, height) = rng.integers(0, 50, 2), rng.integers(2, 12, 2)
        image = torch.zeros(3, 64, 64, dtype=torch.uint8)
        image[:, y : y + height, x : x + width] = number + 1
        samples.append(
            (image, Labels(np.array([[x, y, x + width, y + height]], float), np.array([number])))
        )
    samples[3] = 0 * image, Labels(np.zeros((0, 4)), np.zeros(0, int))
    image, labels = mosaic(samples, 0.3, rng)
    assert labels.classes.tolist() == [0, 1, 2] and image.max() == 3
    for number, box in enumerate(labels.boxes):
        x, y, width, height = cv2.boundingRect((image[0] == number + 1).byte().numpy())
        assert box.tolist() == [x, y, x + width, y + height]
