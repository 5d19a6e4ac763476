"""Corner targets, losses and proposals, against loops."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from denet_d2.modeling.backbone import UpsamplingConv
from denet_d2.modeling.proposals import (
    CornerMaps,
    CornerProposalGenerator,
    CornerSearch,
    CrossEntropyCornerLoss,
    FocalCornerLoss,
)

HEIGHT, WIDTH = 5, 7
quarters = st.integers(-8, 28).map(lambda n: n / 4)
sides = st.integers(1, 24).map(lambda n: n / 4)
boxes_in_cells = st.lists(
    st.tuples(quarters, quarters, sides, sides).map(lambda b: (*b[:2], b[0] + b[2], b[1] + b[3])),
    max_size=4,
)


def cells_of(box):
    x0, y0, x1, y1 = (math.floor(edge + 0.5) for edge in box)
    return x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)


def corners_of(box):
    x0, y0, x1, y1 = box
    return enumerate([(x0, y0), (x1, y0), (x0, y1), (x1, y1)])


def on_map(x, y):
    return min(max(x, 0), WIDTH - 1), min(max(y, 0), HEIGHT - 1)


def padded(boxes):
    """The padding is a box on the map, so that a loss that read it would change."""
    return torch.tensor([[*boxes, (1.0, 1, 3, 3)]]), torch.tensor([[True] * len(boxes) + [False]])


def noise(channels):
    generator = torch.Generator().manual_seed(channels)
    return torch.randn(1, channels, HEIGHT, WIDTH, generator=generator)


@given(boxes_in_cells)
def test_the_papers_corner_loss(boxes):
    logits = noise(4)
    true = torch.zeros(4, HEIGHT, WIDTH, dtype=torch.long)
    for box in boxes:
        for kind, (x, y) in corners_of(cells_of(box)):
            if 0 <= x < WIDTH and 0 <= y < HEIGHT:
                true[kind, y, x] = 1
    two_way = torch.stack([torch.zeros_like(logits[0]), logits[0]], 1)
    loss = CrossEntropyCornerLoss(100)(CornerMaps(logits), *padded(boxes))["loss_corner"]
    assert loss.item() == pytest.approx(
        100 * F.cross_entropy(two_way, true).item() / math.log(2), 1e-5
    )


@given(boxes_in_cells)
def test_the_focal_corner_loss(boxes):
    logits, (offsets, log_sizes) = noise(4), noise(16).chunk(2, 1)
    heat, offset_error, size_error, seen = torch.zeros(4, HEIGHT, WIDTH), 0, 0, []
    ys, xs = torch.meshgrid(torch.arange(HEIGHT), torch.arange(WIDTH), indexing="ij")
    for box in boxes:
        sides = box[2] - box[0], box[3] - box[1]
        sx, sy = (0.06 * side + 0.4 for side in sides)
        exact = dict(corners_of([box[0], box[1], box[2] - 1, box[3] - 1]))
        for kind, cell in corners_of(cells_of(box)):
            x, y = on_map(*cell)
            blob = torch.exp(-((xs - x) ** 2) / (2 * sx**2) - (ys - y) ** 2 / (2 * sy**2))
            heat[kind] = torch.maximum(heat[kind], blob)
            seen.append((kind, x, y, blob, exact[kind], sides))
    for kind, x, y, blob, corner, sides in seen:
        near = [on_map(x + dx, y + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]
        near = [(x, y) for x, y in near if blob[y, x] >= 0.99 * heat[kind, y, x]]
        total = sum(blob[y, x].item() ** 0.5 for x, y in near)
        for (x, y), axis in itertools.product(near, (0, 1)):
            weight, at = blob[y, x].item() ** 0.5 / total, (0, 2 * kind + axis, y, x)
            offset_error += weight * abs(offsets[at].item() - corner[axis] + (x, y)[axis])
            size_error += weight * abs(log_sizes[at].item() - math.log(max(sides[axis], 0.5)))
    p, corners = logits[0].sigmoid(), max(4 * len(boxes), 1)
    focal = torch.where(heat == 1, (1 - p) ** 2 * p.log(), (1 - heat) ** 4 * p**2 * (1 - p).log())
    losses = FocalCornerLoss(1)(CornerMaps(logits, offsets, log_sizes), *padded(boxes))
    expected = [-focal.sum().item() / corners, offset_error / corners / 2, size_error / corners / 2]
    assert [loss.item() for loss in losses.values()] == pytest.approx(expected, 1e-4)


def generator_with(search):
    return CornerProposalGenerator(in_feature="p3", stride=8, head=None, loss=None, search=search)


def test_maps_that_fit_the_losses_give_the_boxes_back():
    boxes = torch.tensor([[[10.0, 5, 45, 30], [51, 19.5, 90, 61]]])
    maps = CornerMaps(*(torch.zeros(1, n, 8, 12, requires_grad=True) for n in (4, 8, 8)))
    optimizer = torch.optim.Adam(maps)
    for step in range(200):
        optimizer.param_groups[0]["lr"] = 0.3 * (1 - step / 200) ** 3
        optimizer.zero_grad()
        sum(FocalCornerLoss(1)(maps, boxes / 8, torch.ones(1, 2, dtype=bool)).values()).backward()
        optimizer.step()
    generator = generator_with(CornerSearch(2, 8, 0, True, 2))
    found = generator.find_rois(maps, torch.tensor([[96.0, 64]])).boxes[0]
    torch.testing.assert_close(found[found[:, 0].argsort()], boxes[0], atol=0.05, rtol=0)


def test_the_objectness_is_the_logit_of_the_corner_score_and_padding_has_no_corners():
    logits = torch.full((1, 4, 8, 8), -20.0)
    for box, logit in [((1, 2, 3, 4), 0.7), ((1, 2, 6, 4), 0.7), ((0, 5, 2, 7), 3.0)]:
        for kind, (x, y) in corners_of(box):
            logits[0, kind, y, x] = logit
    generator = generator_with(CornerSearch(9, 64, 0.01, False, 2))
    rois = generator.find_rois(CornerMaps(logits), torch.tensor([[48.0, 40]]))
    (proposals,) = rois.to_instances([(40, 48)])
    assert proposals.proposal_boxes.tensor.tolist() == [[8, 16, 32, 40]]
    assert proposals.objectness_logits.item() == pytest.approx(0.7, abs=1e-5)
    assert set(proposals.get_fields()) == {"proposal_boxes", "objectness_logits"}


def test_the_upsampling_convolution_is_upsampling_then_convolution():
    layer = UpsamplingConv(3, 5).double()
    features = noise(3).double()
    expected = F.conv2d(F.interpolate(features, scale_factor=2), layer.weight, padding=1)
    torch.testing.assert_close(layer(features), expected)
