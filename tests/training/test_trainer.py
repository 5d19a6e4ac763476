import os
import signal
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from detectron2.engine.hooks import CallbackHook
from trainers import build_trainer

from denet_d2.checkpoint import CheckpointStore
from denet_d2.config import CONFIGS, load_config
from denet_d2.data import loaders
from denet_d2.data.labels import training_input
from denet_d2.data.loaders import TrainingSamples
from denet_d2.engine import hooks, memory, schedule
from denet_d2.engine.optimizer import build_optimizer
from denet_d2.engine.schedule import TimeLimit, base_rate, rate_factor, total_steps
from denet_d2.errors import UserError


def test_the_papers_schedule_is_in_epochs_and_a_given_length_scales_it():
    for overrides, steps in [([], 900), (["SOLVER.MAX_ITER", "90"], 90)]:
        solver = load_config("denet34_voc.yaml", overrides).SOLVER
        assert total_steps(solver, 1280) == steps
        rates = [base_rate(solver) * rate_factor(solver, n, n / steps) for n in range(steps)]
        assert rates == pytest.approx(np.repeat([0.1, 0.01, 0.001], steps // 3))


def test_the_papers_rate_follows_the_batch_unless_one_is_given(tmp_path):
    small_batch = ["SOLVER.IMS_PER_BATCH", "16"]
    assert base_rate(load_config("denet34_voc.yaml", small_batch).SOLVER) == 0.0125
    for rate in (0.003, 0.1):
        given = load_config("denet34_voc.yaml", [*small_batch, "SOLVER.BASE_LR", rate])
        own = f"_BASE_: {CONFIGS}/denet34_voc.yaml\nSOLVER: {{BASE_LR: {rate}}}"
        (tmp_path / "own.yaml").write_text(own)
        in_a_file = load_config(tmp_path / "own.yaml", small_batch)
        assert base_rate(given.SOLVER) == base_rate(in_a_file.SOLVER) == rate


def test_warm_up_takes_at_most_a_tenth_of_the_run():
    solver = load_config("denet34_plus_voc.yaml").SOLVER
    for steps, peak in [(100, 10), (10_000, 199)]:
        assert np.argmax([rate_factor(solver, n, n / steps) for n in range(steps)]) == peak


def test_a_time_limit_keeps_its_reserve_and_continues_with_what_was_left(monkeypatch):
    now = [1010]
    monkeypatch.setattr(schedule.time, "time", lambda: now[0])
    limit = TimeLimit(seconds=200, started=1000, reserve=10)
    limit.begin(spent=100)
    for now[0], progress in [(1010, 0.5), (1050, 0.75), (1090, 1), (2000, 1)]:
        assert limit.progress() == progress


def test_each_epoch_has_every_image_once_in_a_new_order():
    mapper = SimpleNamespace(scale=0, draw=lambda record, rng: record["id"])
    samples = TrainingSamples([{"id": n} for n in range(9)], mapper, 0)
    first, second = np.reshape([samples[position] for position in range(18)], (2, 9)).tolist()
    assert sorted(first) == sorted(second) == list(range(9)) and first != second


@pytest.mark.parametrize("name", ["denet34_skip", "denet18_plus", "retinanet_r18"])
def test_a_stopped_run_resumes_to_the_same_weights(shapes, tmp_path, name):
    (tmp_path / "whole").mkdir()
    whole = build_trainer(shapes, tmp_path / "whole", name=name)
    whole.train()
    broken = build_trainer(shapes, tmp_path, name=name)

    def terminate(trainer):
        if trainer.iter == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    broken.register_hooks([CallbackHook(before_step=terminate)])
    with pytest.raises(SystemExit):
        broken.train()
    (tmp_path / "model_0000002.pth").write_bytes(b"half a checkpoint")
    resumed = build_trainer(shapes, tmp_path, "SEED", "-1", name=name, resume=True)
    assert resumed.steps_done == 2
    resumed.train()
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_resuming_takes_more_steps_but_no_other_model(shapes, tmp_path):
    build_trainer(shapes, tmp_path, "SOLVER.MAX_ITER", "1").train()
    for change in [("MODEL.DENET.HEAD.FEATURES", "4"), ("SOLVER.OPTIMIZER", "SGD")]:
        with pytest.raises(UserError, match=f"another model.*{change[0]}"):
            build_trainer(shapes, tmp_path, *change, resume=True)
    longer = build_trainer(shapes, tmp_path, "SOLVER.MAX_ITER", "2", resume=True)
    longer.train()
    assert (longer.start_iter, longer.steps_done) == (1, 2)


def test_workers_give_the_same_batches_as_the_main_process(shapes, tmp_path, monkeypatch):
    trainer = build_trainer(shapes, tmp_path, "DATALOADER.NUM_WORKERS", "2")
    monkeypatch.setattr(loaders, "usable_cores", lambda: 1000)
    batches = iter(replace(trainer.data_loader, step=3))
    for position, sample in enumerate([*next(batches), *next(batches)], 12):
        expected = training_input(*trainer.data_loader.samples[position])
        assert sample["image"].is_shared() and sample["image"].equal(expected["image"])
        assert sample["instances"].gt_boxes.tensor.equal(expected["instances"].gt_boxes.tensor)


def test_a_cuda_run_trains(shapes, tmp_path, cuda):
    settings = "MODEL.DEVICE", "cuda", "SOLVER.AMP.ENABLED", "True", "DATALOADER.NUM_WORKERS", "2"
    trainer = build_trainer(shapes, tmp_path, *settings)
    trainer.train()
    assert (trainer.steps_done, trainer.losses.failures) == (4, 0)


def test_an_overflow_in_the_first_step_leaves_sgd_without_momentum():
    layer, scaler = torch.nn.Linear(64, 64), torch.GradScaler("cpu")
    optimizer = build_optimizer(load_config("denet34_voc.yaml").SOLVER, layer)
    for factor in (torch.inf, 0):
        optimizer.zero_grad()
        scaler.scale(factor * layer.bias.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert optimizer.state[layer.bias]["momentum_buffer"].count_nonzero() == 0


def test_micro_batches_shrink_with_the_free_memory(shapes, tmp_path, monkeypatch):
    trainer, fitting = build_trainer(shapes, tmp_path), []
    probe = [training_input(*trainer.data_loader.samples[position]) for position in (0, 1)]
    for megabytes in (1, 400, 100_000):
        monkeypatch.setattr(memory, "free_memory", lambda device, size=megabytes: size * 1e6)
        fitting.append(memory.images_that_fit(trainer.model, probe, trainer.autocast()))
    assert fitting[0] == 1 < fitting[1] < fitting[2] == memory.MAX_ON_CPU


def test_a_diverged_run_stops_and_saves_nothing(shapes, tmp_path):
    trainer = build_trainer(shapes, tmp_path, "SOLVER.BASE_LR", "1e30", name="denet34")
    with pytest.raises(UserError, match=r"not finite.*SOLVER.BASE_LR"):
        trainer.train()
    assert not list(tmp_path.glob("*.pth"))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (("MODEL.ROI_HEADS.NUM_CLASSES", "5"), "data has 3 classes"),
        (("DATASETS.TEST", "('nothing',)"), "registered as 'nothing'"),
        (("MODEL.DEVICE", "cuda:99"), "cuda:99"),
        (("MODEL.WEIGHTS", "missing.pth"), "no weights at"),
    ],
)
def test_faults_are_found_before_the_first_step(shapes, tmp_path, overrides, words):
    with pytest.raises(UserError, match=words):
        build_trainer(shapes, tmp_path, *overrides)


def test_old_checkpoints_are_pruned_and_a_folder_serves_one_run(tmp_path):
    store = CheckpointStore(tmp_path)
    with store.claim(resume=False):
        for iteration in range(5):
            store.save({"iteration": iteration}, final=False)
        with pytest.raises(UserError, match="Another process"), store.claim(True):
            pass
    assert len(list(tmp_path.glob("*.pth"))) == 3
    assert store.load_latest() == {"iteration": 4}
    with pytest.raises(UserError, match="--resume"), store.claim(False):
        pass


@pytest.mark.parametrize(
    ("others", "threads"), [(0, 4), (0.1, 4), (0.7, 3), (2, 2), (4, 1), (-3, 4)]
)
def test_training_leaves_busy_cores_to_others(others, threads, monkeypatch):
    hook, chosen = hooks.ShareCores(), []
    hook._most, hook._last = 4, (-10, 0)
    monkeypatch.setattr(hooks, "usable_cores", lambda: 4)
    monkeypatch.setattr(hook, "_clocks", lambda: (0, 10 * others))
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    hook.after_step()
    assert chosen == [threads]
