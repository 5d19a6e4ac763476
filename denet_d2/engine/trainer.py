"""The trainer behind `train_net.py` and `denet train`."""

import logging
import secrets
import sys
from collections import OrderedDict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.data.samplers import InferenceSampler
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase
from detectron2.evaluation import (
    DatasetEvaluator,
    inference_on_dataset,
    print_csv_format,
    verify_results,
)
from detectron2.modeling import GeneralizedRCNNWithTTA
from detectron2.utils import comm

from ..checkpoint import MODEL_FILE, CheckpointStore, ModelInfo, load_weights, save_model
from ..checkpoint.model_file import DEFAULT_THRESHOLD
from ..config import class_count_node
from ..config.limits import capacity
from ..config.stock_keys import check_stock_keys
from ..data.catalog import class_names, data_digest, read_datasets, training_records
from ..data.fingerprints import fingerprints
from ..data.loaders import InferenceBatches, TrainingBatches
from ..devices import check_device
from ..errors import UserError
from ..evaluation.coverage import CoverageEvaluator
from ..evaluation.datasets import build_evaluator
from ..evaluation.scoring import Matcher
from ..inference.detectors import LimitWatch, fast_detector
from ..inference.tiles import with_tiles
from ..modeling.build import build_detector
from ..processes import in_first_process
from .data_settings import fit_to_data
from .hooks import Evaluate, SaveCheckpoints, ShareCores, StopOnSignal, WriteMetrics
from .loop import TrainingLoop
from .optimizer import build_optimizer
from .replicas import check_norms
from .schedule import TimeLimit, rate_factor, total_steps
from .state import restore, snapshot

logger = logging.getLogger(__name__)


