"""`Trainer` as a Detectron2 user extends it, and weights that do not fit their config."""

import pytest
import torch
from detectron2.data import DatasetMapper, build_detection_train_loader
from detectron2.engine import DefaultTrainer, hooks
from detectron2.evaluation import COCOEvaluator
from small import SLIM, small_config
from trainers import build_trainer

from denet_d2.checkpoint import ModelInfo, load_detector
from denet_d2.engine import Trainer
from denet_d2.errors import UserError


def test_every_overridden_builder_is_used_and_a_resumed_schedule_continues(shapes, tmp_path):
    mapped, rates = [], []

    class Mine(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            stock = DatasetMapper(cfg, True)
            return build_detection_train_loader(cfg, mapper=lambda r: mapped.append(r) or stock(r))

        @classmethod
        def build_optimizer(cls, cfg, model):
            return torch.optim.RMSprop(model.parameters(), 1e-3)

        @classmethod
        def build_lr_scheduler(cls, cfg, optimizer):
            return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

        @classmethod
        def build_evaluator(cls, cfg, dataset_name):
            return COCOEvaluator(dataset_name, output_dir=f"{cfg.OUTPUT_DIR}/mine")

        def build_hooks(self):
            def note(_):
                rates.append(self.optimizer.param_groups[0]["lr"])

            return [*super().build_hooks(), hooks.CallbackHook(before_step=note)]

    for steps in (2, 3):
        settings = *SLIM, "SOLVER.MAX_ITER", steps
        trainer = build_trainer(shapes, tmp_path, *settings, kind=Mine, resume=True)
        results = trainer.train()
    assert isinstance(trainer, DefaultTrainer) and "AP50" in results["bbox"]
    assert rates == [1e-3, 5e-4, 2.5e-4] and len(mapped) >= 12
    assert (tmp_path / "mine/coco_instances_results.json").is_file()


@pytest.mark.parametrize("file", ["model.safetensors", "model_final.pth", "release 0.4's"])
def test_the_skip_models_weights_are_refused_by_the_plain_config(shapes, tmp_path, file):
    trainer = build_trainer(shapes, tmp_path, "SOLVER.MAX_ITER", 1, name="denet34_skip")
    trainer.train()
    trainer.save_model(None)
    if not (path := tmp_path / file).exists():
        state = torch.load(path := tmp_path / "model_final.pth")
        torch.save(state | {"design": {"MODEL.DENET.STRIDE": 8}}, path)
    words = r'Add: MODEL.DENET.DECODER.SKIP "identity"$'
    with pytest.raises(UserError, match=words):
        load_detector(ModelInfo(small_config("denet34"), trainer.classes), str(path))
    with pytest.raises(UserError, match=words):
        build_trainer(shapes, tmp_path / "tuned", "MODEL.WEIGHTS", str(path), name="denet34")
    free = "MODEL.DENET.SEARCH.MAX_BOXES", 9, "MODEL.RPN.CONV_DIMS", [1], "MODEL.RESNETS.NORM"
    load_detector(
        ModelInfo(small_config("denet34_skip", *free, "FrozenBN"), trainer.classes), str(path)
    )
