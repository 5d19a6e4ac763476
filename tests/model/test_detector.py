"""Whole models, ours and mixed with stock parts."""

import pytest
import torch
from detectron2.modeling import GeneralizedRCNN, build_model
from detectron2.utils.events import EventStorage
from small import assert_same_detections, lively_model, sample, small_config
from torch.utils._python_dispatch import TorchDispatchMode

from denet_d2.inference.detectors import to_half
from denet_d2.inference.folding import fold
from denet_d2.modeling.build import build_detector

OURS = ["denet34", "denet34_skip", "denet34_wide", "denet18_plus", "denet18_fpn"]
STOCK = ["faster_rcnn_r18", "retinanet_r18"]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def mixed_batch():
    return [sample(64, 40, [[4, 8, 30, 50], [10, 10, 12, 12]], [2, 0]), sample(33, 64, seed=1)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "batch", [[*mixed_batch(), sample(96, 96)], [sample(96, 96)]], ids=["mixed", "no objects"]
)
@pytest.mark.parametrize("name", [*OURS, "denet34_focal", *STOCK])
def test_losses_are_finite_and_reach_every_weight(name, batch, device):
    model = build_detector(small_config(name, "MODEL.DEVICE", device))
    with EventStorage(), torch.autocast(device, torch.bfloat16):
        total = sum(model(batch).values())
    total.backward()
    assert total.isfinite()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("name", [*OURS, "denet34_focal"])
def test_training_and_detection_read_no_value_back(name):
    """Tensors on the meta device have no values, so any synchronisation raises."""
    model = build_model(small_config(name, "MODEL.DEVICE", "meta"))
    assert sum(model(mixed_batch()).values()).is_meta
    found = model.eval().detect(
        torch.empty(2, 3, 64, 64, device="meta"), torch.empty(2, 2, device="meta")
    )
    assert found.boxes.shape == (2, 100, 4)


class CountComputations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        # Views and copies pack the list of inputs into one batch.
        self.count += not function.is_view and function is not torch.ops.aten.copy_.default
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", OURS)
def test_training_does_not_loop_over_images(name):
    model, counts = build_detector(small_config(name)), []
    for batch in (mixed_batch(), 3 * mixed_batch()):
        with CountComputations() as computations:
            model(batch)
        counts.append(computations.count)
    assert counts[0] == counts[1] > 100


@pytest.mark.parametrize("name", OURS)
@torch.no_grad()
def test_results_do_not_depend_on_the_batch_or_the_interface(name):
    model, batch = lively_model(small_config(name)), mixed_batch()
    # Some CPUs pick a float32 kernel, and so its rounding, by the size of the batch.
    to_half(model, torch.float64)
    batch[0].update(height=640, width=400)
    together = model(batch)
    through_adapters = GeneralizedRCNN.inference(model, batch)
    for inputs, result, adapted in zip(batch, together, through_adapters, strict=True):
        assert_same_detections(model([inputs])[0]["instances"], result["instances"], 0.01)
        assert_same_detections(adapted["instances"], result["instances"])
    assert together[0]["instances"].pred_boxes.tensor.max() > 64


@pytest.mark.parametrize(
    ("name", "device", "shape"),
    [
        ("denet18_plus", "cpu", (32, 64)),
        ("denet18_plus", "meta", (64, 64)),
        ("denet34_skip", "cpu", (64, 64)),
    ],
)
def test_only_denet_plus_on_a_cpu_does_without_the_square(name, device, shape):
    model = build_model(small_config(name)).eval().to(device)
    assert model.preprocess_image([sample(20, 64)]).tensor.shape[2:] == shape


@pytest.mark.parametrize("name", ["denet18_plus", "denet18_mask"])
@torch.no_grad()
def test_an_image_of_another_shape_does_not_change_its_neighbours(name):
    model = lively_model(small_config(name, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0", size=128))
    batch = [sample(90, 128), sample(128, 60, seed=1)]
    for inputs, result in zip(batch, model(batch), strict=True):
        assert_same_detections(model([inputs])[0]["instances"], result["instances"])


@pytest.mark.parametrize("name", OURS + STOCK)
@torch.no_grad()
def test_folding_keeps_the_features(name):
    model = lively_model(small_config(name))
    pixels = model.preprocess_image(mixed_batch()).tensor
    folded = fold(model)
    assert not [name for name in folded.backbone.state_dict() if "running_var" in name]
    torch.testing.assert_close(
        folded.backbone(pixels), model.backbone(pixels), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("architecture", ["GeneralizedRCNN", "DeNet"])
@pytest.mark.parametrize(
    "swap",
    [
        ("MODEL.PROPOSAL_GENERATOR.NAME", "CornerProposalGenerator"),
        ("MODEL.ROI_HEADS.NAME", "SparseROIHeads"),
    ],
)
def test_one_key_swaps_a_part_into_faster_rcnn(swap, architecture):
    model = lively_model(
        small_config("faster_rcnn_r18", *swap, "MODEL.META_ARCHITECTURE", architecture)
    )
    with torch.no_grad():
        found = model.inference(mixed_batch(), do_postprocess=False)
    for instances, (height, width) in zip(found, [(64, 40), (33, 64)], strict=True):
        assert len(instances)
        assert (instances.pred_boxes.tensor <= torch.tensor([width, height] * 2)).all()
    with EventStorage():
        losses = model.train()(mixed_batch())
    assert sum(losses.values()).isfinite()
    assert ("loss_corner" in losses) != ("loss_rpn_cls" in losses)


@pytest.mark.parametrize("wanted", [{}, {"height": 1001, "width": 333}, {"height": 7, "width": 9}])
@torch.no_grad()
def test_boxes_are_rescaled_as_detectron2_does_it(wanted):
    model, batch = lively_model(small_config("denet18_plus")), mixed_batch()
    batch[0] |= wanted
    unscaled = model.inference(batch, do_postprocess=False)
    expected = GeneralizedRCNN._postprocess(unscaled, batch, [(64, 40), (33, 64)])
    for ours, stock in zip(model(batch), expected, strict=True):
        assert_same_detections(ours["instances"], stock["instances"])


def test_a_model_predicts_without_no_grad_as_stock_ones_do():
    assert len(lively_model(small_config("denet18_plus"))(mixed_batch())[0]["instances"])
