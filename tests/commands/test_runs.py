"""What a run remembers, chooses and leaves behind."""

import json
import shutil
import time

import cv2
import numpy as np
import pytest
import torch
from detectron2.engine.hooks import CallbackHook
from detectron2.structures import BoxMode
from small import ROOT, SLIM, TINY_INPUT
from trainers import build_trainer

from denet_d2 import Predictor
from denet_d2.checkpoint import read_info
from denet_d2.config import CONFIGS
from denet_d2.data import load_dataset
from denet_d2.data.fingerprints import were_trained_on
from denet_d2.data.mirroring import one_sided_classes
from denet_d2.engine import schedule
from denet_d2.engine.schedule import TimeLimit
from denet_d2.workflows.options import TrainingOptions
from denet_d2.workflows.plan import complete_options, plan

BRIEFLY = "--size", 96, "--epochs", 0.3, *SLIM
IMAGES = [
    {
        "height": 640,
        "width": 640,
        "annotations": [{"bbox": [0, 0, 99, 99], "bbox_mode": BoxMode.XYXY_ABS, "category_id": 0}],
    }
]


def planned(*overrides, classes=("cat",), images=9, model=None, began_with=None):
    options = complete_options(TrainingOptions(model, overrides=overrides), IMAGES * images)
    return plan(options, IMAGES * images, list(classes), "out", began_with), options


def test_a_finished_run_keeps_one_checkpoint(run):
    assert [path.name for path in run.glob("*.pth")] == ["model_final.pth"]


@pytest.mark.parametrize(
    "mistake",
    [
        ("--model", "yolo"),
        ("MODEL.WEIGHTS", "missing.pth"),
        ("TEST.AUG.ENABLED", True),
        ("DATASETS.TEST", "('coco_2017_val',)"),
    ],
)
def test_a_mistake_makes_no_folder(denet, shapes, tmp_path, mistake):
    assert denet("train", shapes, "--out", tmp_path / "out", *BRIEFLY, *mistake)[0] == 2
    assert not list(tmp_path.iterdir())


def test_a_fine_tuned_model_knows_its_parents_images_and_validates_on_none(
    denet, run, awkward, tmp_path
):
    data = shutil.copytree(awkward, tmp_path / "data")
    for old, new in [("train", "seen"), ("test", "train"), ("val", "test"), ("seen", "val")]:
        (data / old).rename(data / new)
    command = (
        "train",
        data,
        "--out",
        tmp_path / "out",
        "--model",
        shutil.copytree(run, tmp_path / "p"),
    )
    status, _, messages = denet(*command, "--epochs", 0.1)
    assert status == 0 and "24 images of val are left out" in messages
    splits, known = load_dataset(data).splits, read_info(tmp_path / "out").trained_on
    counts = {name: sum(were_trained_on(records, known)) for name, records in splits.items()}
    assert counts == {"train": 4, "val": 24, "test": 0}
    shutil.rmtree(tmp_path / "p")
    assert denet("train", data, "--out", tmp_path / "out", "--resume", "--epochs", 3)[0] == 0
    assert read_info(tmp_path / "out").trained_on == known


def test_resuming_notices_changed_labels_but_not_a_moved_dataset(denet, run, awkward, tmp_path):
    data, out = (shutil.copytree(old, tmp_path / old.name) for old in (awkward, run))
    assert denet("train", data, "--out", out, "--resume")[0] == 0
    (data / "train/labels/train0003.txt").write_text("0 0.5 0.5 0.2 0.2")
    status, _, messages = denet("train", data, "--out", out, "--resume")
    assert status == 2 and "other images or labels" in messages


def test_train_net_knows_its_images_augments_and_replaces_no_config(fork, shapes, tmp_path):
    data = "DATASETS.TRAIN", "('mine_train',)", "DATASETS.TEST", "('mine_val',)"
    command = ROOT / "train_net.py", "--config-file", "denet18_plus_coco.yaml"
    command += "--register", "mine", shapes, *SLIM, *TINY_INPUT, *data, "OUTPUT_DIR", tmp_path
    command += "MODEL.ROI_HEADS.NUM_CLASSES", 3, "SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_BATCH", 2
    (tmp_path / "config.yaml").write_text("SEED: 1")
    assert fork(*command)[0] == 2 and (tmp_path / "config.yaml").read_text() == "SEED: 1"
    (tmp_path / "config.yaml").unlink()
    augment = "TEST.AUG.ENABLED", True, "TEST.AUG.MIN_SIZES", "(64,96)"
    status, log = fork(*command, *augment, "TEST.EXPECTED_RESULTS", "[['bbox','AP',99,1]]")
    assert status == 1 and "verification failed" in log, log
    records = load_dataset(shapes).splits["train"]
    assert all(were_trained_on(records, read_info(tmp_path).trained_on))


