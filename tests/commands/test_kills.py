"""Runs that are killed and resumed end as unbroken ones. DENET_KILLS sets the number of kills."""

import os
import signal
import threading
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from small import SLIM

from denet_d2.checkpoint import read_info
from denet_d2.engine import Trainer
from denet_d2.workflows import validation
from denet_d2.workflows.options import TrainingOptions
from denet_d2.workflows.training import train

KILLS = int(os.environ.get("DENET_KILLS", 3))
MAX_STEPS = 6  # between two kills


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def doom(torn_write, seconds):
    """Die halfway through the file of this number, or so long after the first step began."""
    write, step, writes, steps = Path.write_bytes, Trainer.run_step, count(), count()

    def write_bytes(path, content):
        if next(writes) == torn_write:
            write(path, content[: len(content) // 2])
            die()
        return write(path, content)

    def run_step(trainer):
        if (number := next(steps)) == 0 and torn_write is None:
            threading.Timer(seconds, die).start()
        return die() if number == MAX_STEPS else step(trainer)

    Path.write_bytes, Trainer.run_step = write_bytes, run_step


def test_kills_at_random_times_change_nothing(fork, shapes, tmp_path):
    settings = "SEED", 0, "SOLVER.MAX_ITER", MAX_STEPS * KILLS + 1, "SOLVER.CHECKPOINT_PERIOD", 2
    command = "denet", "train", shapes, "--size", 96, "--resume", *SLIM, *settings, "--out"
    whole, broken, rng = tmp_path / "whole", tmp_path / "broken", np.random.default_rng(0)
    assert fork(*command, whole)[0] == 0
    for number in range(KILLS):
        fate = partial(doom, None if number % 2 else int(rng.integers(2, 8)), rng.uniform(0, 1))
        status, log = fork(*command, broken, prepare=fate)
        assert status == -signal.SIGKILL, log
    status, log = fork(*command, broken)
    assert status == 0 and "Resuming" in log and "damaged" not in log, log

    def outcome(folder):
        final = torch.load(folder / "model_final.pth")
        best = load_file(folder / "model.safetensors")
        return final["model"], final["optimizer"]["state"], best, read_info(folder).threshold

    torch.testing.assert_close(outcome(broken), outcome(whole), atol=0, rtol=0)
    assert not list(broken.glob(".partial*"))


def test_a_best_model_that_was_not_yet_written_is_not_lost(shapes, tmp_path, monkeypatch):
    score, save = validation.KeepBestModel._score, Trainer.save_model
    saved = []

    def falling_ap(hook, model):
        scores = score(hook, model)
        return replace(scores, metrics=scores.metrics | {"AP": 50 - 5 * hook.trainer.steps_done})

    def fail_once(trainer, threshold):
        saved.append(trainer.model.backbone.stages[0].norm.num_batches_tracked.item())
        if len(saved) == 1:
            raise KeyboardInterrupt
        save(trainer, threshold)

    monkeypatch.setattr(validation.KeepBestModel, "_score", falling_ap)
    monkeypatch.setattr(Trainer, "save_model", fail_once)
    options = TrainingOptions(size=96, overrides=(*SLIM, "SOLVER.MAX_ITER", "4"))
    with pytest.raises(KeyboardInterrupt):
        train(shapes, tmp_path, options)
    train(shapes, tmp_path, options, resume=True)
    assert saved == [2, 2]
