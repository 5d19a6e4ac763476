"""docs/python.md, run as it is written, but for a few steps."""

import json
import logging
import os
import random
import re
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.structures import pairwise_iou
from small import ROOT, SLIM
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import denet_d2
from denet_d2.checkpoint import read_info
from denet_d2.data import load_dataset
from denet_d2.errors import UserError

LOOP, STOCK = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)


def surroundings():
    names = "", "denet_d2", "detectron2", "fvcore", "torch.onnx"
    return {
        "logging": [(x.level, x.propagate, [*x.handlers]) for x in map(logging.getLogger, names)],
        "threads": (torch.get_num_threads(), cv2.getNumThreads(), set(threading.enumerate())),
        "random": (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        ),
        "signals": [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))],
        "torch": (torch.backends.cudnn.benchmark, torch.is_grad_enabled()),
    }


def test_the_whole_loop(run, awkward, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(awkward, "labelled")
    shutil.copy(awkward / "train/images/train0000.jpg", "photo.jpg")
    (tmp_path / "photos").mkdir()
    video = cv2.VideoWriter("clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, (320, 240))
    for number in range(4):
        frame = cv2.imread(awkward / f"train/images/train000{number}.jpg")[:, ::-1]
        cv2.imwrite(f"photos/{number}.png", frame), video.write(frame.copy())
    video.release()
    # The first model starts from one that has learnt, so that a few steps give detections.
    briefly = "epochs=1, settings={'SOLVER.BASE_LR': 1e-5}"
    script = LOOP.replace("minutes=5", f"model={str(run)!r}, {briefly}", 1).replace(
        "minutes=5", briefly
    )
    before, names = surroundings(), {}
    exec(script, names)
    assert surroundings() == before
    exec(STOCK, names)
    assert sys.modules["openvino_telemetry"] is None and os.environ["ORT_DISABLE_TELEMETRY"] == "1"

    assert len(load_dataset("new").splits["train"]) == 4
    assert len(read_info("run2").trained_on - read_info("run1").trained_on) == 4
    assert min(names["scores"][key] for key in ("AP50", "precision", "recall")) > 20
    assert "label" in (tmp_path / "check/report.html").read_text()
    assert len(names["counts"]) == 4 and sum(names["counts"]) > 3
    assert names["picture"].size == (320, 240) and names["names"] == read_info(run).classes
    events = EventAccumulator("run2").Reload()
    assert events.Scalars("AP")[-1].value > 0 and events.Scalars("total_loss")


def test_the_default_predictor_finds_what_ours_finds(run, awkward):
    stock, ours = DefaultPredictor(denet_d2.load_model_config(run)), denet_d2.Predictor(run)
    for file in sorted(awkward.glob("train/images/*"))[:6]:
        image = cv2.resize(cv2.imread(file), (96, 72), interpolation=cv2.INTER_AREA)
        found, expected = stock(image)["instances"].to("cpu"), ours(image)
        assert found.pred_classes.equal(expected.pred_classes)
        assert (pairwise_iou(found.pred_boxes, expected.pred_boxes).diag() > 0.99).all()
    assert len(expected)


def test_training_works_in_another_thread_and_skips_a_broken_image_on_request(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    (data / "train/images/train0001.jpg").write_bytes(b"half")
    options = {"size": 96, "epochs": 0.3, "settings": dict(zip(SLIM[::2], SLIM[1::2], strict=True))}
    with pytest.raises(UserError, match="train0001"):
        denet_d2.train(data, tmp_path / "run", **options)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(
            denet_d2.train, data, tmp_path / "run", skip_broken=True, **options
        ).result()
    assert len(read_info(run.model_file).trained_on) == 23 and run.report_file.is_file()


@pytest.mark.parametrize("labels", ["none", "yolo", "coco"])
def test_eval_counts_false_alarms_on_a_set_without_objects(denet, run, awkward, tmp_path, labels):
    data = shutil.copytree(awkward / "test/images", tmp_path / "data")
    images = sorted(data.iterdir())
    for image in images if labels == "yolo" else ():
        image.with_suffix(".txt").touch(), (data / "classes.txt").write_text("other")
    if labels == "coco":
        (data / "_annotations.coco.json").write_text('{"images": [], "annotations": []}')
    status, output, messages = denet("eval", run, data, "--json", "--out", tmp_path / "report")
    assert status == 0, messages
    scores, alarms = json.loads(output), sum(map(len, denet_d2.Predictor(run)(images)))
    assert (scores["AP"], scores["recall"]) == (None, None)
    assert scores["false_alarms_per_image"] == alarms / 5 > 0
    assert denet("eval", run, data)[0] == 0
