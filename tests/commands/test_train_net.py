"""train_net.py, run as users run it."""

import json
import os
import subprocess
import sys

import pytest
import torch
import torchvision
from small import NARROW, ROOT, TINY_INPUT

from denet_d2 import Predictor
from denet_d2.checkpoint import read_info
from denet_d2.data import load_dataset
from denet_d2.evaluation.matching import best_threshold, match


def train_net(*args, **variables):
    command = [sys.executable, "train_net.py", *map(str, args)]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )


def test_train_resume_and_evaluate(shapes, tmp_path):
    config = "--config-file", "configs/denet34_skip_coco.yaml", "--register", "mine", shapes
    data = "DATASETS.TRAIN", "('mine_train',)", "DATASETS.TEST", "('mine_val',)"
    settings = *NARROW, *TINY_INPUT, *data, "SOLVER.IMS_PER_BATCH", 12, "OUTPUT_DIR", tmp_path

    first = train_net(*config, *settings, "SOLVER.EPOCHS", 1)
    assert first.returncode == 0, first.stderr
    assert "Traceback" not in first.stderr
    refused = train_net(*config, *settings, "SOLVER.EPOCHS", 2)
    assert refused.returncode == 2 and "--resume" in refused.stderr
    assert train_net(*config, "--resume", *settings, "SOLVER.EPOCHS", 2).returncode == 0
    rows = [json.loads(line) for line in (tmp_path / "metrics.json").read_text().splitlines()]
    assert [row["iteration"] for row in rows if "bbox/AP" in row and "total_loss" in row] == [1, 3]

    model = tmp_path / "model.safetensors"
    from_file = "--config-file", model, *config[2:], "--eval-only", *data, "OUTPUT_DIR", tmp_path
    for arguments in (from_file, (*config, "--eval-only", "--resume", *settings)):
        evaluation = train_net(*arguments)
        assert evaluation.returncode == 0 and "AP,AP50" in evaluation.stdout, evaluation.stderr


def test_missing_data_gives_one_message(tmp_path):
    result = train_net(
        *("--config-file", "configs/denet101_skip_coco.yaml", "OUTPUT_DIR", tmp_path),
        DETECTRON2_DATASETS=str(tmp_path),
    )
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert f"{tmp_path}/coco/annotations/instances_train2017.json" in result.stderr


def test_denet101_skip_reaches_its_batch_of_128_on_coco(real_data, tmp_path):
    torch.save(
        torchvision.models.resnet101(zero_init_residual=True).state_dict(), tmp_path / "r.pth"
    )
    result = train_net(
        *("--config-file", "configs/denet101_skip_coco.yaml", "MODEL.WEIGHTS", tmp_path / "r.pth"),
        *(*TINY_INPUT, "MODEL.DENET.HEAD.ROIS_PER_IMAGE", 32, "MODEL.DENET.SEARCH.MAX_BOXES", 32),
        *("SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_PASS", 64, "OUTPUT_DIR", tmp_path),
        DETECTRON2_DATASETS=str(real_data),
    )
    assert result.returncode == 0, result.stderr
    assert (
        "batches of 128 in micro-batches of" in result.stdout
        and "Results on coco_2017_val" in result.stdout
    )


def test_train_net_stores_the_threshold_of_the_best_f1(fork, run, awkward, tmp_path):
    info = read_info(run)
    data = "DATASETS.TRAIN", "('mine_train',)", "DATASETS.TEST", "('mine_val',)"
    settings = *data, "SOLVER.MAX_ITER", 1, "SOLVER.BASE_LR", 1e-9, "OUTPUT_DIR", tmp_path
    command = "--config-file", info.cfg.MODEL.WEIGHTS, "--register", "mine", awkward
    status, log = fork(ROOT / "train_net.py", *command, *settings)
    assert status == 0, log
    records = load_dataset(awkward).splits["val"]
    found = Predictor(tmp_path, threshold=0)([record["file_name"] for record in records])
    expected = best_threshold(list(map(match, records, found)))
    assert read_info(tmp_path).threshold == pytest.approx(expected, abs=1e-4) and expected != 0.5
