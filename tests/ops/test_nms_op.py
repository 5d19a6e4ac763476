import math

import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st

from denet_d2.ops import batched_nms


def detections(batch_size, count, class_count=3, grid=None, seed=0):
    """Crowded boxes. On a coarse `grid`, IoUs land on thresholds and some boxes have no area."""
    generator = torch.Generator().manual_seed(seed)
    points = torch.rand(batch_size, count, 2, 2, generator=generator)
    points = points * 100 if grid is None else (points * grid).round()
    scores = torch.rand(batch_size, count, generator=generator).sort(descending=True).values
    classes = torch.randint(class_count, (batch_size, count), generator=generator)
    return points.sort(dim=2).values.flatten(2), scores, classes


def torchvision_keeps(boxes, scores, classes, iou_threshold):
    # One class at a time: torchvision's batched_nms shifts the boxes, which rounds them.
    kept = []
    for label in classes.unique():
        members = ((classes == label) & (scores > -math.inf)).nonzero()[:, 0]
        chosen = torchvision.ops.nms(boxes[members].float(), -members.float(), iou_threshold)
        kept += members[chosen].tolist()
    return sorted(kept)


def check(nms, boxes, scores, classes, iou_threshold, max_kept):
    indices, counts = nms(boxes, scores, classes, iou_threshold, max_kept)
    assert (indices.shape, indices.dtype) == ((len(boxes), max_kept), torch.int64)
    assert (counts.shape, counts.dtype) == ((len(boxes),), torch.int64)
    for image, inputs in enumerate(zip(boxes.detach(), scores, classes, strict=True)):
        expected = torchvision_keeps(*inputs, iou_threshold)[:max_kept]
        assert counts[image] == len(expected)
        assert indices[image].tolist() == expected + [0] * (max_kept - len(expected))


@settings(max_examples=100)
@given(
    count=st.sampled_from([100, 33, 32, 5, 1]),
    class_count=st.integers(1, 3),
    grid=st.sampled_from([None, 4, 10]),
    padding=st.sampled_from([0, 3, 70]),
    iou_threshold=st.sampled_from([0.5, 0.55, 0.2, 0.6, 1 / 3, 0, 1]),
    max_kept=st.sampled_from([120, 10, 1]),
    seed=st.integers(0, 2**32),
)
def test_matches_torchvision(nms, count, class_count, grid, padding, iou_threshold, max_kept, seed):
    boxes, scores, classes = detections(2, count, class_count, grid, seed)
    scores[1, max(count - padding, 0) :] = -math.inf
    check(nms, boxes, scores, classes, iou_threshold, max_kept)


@pytest.mark.parametrize("nms", ["cpu", "cuda", "tensor", "emulated-cuda"], indirect=True)
@pytest.mark.parametrize(("count", "iou_threshold"), [(1000, 0.5), (1500, 0.1)])
def test_many_boxes(nms, count, iou_threshold):
    check(nms, *detections(1, count, class_count=2), iou_threshold, 100)


def test_a_suppressed_box_suppresses_nothing(nms):
    boxes = torch.tensor([[[x, 0.0, x + 10, 10] for x in (0, 3, 6)]])
    indices, counts = nms(boxes, torch.ones(1, 3), torch.zeros(1, 3, dtype=torch.int64), 0.5, 3)
    assert (indices.tolist(), counts.tolist()) == ([[0, 2, 0]], [2])


@pytest.mark.parametrize("height", range(1, 10))
def test_an_iou_on_the_threshold_falls_as_in_torchvision(nms, height):
    boxes = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, height]]])
    check(nms, boxes, torch.ones(1, 2), torch.zeros(1, 2, dtype=torch.int64), height / 10, 2)


@pytest.mark.parametrize(("batch_size", "count"), [(0, 5), (2, 0)])
def test_empty_input(nms, batch_size, count):
    check(nms, *detections(batch_size, count), 0.5, 4)


def test_nan_scores_are_padding_and_nan_boxes_overlap_nothing(nms):
    boxes, scores, classes = detections(1, 60, class_count=1)
    scores[0, ::7] = math.nan
    boxes[0, 1::5, 2] = math.nan
    check(nms, boxes, scores, classes, 0.3, 60)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_strided_input_of_any_precision_under_autocast(nms, dtype):
    boxes, scores, classes = detections(2, 80)
    boxes = (boxes * 10).to(dtype).requires_grad_()  # Areas overflow float16.
    with torch.autocast("cpu"):
        check(nms, boxes[:, ::2], scores.to(dtype)[:, ::2], classes[:, ::2], 0.3, 30)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"boxes": torch.zeros(5, 4)}, ValueError, r"B×N×4, got \(5, 4\)"),
        ({"boxes": torch.zeros(1, 5, 4).long()}, TypeError, "boxes must be floating point"),
        ({"boxes": torch.zeros(1, 70000, 4)}, ValueError, "at most 65536"),
        ({"scores": torch.zeros(1, 4)}, ValueError, r"scores must have shape \(1, 5\)"),
        ({"classes": torch.zeros(2, 5).long()}, ValueError, "classes must have shape"),
        ({"classes": torch.zeros(1, 5)}, TypeError, "classes must be int64"),
        ({"iou_threshold": 50}, ValueError, "iou_threshold must be from 0 to 1"),
        ({"max_kept": 0}, ValueError, "max_kept must be at least 1"),
    ],
)
def test_bad_arguments(arguments, error, message):
    valid = dict(zip(["boxes", "scores", "classes"], detections(1, 5), strict=True))
    with pytest.raises(error, match=message):
        batched_nms(**{**valid, "iou_threshold": 0.5, "max_kept": 3, **arguments})