class Trainer(TrainingLoop, DefaultTrainer):
    """A DefaultTrainer for any Detectron2 detector. Override its `build_*` methods as usual.

    It also saves OUTPUT_DIR/model.safetensors, accumulates gradients, and resumes exactly.

    Args:
        cfg: With DeNet's keys. The trainer works on a copy, `self.cfg`.
        time_limit: If given, the clock takes the place of SOLVER.EPOCHS and SOLVER.MAX_ITER.
    """

    def __init__(self, cfg: CfgNode, time_limit: TimeLimit | None = None) -> None:
        check_stock_keys(cfg)
        check_device(cfg.MODEL.DEVICE)
        cfg = self.auto_scale_workers(cfg, world := comm.get_world_size()).clone()
        cfg.defrost()
        if cfg.SOLVER.IMS_PER_BATCH < 1 or cfg.SOLVER.IMS_PER_BATCH % world:
            raise UserError(f"SOLVER.IMS_PER_BATCH must be a multiple of {world}.")
        rate_factor(cfg.SOLVER, 0, 0)  # a fault in these, or in the test data, must not wait
        records = training_records(cfg)
        read_datasets(cfg, "TEST")
        super().__init__(cfg, time_limit)
        self.store, self.resumes = CheckpointStore(cfg.OUTPUT_DIR), False
        datasets = [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]
        self.classes = class_names(datasets, class_count_node(cfg).NUM_CLASSES)
        self.trained_on, self.data_digest = in_first_process(
            lambda: (frozenset(fingerprints(records)), data_digest(records))
        )
        fit_to_data(cfg, records, self.store.recorded_config())

        self.seed = cfg.SEED if cfg.SEED >= 0 else comm.all_gather(secrets.randbits(31))[0]
        torch.manual_seed(self.seed)
        self.model = self.build_model(cfg).train()
        check_norms(self.model)
        self.data_loader = self.build_train_loader(cfg)
        self.epoch_images = getattr(self.data_loader, "epoch_images", len(records))
        self.max_iter = 0 if time_limit else total_steps(cfg.SOLVER, self.epoch_images)
        self.optimizer = self.build_optimizer(cfg, self.model)
        for group in self.optimizer.param_groups:
            group["base_lr"] = group["lr"]
        scheduled = cfg.clone()
        scheduled.SOLVER.MAX_ITER = self.max_iter
        self.scheduler = self.build_lr_scheduler(scheduled, self.optimizer)
        self.checkpointer = DetectionCheckpointer(self.model, cfg.OUTPUT_DIR)  # for stock hooks
        self.register_hooks(self.build_hooks())

    @classmethod
    def build_model(cls, cfg: CfgNode) -> Any:
        return build_detector(cfg)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: Any) -> torch.optim.Optimizer:
        return build_optimizer(cfg.SOLVER, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
        """None, for the config's schedule, which can follow the clock. Or one to step each step."""
        return None

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Any:
        """An endless iterable of this process's batches. Only ours resumes where it stopped."""
        return TrainingBatches.from_config(cfg)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Any:
        records = read_datasets(cfg, "TEST", dataset_name)[dataset_name]
        return InferenceBatches(cfg, [records[index] for index in InferenceSampler(len(records))])

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        return build_evaluator(cfg, dataset_name)

    def build_hooks(self) -> list[HookBase]:
        # The number of threads changes the rounding, which a seeded run of fixed length must not.
        repeats = self.cfg.SEED >= 0 and not self.time_limit
        shares = self.model.device.type == "cpu" and sys.platform == "linux" and not repeats
        sharing = [ShareCores()] if shares else []
        return [StopOnSignal(), SaveCheckpoints(), Evaluate(), WriteMetrics(), *sharing]

    @classmethod
    def test(cls, cfg: CfgNode, model: Any, evaluators: Any = None) -> dict[str, Any]:
        """Evaluate the model's fast form on DATASETS.TEST.

        Args:
            evaluators: One for each dataset, in place of `build_evaluator`'s.

        Returns:
            The results by task; if there are several datasets, by dataset first. The task
            "threshold" gives the score with the best F1.
        """
        given = [evaluators] if isinstance(evaluators, DatasetEvaluator) else evaluators
        results = {}
        for index, (name, records) in enumerate(read_datasets(cfg, "TEST").items()):
            own = [given[index] if given else cls.build_evaluator(cfg, name)]
            labelled = any(record.get("annotations") for record in records)
            # Test-time augmentation calls the parts of the model itself.
            fast = fast_detector(model, cfg.TEST.EXACT or cfg.TEST.AUG.ENABLED)
            detector: Any = LimitWatch(fast, capacity(cfg), DEFAULT_THRESHOLD)
            if cfg.INPUT.SCALE:
                detector = with_tiles(detector, cfg)
            elif cfg.TEST.AUG.ENABLED:
                detector = GeneralizedRCNNWithTTA(cfg, detector.model)
            elif cfg.TEST.COVERAGE_ROIS and labelled and getattr(model, "proposal_generator", None):
                detector = detector.model  # a CUDA graph would keep the features to itself
                own.append(CoverageEvaluator(detector, records, cfg.TEST.COVERAGE_ROIS))
            own += [Matcher(records, distributed=True)] if labelled else []
            results[name] = inference_on_dataset(detector, cls.build_test_loader(cfg, name), own)
            logger.info(f"Results on {name}:")
            print_csv_format(OrderedDict(results[name]))
        return next(iter(results.values())) if len(results) == 1 else results

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue from the newest checkpoint if asked and there is one, or load MODEL.WEIGHTS."""
        self.resumes, cfg = resume, self.cfg
        in_first_process(lambda: self.store.check(resume))
        if resume and (state := self.store.load_latest()):
            self.load_state_dict(state)
            logger.info(f"Resuming after step {self.steps_done}.")
        else:
            state = load_weights(
                self.model, cfg.MODEL.WEIGHTS, self.classes, cfg, for_training=True
            )
        self.trained_on = self.trained_on.union(state.get("trained_on", ()))
        if len(set(comm.all_gather(self.steps_done))) > 1:
            raise UserError(f"To resume, every machine must see the same {cfg.OUTPUT_DIR}.")

    def train(self) -> dict[str, Any]:  # type: ignore[override, unused-ignore]
        """Run to the end, and return the last evaluation's results."""
        self.results: dict[str, Any] = {}
        # Hooks leave their clean-up here, as Detectron2's interface has no call for a failure.
        with self.store.claim(self.resumes), ExitStack() as self.cleanup:
            cudnn = torch.backends.cudnn
            self.cleanup.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
            cudnn.benchmark = self.cfg.CUDNN_BENCHMARK
            in_first_process(lambda: self.store.record_config(self.cfg))
            self.run_steps()
        if comm.is_main_process():
            verify_results(self.cfg, self.results)
        return self.results

    def save_checkpoint(self) -> None:
        """All processes call it, and wait until the first one has written."""
        self.read_losses()
        if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
            raise self.divergence(self.steps_done)
        state = self.state_dict()
        in_first_process(lambda: self.store.save(state, self.finished))

    def save_model(self, threshold: float | None) -> None:
        """Write the model file, with the score from which detections count if that is known."""
        info = ModelInfo(self.cfg, self.classes, threshold or DEFAULT_THRESHOLD, self.trained_on)
        save_model(Path(self.cfg.OUTPUT_DIR, MODEL_FILE), self.model, info)

    def state_dict(self) -> dict[str, Any]:
        return TrainerBase.state_dict(self) | snapshot(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        restore(self, state)
        TrainerBase.load_state_dict(self, state)
