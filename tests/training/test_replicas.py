"""Gradients under accumulation, and in two real processes on Gloo."""

import pickle
import re
from functools import partial

import numpy as np
import torch
from detectron2.utils import comm
from forks import CONTEXT, exit_status
from small import SLIM, SMALL_INPUT
from trainers import QuietTrainer, build_trainer

from denet_d2.config import load_config, named_configs
from denet_d2.engine import Cluster, launch

# The others differ from these only in their ResNet.
MODELS = [name for name in named_configs() if re.search("18|denet34(?!_plus_fine)", name)]


def gradients_of_one_step(data, out, per_pass):
    """With fixed RoIs and batch norm, the paper's gradient is the mean of its images'."""
    one_step = "SOLVER.MAX_ITER", "1", "SOLVER.IMS_PER_BATCH", "6", "SOLVER.IMS_PER_PASS", per_pass
    trainer = build_trainer(data, out, *one_step, name="denet34_skip")
    for parameter in trainer.model.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    for module in trainer.model.modules():
        module.training = not isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
    rois = torch.tensor([[[4.0, 4, 30, 30], [20, 10, 44, 30]]])
    trainer.model.roi_heads.roi_sampler.forward = lambda _, __, sizes: rois.expand(len(sizes), 2, 4)
    trainer.train()
    return trainer, torch.cat(
        [parameter.grad.flatten() for parameter in trainer.model.parameters()]
    )


def assert_close_gradients(actual, expected):
    assert (actual - expected).norm() < 1e-3 * expected.norm()


def test_accumulation_gives_the_gradient_of_the_whole_batch(shapes, tmp_path):
    _, whole = gradients_of_one_step(shapes, tmp_path / "whole", "6")
    assert_close_gradients(gradients_of_one_step(shapes, tmp_path, "2")[1], whole)


def in_two_processes(job, out):
    url = f"file://{out}/meeting"
    machines = [
        CONTEXT.Process(target=launch, args=(job, Cluster(1, 2, rank, url), "cpu"))
        for rank in (0, 1)
    ]
    for machine in machines:
        machine.start()
    assert list(map(exit_status, machines)) == [0, 0]
    return [torch.load(out / f"result{rank}") for rank in (0, 1)]


def one_step_and_evaluation(data, out):
    torch.set_num_threads(1)
    trainer, gradients = gradients_of_one_step(data, out, "2")
    torch.save(gradients, out / f"result{comm.get_rank()}")
    trainer.test(trainer.cfg, trainer.model)


def test_two_processes_get_the_gradient_of_one_and_score_each_image_once(fork, shapes, tmp_path):
    _, whole = gradients_of_one_step(shapes, tmp_path / "whole", "6")
    first, second = in_two_processes(partial(one_step_and_evaluation, shapes, tmp_path), tmp_path)
    assert first.equal(second)
    assert_close_gradients(first, whole)
    scored = torch.load(tmp_path / "inference/shapes_test/instances_predictions.pth")
    assert sorted(image["image_id"] for image in scored) == [f"test{n:04d}" for n in range(5)]


def train_every_model(out):
    torch.set_num_threads(1)
    states, files = {}, (str(out / "proposals.pkl"),)
    settings = *SLIM, *SMALL_INPUT, "SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 4, "SEED", 0
    settings += "DATASETS.PROPOSAL_FILES_TRAIN", files, "DATASETS.TEST", (), "MODEL.DEVICE", "cpu"
    for name in MODELS:
        trainer = QuietTrainer(
            load_config(named_configs()[name], [*settings, "OUTPUT_DIR", str(out / name)])
        )
        if comm.get_rank() == 1:
            samples = trainer.data_loader.samples
            samples.records = [r | {"annotations": []} for r in samples.records]
        trainer.train()
        states[name] = trainer.model.state_dict()
    torch.save(states, out / f"result{comm.get_rank()}")


def test_replicas_stay_identical_when_one_has_no_boxes(fork, tmp_path):
    boxes = np.array([[0.0, 0, 320, 240], [50, 50, 200, 200]])
    stored = {"ids": [1, 2, 3], "boxes": [boxes] * 3, "objectness_logits": [np.zeros(2)] * 3}
    (tmp_path / "proposals.pkl").write_bytes(pickle.dumps(stored))
    first, second = in_two_processes(partial(train_every_model, tmp_path), tmp_path)
    assert len(first) >= 19
    torch.testing.assert_close(first, second, atol=0, rtol=0)
