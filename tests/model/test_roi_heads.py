"""The parts of the ROI heads, against loops and other libraries."""

import math
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F
import torchvision.ops
from detectron2.modeling.box_regression import Box2BoxTransform
from hypothesis import given
from hypothesis import strategies as st

from denet_d2.modeling.boxes import generalized_iou, iou
from denet_d2.modeling.roi_heads import (
    BoxGrid,
    ContextGrid,
    DetectionSelector,
    FocalPredictor,
    GroundTruthRoISampler,
    JitteredRoISampler,
    OffsetGrid,
    QualityPredictor,
    SoftmaxPredictor,
)
from denet_d2.modeling.roi_heads.fc_head import LowRankLinear
from denet_d2.modeling.roi_heads.grids import sample
from denet_d2.modeling.roi_heads.predictors import Predictions
from denet_d2.modeling.structures import RoIs, Targets

seeds = st.integers(0, 1000)


def random_boxes(*shape):
    near = torch.rand(*shape, 2) * 40
    return torch.cat([near, near + 4 + torch.rand(*shape, 2) * 40], -1)


@given(st.lists(st.integers(0, 48), min_size=4, max_size=4), st.sampled_from([7, 10]))
def test_the_papers_grid_rounds_half_up(values, size):
    x, y, w, h = (Fraction(value, 2) for value in values)
    maps = torch.arange(2 * 3 * 20 * 30.0).view(2, 3, 20, 30)
    boxes = 8 * torch.tensor([float(v) for v in (x, y, x + w, y + h)]).expand(2, 1, 4)
    samples = sample(maps, BoxGrid(size, 8, 512)(boxes, 20, 30))
    for row in range(size):
        for column in range(size):
            at_y = min(math.floor(y + row * h / (size - 1) + Fraction(1, 2)), 19)
            at_x = min(math.floor(x + column * w / (size - 1) + Fraction(1, 2)), 29)
            assert samples[:, 0, row, column].equal(maps[:, :, at_y, at_x])


