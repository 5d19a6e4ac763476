"""Each of Detectron2's keys takes effect or is refused."""

import logging
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode, get_cfg
from detectron2.engine import DefaultTrainer
from detectron2.modeling import build_model
from detectron2.solver import get_default_optimizer_params
from detectron2.solver.lr_scheduler import _get_warmup_factor_at_iter
from safetensors.torch import save_file
from small import ROOT, SLIM, TINY_INPUT, ZOO_CONFIGS, small_config
from trainers import build_trainer

from denet_d2.checkpoint import pretrained
from denet_d2.config import load_config, stored_config, training_size
from denet_d2.config.queries import flatten, unused
from denet_d2.config.stock_keys import check_stock_keys, refused_keys, warn_of_unused_keys
from denet_d2.data import TrainingMapper
from denet_d2.data.loaders import TrainingSamples, repeat_factors
from denet_d2.engine import build_optimizer
from denet_d2.engine.schedule import base_rate, rate_factor
from denet_d2.errors import UserError

# Every input is a square, both kinds of mask are read, and the rest is no setting of training.
NEEDLESS = {"DATALOADER.ASPECT_RATIO_GROUPING", "INPUT.MASK_FORMAT", "GLOBAL.HACK", "VERSION"}
# Keys that count only when the one beside them is switched on.
SWITCHED = "INPUT.CROP.", "TEST.AUG.", "TEST.PRECISE_BN.", "DATASETS.PR", "MODEL.RESNETS.DEFORM_"


def note_reads():
    """In the trainer's process: append the name of each key that is read to a file."""
    read, seen = CfgNode.__getattr__, set()

    def noting(node, name):
        if (key := f"{','.join(sorted(node))} {name}\n") not in seen:
            seen.add(key)
            with Path("reads").open("a") as file:
                file.write(key)
        return read(node, name)

    CfgNode.__getattr__ = noting


def test_every_stock_key_is_read_refused_or_of_a_part_that_the_model_lacks(fork, tmp_path):
    settings = *SLIM, *TINY_INPUT, "SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_BATCH", 2
    command = ROOT / "train_net.py", "--config-file", "hybrids/denet34_focal_coco.yaml"
    status, log = fork(*command, *settings, folder=tmp_path, prepare=note_reads)
    assert status == 0, log
    cfg, reads = load_config(command[2], settings), (tmp_path / "reads").read_text().splitlines()

    def is_read(key):
        *parents, name = key.split(".")
        node = cfg
        for parent in parents:
            node = node[parent]
        return f"{','.join(sorted(node))} {name}" in reads

    ignored = {
        key
        for key in flatten(get_cfg()).keys() - NEEDLESS - refused_keys(cfg).keys()
        if not (is_read(key) or unused(cfg, key))
        and (key.endswith(("ENABLED", "PER_STAGE")) or not key.startswith(SWITCHED))
    }
    assert not ignored


def test_the_repeat_factor_sampler_shows_a_rare_class_as_often_as_its_formula_says():
    records = [{"id": n, "annotations": [{"category_id": int(n == 0)}]} for n in range(20)]
    sampler = "DATALOADER.SAMPLER_TRAIN", "RepeatFactorTrainingSampler"
    cfg = small_config("denet18_plus", *sampler, "DATALOADER.REPEAT_THRESHOLD", 0.3)
    mapper = SimpleNamespace(scale=0, draw=lambda record, rng: record["id"])
    samples = TrainingSamples(records, mapper, 0, repeats=repeat_factors(cfg, records))
    counts = Counter(samples[position] for position in range(4000))
    assert counts[0] / counts[7] == pytest.approx((0.3 / 0.05) ** 0.5, rel=0.06)
    assert len(counts) == 20


@pytest.mark.parametrize("method", ["linear", "constant"])
def test_the_warm_up_is_detectron2s(method):
    warm_up = "SOLVER.WARMUP_METHOD", method, "SOLVER.WARMUP_FACTOR", 0.3, "SOLVER.WARMUP_ITERS", 10
    solver = load_config("denet34_voc.yaml", warm_up).SOLVER
    # Ours counts the step that is being made.
    expected = [_get_warmup_factor_at_iter(method, step + 1, 10, 0.3) for step in range(12)]
    assert [rate_factor(solver, step, 0) for step in range(12)] == pytest.approx(expected)


def test_biases_get_detectron2s_rate():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    solver = load_config("denet34_voc.yaml", ["SOLVER.BIAS_LR_FACTOR", 2]).SOLVER
    stock = get_default_optimizer_params(model, base_lr=0.1, bias_lr_factor=2)

    def rates(groups):
        return {id(p): group.get("lr", 0.1) for group in groups for p in group["params"]}

    assert rates(build_optimizer(solver, model).param_groups) == rates(stock)


def test_precise_bn_gives_the_mean_of_the_data(shapes, tmp_path):
    precise = "TEST.PRECISE_BN.ENABLED", "True", "TEST.PRECISE_BN.NUM_ITER", 3
    settings = "SOLVER.MAX_ITER", 1, "MODEL.BACKBONE.FREEZE_AT", 0
    trainer, means = build_trainer(shapes, tmp_path, *SLIM, *precise, *settings), []
    norm = trainer.model.backbone.bottom_up.stem.conv1.norm
    norm.register_forward_pre_hook(lambda _, inputs: means.append(inputs[0].mean((0, 2, 3))))
    trainer.train()
    saved = torch.load(tmp_path / "model_final.pth")["model"]
    name = "backbone.bottom_up.stem.conv1.norm.running_mean"
    torch.testing.assert_close(saved[name], torch.stack(means[-3:]).mean(0))


