import pytest
import torch
from detectron2.modeling import build_model
from small import small_config

from denet_d2.config import CONFIGS, load_config, named_configs, set_input_size
from denet_d2.errors import UserError

SHIPPED = sorted(path for path in CONFIGS.glob("**/*.yaml") if path.parent.name != "base")


def weightless(path):
    with torch.device("meta"):
        return build_model(load_config(path, ["MODEL.DEVICE", "meta"]))


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_every_config_builds_with_its_own_weights_and_folder(path):
    cfg = load_config(path)
    assert f"output/{path.stem}" == cfg.OUTPUT_DIR
    if backbone := cfg.MODEL.DENET.BACKBONE:
        assert f"hf://{backbone}" == cfg.MODEL.WEIGHTS
    else:
        assert f"resnet{cfg.MODEL.RESNETS.DEPTH}." in cfg.MODEL.WEIGHTS
        assert str(cfg.MODEL.RESNETS.DEPTH) in path.stem
    is_voc = "voc" in path.stem or "starter" in path.stem
    assert (
        20 if is_voc else 1 if "keypoint" in path.stem else 80
    ) == cfg.MODEL.ROI_HEADS.NUM_CLASSES
    assert type(weightless(path)).__name__ == cfg.MODEL.META_ARCHITECTURE


@pytest.mark.parametrize(
    ("name", "millions"), [("denet34_skip", 33), ("denet101_skip", 69), ("denet101_wide", 86)]
)
def test_parameter_counts_are_the_papers(name, millions):
    count = sum(parameter.numel() for parameter in weightless(named_configs()[name]).parameters())
    assert count / 1e6 == pytest.approx(millions, abs=0.6)


def test_corner_loss_weights_are_the_papers():
    weights = {
        "denet34": (100, 100),
        "denet34_skip": (100, 100),
        "denet34_wide": (400, 400),
        "denet101": (50, 100),
        "denet101_skip": (50, 100),
        "denet101_wide": (200, 200),
    }
    for name, expected in weights.items():
        configs = [load_config(f"{name}_{data}.yaml") for data in ("coco", "voc")]
        assert tuple(cfg.MODEL.DENET.CORNERS.LOSS_WEIGHT for cfg in configs) == expected


def test_anchors_follow_the_input_size():
    cfg = load_config(named_configs()["faster_rcnn_r50_800"])
    set_input_size(cfg, 400)
    assert cfg.MODEL.ANCHOR_GENERATOR.SIZES == [[16], [32], [64], [128], [256]]


def test_retinanets_anchors_reach_further_down_but_keep_to_their_strides():
    cfg = load_config(named_configs()["retinanet_r18"])
    before = cfg.MODEL.ANCHOR_GENERATOR.SIZES
    set_input_size(cfg, 256)
    assert [pytest.approx([10, 20, 40]), *before[1:]] == cfg.MODEL.ANCHOR_GENERATOR.SIZES


def test_a_whole_number_sets_a_float():
    assert small_config("denet34", "SOLVER.EPOCHS", "3").SOLVER.EPOCHS == 3


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["SOLVER.NO_SUCH", "1"], "no setting SOLVER.NO_SUCH"),
        (["SOLVER.MAX_ITER", "many"], "SOLVER.MAX_ITER"),
        (["SOLVER.BASE_LR", "fast"], "SOLVER.BASE_LR"),
        (["SOLVER.MAX_ITER"], "pairs"),
        (["MODEL.DENET.STRIDE", "4"], "MODEL.DENET.STRIDE"),
        (["MODEL.DENET.CORNERS.HEAD", "x"], "LinearCornerHead"),
        (["MODEL.DENET.SEARCH.THRESHOLD", "1"], "MODEL.DENET.SEARCH"),
        (["MODEL.DENET.DECODER.CHANNELS", "(8,8,8,8)"], "DECODER.CHANNELS"),
    ],
)
def test_impossible_settings_name_their_key(overrides, words):
    with pytest.raises(UserError, match=words):
        build_model(small_config("denet34", *overrides))