def test_compare_separates_models_of_one_name_and_reuses_no_stale_run(denet, shapes, tmp_path):
    data, models = shutil.copytree(shapes, tmp_path / "data"), []
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "m.yaml").write_text(f"_BASE_: {CONFIGS}/denet18_plus_coco.yaml\n")
        models += "--model", tmp_path / name / "m.yaml"
    command = "compare", data, "--out", tmp_path / "out", *models, "--json", *BRIEFLY
    assert len(json.loads(denet(*command)[1])) == 2
    for file, line in [(models[-1], "SEED: 5"), (data / "val/labels/val0000.txt", "0 .5 .5 .2 .2")]:
        before = file.read_text()
        file.write_text(before + line)
        status, _, messages = denet(*command)
        assert status == 2 and "changed" in messages
        file.write_text(before)
    (tmp_path / "out/comparison.md").write_text("my notes")
    assert denet(*command)[0] == 2 and (tmp_path / "out/comparison.md").read_text() == "my notes"


def test_svd_does_not_replace_its_input(denet, run, awkward, tmp_path):
    model = shutil.copy(run / "model.safetensors", tmp_path / "rank64.safetensors")
    status, _, messages = denet("experiment", "svd", awkward, model, "--out", tmp_path)
    assert status == 2 and "it is an input" in messages and list(tmp_path.iterdir()) == [model]


def test_a_model_scales_deep_images_by_its_datasets_range(denet, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (data / "classes.txt").write_text("hot")
    for number in range(4):
        pixels = np.full((96, 96), 29000 + 100 * number, np.uint16)
        pixels[24:72, 24:72] = 29400
        cv2.imwrite(data / f"{number}.png", pixels)
        (data / f"{number}.txt").write_text("0 0.5 0.5 0.5 0.5")
    assert denet("train", data, "--out", tmp_path / "run", *BRIEFLY)[0] == 0
    black, white = read_info(tmp_path / "run").cfg.INPUT.VALUE_RANGE
    assert black in (29000, 29100) and white == 29400
    mapper = Predictor(tmp_path / "run").mapper
    for number in (1, 3):
        image = mapper.prepare(data / f"{number}.png")["image"]
        ground = round(255 * (29000 + 100 * number - black) / (white - black))
        assert (image[0, 48, 48], image[0, 0, 0]) == (255, ground)


@pytest.mark.parametrize(
    ("classes", "mirrored"),
    [
        (["left", "right"], False),
        (["stop", "TurnLeft"], False),
        (["stop", "keepright"], False),
        (["左手", "猫"], False),
        (["b", "d"], False),
        (["digit_2", "digit_5"], False),
        (["Speed Limit 20", "Speed Limit 50", "stop"], False),
        (["two", "five"], False),
        (["0"], True),
        (["t-shirt", "copyright", "cleft", "upright piano", "mp3 player"], True),
        (["RBC", "WBC", "Platelets"], True),
    ],
)
def test_mirroring_is_off_where_it_would_change_a_class(classes, mirrored):
    assert mirrored != bool(one_sided_classes(classes))
    assert ("horizontal" if mirrored else "none") == planned(classes=classes)[0].INPUT.RANDOM_FLIP
    assert (
        planned("INPUT.RANDOM_FLIP", "horizontal", classes=classes)[0].INPUT.RANDOM_FLIP != "none"
    )


@pytest.mark.parametrize("size", [640, 200])
def test_the_test_size_follows_the_training_size(size):
    sizes = planned("INPUT.MIN_SIZE_TRAIN", f"({size},)")[0].INPUT
    assert (size,) * 3 == (sizes.MIN_SIZE_TEST, sizes.MAX_SIZE_TEST, sizes.MAX_SIZE_TRAIN)


def test_a_run_from_a_gpu_keeps_its_batch_and_length_on_a_cpu():
    first, options = planned("MODEL.DEVICE", "cuda", images=5000)
    resumed, _ = planned("MODEL.DEVICE", "cpu", images=5000, began_with=(first, options))
    assert (first.SOLVER, 32) == (resumed.SOLVER, resumed.SOLVER.IMS_PER_BATCH)


def test_a_slow_first_step_does_not_use_up_the_warm_up(shapes, tmp_path, monkeypatch):
    now, rates = [time.time()], []
    monkeypatch.setattr(schedule.time, "time", lambda: now[0])

    def tick(trainer):
        now[0] += 70 if trainer.iter == 0 else 1.5
        if trainer.iter:
            rates.append(trainer.optimizer.param_groups[-1]["lr"])

    trainer = build_trainer(shapes, tmp_path, *SLIM, limit=TimeLimit(100, now[0]))
    trainer.register_hooks([CallbackHook(before_step=tick)])
    trainer.train()
    assert trainer.steps_done == 21 and torch.tensor(rates).argmax() >= 3