def test_the_context_grid_takes_the_cells_that_hold_its_points():
    cells = ContextGrid(7, 8)(torch.tensor([[[36.0, 0, 228, 16]]]), 10, 31)[0, 0]
    assert cells[0].tolist() == [1, 6, 11, 16, 21, 26, 30]
    assert (cells[:, 0] // 31).tolist() == [0, 0, 0, 1, 1, 1, 2]


@given(seeds)
def test_the_offset_grid_tells_where_its_samples_lie_in_the_box(seed):
    torch.manual_seed(seed)
    boxes, grid = random_boxes(1, 5) + torch.tensor([8, 8, 12, 12]), OffsetGrid(7, 4)
    cells, features = grid(boxes, 40, 40)[0], grid.encode_size(boxes)[0]
    assert features.shape == (5, grid.size_features)
    for (x0, y0, x1, y1), taken, row in zip(boxes[0], cells, features, strict=True):
        x, y = 4 * (taken[0] % 40) + 2, 4 * (taken[:, 0] // 40) + 2
        places = torch.stack([(x - x0) / (x1 - x0), (y - y0) / (y1 - y0)])
        told = torch.linspace(-0.125, 1.125, 7) + row[2:].view(2, 7) / 30
        torch.testing.assert_close(told, places)


@given(seeds)
def test_overlaps_agree_with_torchvision(seed):
    torch.manual_seed(seed)
    a, b = random_boxes(5), random_boxes(6)
    torch.testing.assert_close(iou(a[:, None], b), torchvision.ops.box_iou(a, b))
    torch.testing.assert_close(
        generalized_iou(a[:, None], b), torchvision.ops.generalized_box_iou(a, b)
    )


def sampled_rois(sampler, proposals):
    torch.manual_seed(0)
    targets = Targets(random_boxes(2, 3), torch.tensor([[0, 1, -1], [-1, -1, -1]]))
    scores = torch.zeros(2, 200).masked_fill(torch.arange(200) >= proposals, -torch.inf)
    rois = RoIs(random_boxes(2, 200), scores)
    boxes = sampler(rois, targets, torch.full((2, 2), 96.0))
    assert boxes.shape == (2, sampler.count, 4)
    assert boxes.min() >= 0 and boxes.max() <= 96 and (boxes[..., 2:] > boxes[..., :2]).all()
    is_proposal = (boxes[:, :, None] == rois.boxes[:, None]).all(-1).any(1)
    return boxes, targets, [row.nonzero().flatten().tolist() for row in is_proposal]


@pytest.mark.parametrize("proposals", [0, 5, 200])
def test_the_papers_rois_are_the_truth_the_best_proposals_and_a_tenth_at_random(proposals):
    boxes, targets, used = sampled_rois(GroundTruthRoISampler(100), proposals)
    assert boxes[0, :2].equal(targets.boxes[0, :2])
    assert used == [list(range(min(proposals, 88))), list(range(min(proposals, 90)))]


@pytest.mark.parametrize("proposals", [0, 200])
def test_jittered_rois_lie_near_real_objects(proposals):
    boxes, targets, used = sampled_rois(JitteredRoISampler(128), proposals)
    assert used == [list(range(min(proposals, 84)))] * 2
    overlaps, nearest = iou(boxes[0, :32, None], targets.boxes[0, :2]).max(1)
    assert overlaps.median() > 0.6 and overlaps.max() < 1 and set(nearest.tolist()) == {0, 1}


def matched_case(seed):
    torch.manual_seed(seed)
    targets = Targets(random_boxes(1, 4), torch.tensor([[2, 0, 1, -1]]))
    rois = torch.cat([targets.boxes + torch.rand(1, 4, 4), random_boxes(1, 12)], 1)
    overlaps, nearest = torchvision.ops.box_iou(rois[0], targets.boxes[0, :3]).max(1)
    return rois, targets, overlaps > 0.5, targets.boxes[0, nearest], targets.classes[0, nearest]


@given(seeds)
def test_the_papers_head_agrees_with_detectron2s_box_coding(seed):
    rois, targets, foreground, truth, classes = matched_case(seed)
    predictor, coding = SoftmaxPredictor(6, 3, 1, 1), Box2BoxTransform((1, 1, 1, 1))
    hidden = torch.randn(1, 16, 6)
    assert predictor.losses(predictor(hidden, rois, None, None), targets)["loss_cls"].item() == (
        pytest.approx(1)
    )
    for parameter in predictor.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    out = predictor(hidden, rois, None, None)
    torch.testing.assert_close(
        out.boxes[0], coding.apply_deltas(out.deltas[0], rois[0]), atol=1e-3, rtol=1e-4
    )
    errors = (out.deltas[0] - coding.get_deltas(rois[0], truth))[foreground].abs()
    losses = predictor.losses(out, targets)
    torch.testing.assert_close(
        losses["loss_box_reg"], torch.where(errors < 1, errors**2 / 2, errors - 0.5).sum() / 16
    )
    class_loss = F.cross_entropy(out.logits[0], classes.where(foreground, 3))
    torch.testing.assert_close(losses["loss_cls"], class_loss / math.log(4))


@given(seeds)
def test_the_quality_head_has_the_varifocal_and_giou_losses(seed):
    rois, targets, foreground, truth, classes = matched_case(seed)
    logits, boxes = torch.randn(1, 16, 3), rois + torch.rand(1, 16, 4)
    predictions = Predictions(rois, logits, None, boxes, torch.zeros(1, 3, 12, 12))
    losses = QualityPredictor(6, 3, 1, 2, {"p3": 4}, 8).losses(predictions, targets)
    quality, total = torchvision.ops.box_iou(boxes[0], truth).diag().tolist(), 0
    for roi, probabilities in enumerate(logits[0].sigmoid().tolist()):
        for index, p in enumerate(probabilities):
            q = quality[roi] if foreground[roi] and index == classes[roi] else 0
            total -= (q or 0.75 * p**2) * (q * math.log(p) + (1 - q) * math.log(1 - p))
    assert losses["loss_cls"].item() == pytest.approx(total / foreground.sum().item(), 1e-4)
    giou = torchvision.ops.generalized_box_iou_loss(boxes[0][foreground], truth[foreground], "mean")
    torch.testing.assert_close(losses["loss_box_reg"], 2 * giou)


@given(seeds, st.integers(1, 200), st.integers(1, 40))
def test_selection_agrees_with_torchvisions_nms(seed, candidates, most):
    torch.manual_seed(seed)
    boxes, scores, valid = random_boxes(2, 30), torch.rand(2, 30, 3), torch.rand(2, 30) < 0.8
    selected = DetectionSelector(0.3, candidates, 0.4, most)(boxes, scores, valid)
    for image, found in enumerate(selected.to_instances([(90, 90)] * 2)):
        rois, classes = ((scores[image] > 0.3) & valid[image, :, None]).nonzero().T
        best = scores[image, rois, classes].argsort(descending=True)[:candidates]
        rois, classes = rois[best], classes[best]
        kept = torchvision.ops.batched_nms(
            boxes[image, rois], scores[image, rois, classes], classes, 0.4
        )[:most]
        assert found.pred_boxes.tensor.equal(boxes[image, rois[kept]])
        assert found.pred_classes.equal(classes[kept])


def test_the_focal_loss_is_retinanets():
    torch.manual_seed(0)
    predictor, rois = FocalPredictor(4, 3, 1, 1), torch.tensor([[[0.0, 0, 9, 9], [20, 20, 30, 30]]])
    untrained = predictor(torch.randn(1, 2, 4), rois, {}, None)
    torch.testing.assert_close(
        predictor.scores(untrained, None), torch.full((1, 2, 3), 0.01), atol=1e-4, rtol=0
    )
    logits = torch.randn(1, 2, 3)
    losses = predictor.losses(
        untrained._replace(logits=logits), Targets(rois[:, :1], torch.tensor([[2]]))
    )
    *wrong, right = logits.sigmoid().flatten()[[0, 1, 3, 4, 5, 2]]
    expected = -0.25 * (1 - right) ** 2 * right.log() - sum(
        0.75 * p**2 * (1 - p).log() for p in wrong
    )
    torch.testing.assert_close(losses["loss_cls"], expected)


def test_a_low_rank_layer_loses_only_the_smallest_singular_values():
    torch.manual_seed(0)
    weight, layer = torch.randn(20, 30), LowRankLinear(30, 20, 5)
    layer.load_state_dict(layer.factors_of(weight))
    lost = torch.linalg.eigvalsh(weight @ weight.T)[:-5].sum()
    torch.testing.assert_close(
        (layer(torch.eye(30)).T - weight).square().sum(), lost, rtol=1e-4, atol=0
    )