def test_the_reference_world_size_scales_the_run(shapes, tmp_path):
    trainer = build_trainer(shapes, tmp_path, *SLIM, "SOLVER.REFERENCE_WORLD_SIZE", 2)
    assert (trainer.cfg.SOLVER.IMS_PER_BATCH, trainer.max_iter) == (2, 8)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("denet18_plus", "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 128),
        ("denet18_plus", "MODEL.PROPOSAL_GENERATOR.MIN_SIZE", 9),
        ("denet18_plus", "DATALOADER.SAMPLER_TRAIN", "Other"),
        ("denet18_plus", "SOLVER.WARMUP_METHOD", "other"),
        ("denet18_plus", "TEST.IMS_PER_BATCH", 0),
        ("retinanet_r18", "TEST.AUG.ENABLED", True),
    ],
)
def test_a_key_that_cannot_be_honoured_is_refused(shapes, tmp_path, name, key, value):
    with pytest.raises(UserError, match=key):
        build_trainer(shapes, tmp_path, *SLIM, key, value, name=name)


def test_a_key_of_a_missing_part_is_named(caplog):
    keys = "MODEL.RPN.NMS_THRESH", "SOLVER.MOMENTUM", "MODEL.ROI_HEADS.NMS_THRESH_TEST"
    with caplog.at_level(logging.WARNING):
        warn_of_unused_keys(small_config("denet18_plus"), keys)
    assert caplog.text.endswith("MODEL.RPN.NMS_THRESH, SOLVER.MOMENTUM.\n")


def test_no_detector_of_the_zoo_is_refused():
    files = [path for path in ZOO_CONFIGS.glob("**/*.yaml") if "rcnn" in path.name]
    assert len(files) > 50
    for file in files:
        cfg = load_config(file, ["MODEL.KEYPOINT_ON", False])
        check_stock_keys(cfg)
        TrainingMapper.from_config(cfg)


def test_the_largest_training_size_is_capped_only_by_a_cap_that_comes_with_it():
    sizes = "INPUT.MIN_SIZE_TRAIN", "(640,)", "INPUT.MAX_SIZE_TRAIN", 576
    assert training_size(load_config("denet34_voc.yaml", sizes[:2])) == 640
    assert training_size(load_config("denet34_voc.yaml", sizes)) == 576


def test_a_stored_config_of_version_1_says_what_that_release_did():
    solver = {"BASE_LR": 0.1, "RATE_AT_BATCH": (0.1, 128), "IMS_PER_BATCH": 8}
    solver |= {"BIAS_LR_FACTOR": 2.0, "WARMUP_FACTOR": 0.5}
    model = {"ROI_HEADS": {"NAME": "SparseROIHeads", "BATCH_SIZE_PER_IMAGE": 128}}
    sizes = {"MIN_SIZE_TRAIN": (512, 640), "MAX_SIZE_TRAIN": 512, "CROP": {"ENABLED": True}}
    cfg = stored_config({"SOLVER": solver, "MODEL": model, "INPUT": sizes})
    check_stock_keys(cfg)
    assert (base_rate(cfg.SOLVER), training_size(cfg)) == (0.00625, 640)
    assert (cfg.SOLVER.BIAS_LR_FACTOR, cfg.SOLVER.WARMUP_FACTOR) == (1, 0)
    assert not cfg.INPUT.CROP.ENABLED


def test_the_default_trainer_takes_adamw_and_clips_for_denet_plus_only():
    cfg = small_config("denet18_plus", *SLIM)
    model = build_model(cfg)
    optimizer = DefaultTrainer.build_optimizer(cfg, model)
    assert type(optimizer) is torch.optim.AdamW
    assert {group["lr"] for group in optimizer.param_groups} == {0.005, 0.005 * 0.06}
    weight = model.roi_heads.predictor.box_deltas.weight
    weight.grad = torch.full_like(weight, 1e3)
    optimizer.step()
    assert weight.grad.norm() == pytest.approx(10)
    assert isinstance(DefaultTrainer.build_optimizer(get_cfg(), model), torch.optim.SGD)


@pytest.mark.parametrize(
    ("settings", "words"),
    [((), "STRIDE_IN_1X1 False"), (("MODEL.RESNETS.STRIDE_IN_1X1", False), "INPUT.FORMAT RGB")],
)
def test_hub_weights_are_refused_under_the_zoos_settings(tmp_path, monkeypatch, settings, words):
    save_file({"layer1.0.conv1.weight": torch.ones(1)}, tmp_path / "w")
    monkeypatch.setattr(pretrained, "download", lambda _: tmp_path / "w")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    file = ZOO_CONFIGS / "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"
    model = build_model(load_config(file, [*SLIM, "MODEL.DEVICE", "cpu", *settings]))
    with pytest.raises(UserError, match=words):
        DetectionCheckpointer(model).load("hf://timm/resnet50.tv_in1k")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("_BASE_: own.yaml", "leads back"),
        ("SEED: " + "[" * 5000, "Cannot read"),
        ("", "Cannot read"),
    ],
    ids=["circle", "deep", "empty"],
)
def test_a_faulty_config_gives_a_message(tmp_path, text, words):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(UserError, match=words):
        load_config(tmp_path / "own.yaml")
