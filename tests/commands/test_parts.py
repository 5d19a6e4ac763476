"""Users' own parts, and timm's backbones."""

import pytest
import timm
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.utils.events import EventStorage
from safetensors.torch import save_file
from small import SLIM, assert_same_detections, sample, small_config

from denet_d2 import Predictor, modeling
from denet_d2.checkpoint import load_weights, read_info
from denet_d2.config import load_config
from denet_d2.engine import build_optimizer
from denet_d2.errors import UserError
from denet_d2.modeling import proposals, roi_heads
from denet_d2.modeling.build import build_detector

KEY = "MODEL.DENET.BACKBONE"


@pytest.mark.parametrize(
    ("registry", "key", "base"),
    [
        (modeling.CORNER_HEAD_REGISTRY, "CORNERS.HEAD", proposals.LinearCornerHead),
        (modeling.CORNER_LOSS_REGISTRY, "CORNERS.LOSS", proposals.FocalCornerLoss),
        (modeling.ROI_SAMPLER_REGISTRY, "HEAD.ROI_SAMPLER", roi_heads.JitteredRoISampler),
        (modeling.GRID_REGISTRY, "HEAD.GRID", roi_heads.BoxGrid),
        (modeling.PREDICTOR_REGISTRY, "HEAD.PREDICTOR", roi_heads.SoftmaxPredictor),
    ],
)
def test_a_registered_part_is_the_one_that_runs(registry, key, base):
    calls = []

    @registry.register()
    class Mine(base):
        def forward(self, *inputs):
            calls.append(self)
            return super().forward(*inputs)

    model = build_detector(small_config("denet18_plus", *SLIM, f"MODEL.DENET.{key}", "Mine"))
    with EventStorage():
        model([sample(64, 64, [[8, 8, 40, 40]])])
    assert len(calls) == 1


def test_a_part_gets_the_config_if_it_asks():
    @modeling.CORNER_LOSS_REGISTRY.register()
    class Configured(proposals.FocalCornerLoss):
        def __init__(self, weight, cfg):
            super().__init__(weight * cfg.MODEL.DENET.STRIDE)

    cfg = small_config("denet18_plus", *SLIM, "MODEL.DENET.CORNERS.LOSS", "Configured")
    assert build_detector(cfg).proposal_generator.loss.weight == 8


def test_a_backbone_brings_its_weights_and_normalisation_unless_they_are_given():
    model = load_config("denet18_plus_coco.yaml", [KEY, "timm/tf_efficientnet_lite0"]).MODEL
    assert model.WEIGHTS == "hf://timm/tf_efficientnet_lite0.in1k"
    assert model.PIXEL_MEAN == model.PIXEL_STD == [127.5] * 3
    given = KEY, "timm/tf_efficientnet_lite0", "MODEL.WEIGHTS", "mine.pth"
    assert load_config("denet18_plus_coco.yaml", given).MODEL.WEIGHTS == "mine.pth"


@pytest.mark.parametrize("name", ["mobilenetv4_conv_small_050", "convnext_atto", "resnet10t"])
@torch.no_grad()
def test_a_classifiers_weights_give_timms_features(tmp_path, name):
    classifier, path = timm.create_model(name).eval(), str(tmp_path / "w.safetensors")
    tensors = {k: v.add_(0.01) if v.dim() == 1 else v for k, v in classifier.state_dict().items()}
    save_file(tensors, path)
    cfg, pixels = small_config("denet18_plus", KEY, f"timm/{name}"), torch.randn(1, 3, 64, 96)
    expected = classifier.forward_intermediates(pixels, intermediates_only=True)[-4:]
    ours, stock = build_detector(cfg).eval(), build_detector(cfg).eval()
    load_weights(ours, path, list("abc"), for_training=True)
    DetectionCheckpointer(stock).load(path)
    for model in (ours, stock):
        maps = list(model.backbone.bottom_up(pixels).values())
        torch.testing.assert_close(maps, expected, atol=1e-4, rtol=1e-3)
    save_file(timm.create_model("resnet18").state_dict(), path)
    with pytest.raises(UserError, match="do not fit"):
        load_weights(ours, path, list("abc"), for_training=True)


def test_a_timm_backbone_learns_at_its_own_rate_above_its_frozen_stages():
    cfg = small_config("denet18_plus", KEY, "timm/resnet10t")
    model = build_detector(cfg)
    groups = build_optimizer(cfg.SOLVER, model).param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    named = model.backbone.bottom_up.features.model.named_parameters()
    by_stage = {(name.partition(".")[0], rates.get(parameter)) for name, parameter in named}
    frozen = {(stage, None) for stage in ("conv1", "bn1", "layer1")}
    assert by_stage == frozen | {(f"layer{n}", 0.005 * 0.06) for n in (2, 3, 4)}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--backbone", "timm/vit_tiny_patch16_224"], "does not fit"),
        (["--backbone", "timm/nothing"], "no timm/NAME"),
        (["--backbone", "timm/resnet10t", "--model", "retinanet_r18"], "needs DeNet's decoder"),
    ],
)
def test_a_backbone_that_does_not_fit_is_refused(denet, shapes, tmp_path, options, words):
    status, _, messages = denet("train", shapes, "--out", tmp_path / "out", *options)
    assert status == 2 and words in messages and not list(tmp_path.iterdir())


def test_a_timm_model_trains_resumes_and_exports(denet, shapes, tmp_path):
    backbone = "--backbone", "timm/mobilenetv4_conv_small_050"
    command = "train", shapes, "--out", tmp_path, "--resume", "--size", 96, *backbone
    assert denet(*command, "--epochs", 1, "MODEL.WEIGHTS", "", "SEED", 0)[0] == 0
    status, _, messages = denet(*command, "--epochs", 2)
    assert status == 0 and "Resuming after step 3" in messages
    assert backbone[1] == read_info(tmp_path).cfg.MODEL.DENET.BACKBONE
    status, _, messages = denet("export", tmp_path, "--out", tmp_path / "m.onnx")
    assert status == 0, messages
    image = shapes / "test/images/test0000.jpg"
    paths = tmp_path / "m.onnx", tmp_path
    found = (Predictor(path, "cpu", 0, exact=True)(image)[:5] for path in paths)
    assert_same_detections(*found, tolerance=0.05)
