"""What may go wrong in a long run."""

import errno
import logging
import multiprocessing
import shlex
import subprocess
from itertools import islice
from pathlib import Path

import pytest
import torch
from detectron2.engine.hooks import CallbackHook
from small import SLIM, small_config
from trainers import build_trainer

from denet_d2.checkpoint import CheckpointStore, ModelInfo, load_detector, save_model
from denet_d2.config import override
from denet_d2.data import loaders
from denet_d2.errors import UserError


def spoil_steps(trainer, steps, part):
    """Makes the features, or only the loss, not finite."""

    def features(module, inputs, output):
        return output * torch.nan if trainer.iter in steps else output

    def losses(module, inputs, output):
        return output | {
            "loss_cls": output["loss_cls"] + (torch.inf if trainer.iter in steps else 0)
        }

    if part == "features":
        trainer.model.backbone.bottom_up.res3.register_forward_hook(features)
    else:
        trainer.model.register_forward_hook(losses)


@pytest.mark.parametrize("part", ["features", "loss"])
@pytest.mark.parametrize("name", ["denet34", "denet18_plus", "faster_rcnn_r18"])
def test_a_step_that_is_not_finite_changes_nothing(shapes, tmp_path, name, part):
    trainer, states = (
        build_trainer(shapes, tmp_path, *SLIM, "SOLVER.IMS_PER_PASS", "4", name=name),
        [],
    )

    def remember(_):
        tensors = [*trainer.model.state_dict().values()]
        tensors += [v for state in trainer.optimizer.state.values() for v in state.values()]
        states.append(torch.cat([t.flatten() for t in tensors if t.is_floating_point()]))

    spoil_steps(trainer, {1}, part)
    trainer.register_hooks([CallbackHook(after_step=remember)])
    trainer.train()
    assert states[1].equal(states[0]) and not states[2].equal(states[1])
    assert states[-1].isfinite().all() and (tmp_path / "model_final.pth").exists()


def test_a_loss_that_stays_infinite_stops_the_run_at_its_first_step(shapes, tmp_path):
    trainer = build_trainer(shapes, tmp_path, *SLIM, "SOLVER.MAX_ITER", "1000")
    spoil_steps(trainer, range(4, 1000), "loss")
    with pytest.raises(UserError, match=r"from step 5 on.*SOLVER.BASE_LR"):
        trainer.train()
    assert trainer.steps_done == 20


def test_a_full_disk_leaves_the_last_checkpoint_and_says_so(tmp_path, monkeypatch):
    store, write = CheckpointStore(tmp_path), Path.write_bytes
    store.save({"iteration": 1}, final=False)

    def fill(path, content):
        write(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(UserError, match=r"No space left.*before it are whole.*--resume"):
        store.save({"iteration": 2}, final=False)
    assert {path.name for path in tmp_path.iterdir()} == {"model_0000001.pth", "last_checkpoint"}
    assert store.load_latest() == {"iteration": 1}


def test_a_checkpoint_with_one_wrong_byte_is_passed_over(tmp_path, caplog):
    store, newest = CheckpointStore(tmp_path), tmp_path / "model_0000002.pth"
    for iteration in (1, 2):
        store.save({"iteration": iteration, "model": torch.zeros(10_000)}, final=False)
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] = 1
    newest.write_bytes(content)
    with caplog.at_level(logging.WARNING):
        assert store.load_latest()["iteration"] == 1
    assert f"damaged {newest}" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [("SOLVER.IMS_PER_BATCH", "1"), ("MODEL.RESNETS.NORM", "SyncBN")],
    ids=lambda s: s[1],
)
@pytest.mark.parametrize("name", ["denet34", "denet18_plus"])
def test_a_batch_of_one_and_sync_bn_in_one_process_train(shapes, tmp_path, name, settings):
    trainer = build_trainer(shapes, tmp_path, *SLIM, *settings, "SOLVER.MAX_ITER", "2", name=name)
    trainer.train()
    assert trainer.storage.latest()["total_loss"][0] > 0


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("denet18_plus", "MODEL.DENET.HEAD.GRID", "BoxGrid"),
        ("denet18_plus", "INPUT.FORMAT", "BGR"),
        ("retinanet_r18", "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS", "[[0.4,1,2.5]]"),
    ],
)
def test_settings_that_change_what_the_weights_mean_are_refused(shapes, tmp_path, name, key, value):
    trainer = build_trainer(shapes, tmp_path, *SLIM, key, value, "SOLVER.MAX_ITER", "1", name=name)
    trainer.train()
    save_model(
        tmp_path / "model.safetensors", trainer.model, ModelInfo(trainer.cfg, trainer.classes)
    )
    with pytest.raises(UserError, match=f"another model, with {key}"):
        build_trainer(shapes, tmp_path, *SLIM, name=name, resume=True)
    for file in ("model.safetensors", "model_final.pth"):
        info = ModelInfo(small_config(name, *SLIM), trainer.classes)
        with pytest.raises(UserError, match=key) as refusal:
            load_detector(info, str(tmp_path / file))
        override(info.cfg, shlex.split(str(refusal.value).partition("Add: ")[2]))
        load_detector(info, str(tmp_path / file))


def test_workers_outlive_a_sigterm_to_the_whole_job(shapes, tmp_path, monkeypatch):
    trainer = build_trainer(shapes, tmp_path, *SLIM, "DATALOADER.NUM_WORKERS", "1")
    monkeypatch.setattr(loaders, "usable_cores", lambda: 1000)
    others = set(multiprocessing.active_children())
    batches = iter(trainer.data_loader)
    next(batches)
    (worker,) = set(multiprocessing.active_children()) - others
    subprocess.run(["sh", "-c", f"kill {worker.pid}"], check=True)
    assert len(list(islice(batches, 8))) == 8 and worker.is_alive()
