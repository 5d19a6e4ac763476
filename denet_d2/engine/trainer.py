"""The training loop behind `train_net.py` and `denet train`."""

import contextlib
import logging
import math
import secrets
import time
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, TrainerBase
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from fvcore.nn.precise_bn import update_bn_stats
from torch import Tensor

from ..checkpoint import CheckpointStore, load_weights
from ..checkpoint.design import design_of, differences
from ..config import check_stock_keys, class_count_node
from ..data.catalog import class_names, data_digest, read_datasets, training_records
from ..data.fingerprints import fingerprints
from ..data.images import dataset_value_range
from ..data.labels import Record
from ..data.loaders import TrainingSamples, repeat_factors, training_batches
from ..data.mappers import TrainingMapper
from ..devices import fast_dtype
from ..errors import UserError
from ..modeling.build import build_detector
from ..processes import in_first_process
from .compilation import compile_static_parts, should_compile
from .losses import LossLog, short_memory_storage
from .memory import images_that_fit
from .optimizer import build_optimizer
from .replicas import check_norms, replicate, share_buffers
from .schedule import TimeLimit, base_rate, rate_factor, total_steps
from .update import GuardedUpdate

logger = logging.getLogger(__name__)

CHECKPOINT_VERSION = 1
# Reading a loss waits for the device, so losses are read this many steps at a time.
READ_PERIOD = 20
# Training stops after this many steps in a row whose loss is not finite.
PATIENCE = 10


class Trainer(TrainerBase):
    """Trains any Detectron2 detector, and calls Detectron2's kind of hooks.

    Every random choice follows from the seed and the step, so a resumed run continues exactly.
    With a `time_limit`, the clock takes the place of SOLVER.EPOCHS and SOLVER.MAX_ITER.
    """

    def __init__(self, cfg: CfgNode, time_limit: TimeLimit | None = None) -> None:
        super().__init__()
        check_stock_keys(cfg)
        cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size()).clone()
        cfg.defrost()
        self.cfg, self.time_limit, self.store = cfg, time_limit, CheckpointStore(cfg.OUTPUT_DIR)
        self._started = time_limit.started if time_limit else time.time()
        if cfg.SOLVER.IMS_PER_BATCH < 1 or cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size():
            raise UserError(f"SOLVER.IMS_PER_BATCH must be a multiple of {comm.get_world_size()}.")
        records = training_records(cfg)
        self.test_sets = read_datasets(cfg, "TEST")  # a fault must not wait for the end
        datasets = [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST]
        self.classes = class_names(datasets, class_count_node(cfg).NUM_CLASSES)
        self.trained_on, self.data = in_first_process(
            lambda: (frozenset(fingerprints(records)), data_digest(records))
        )
        recorded = self.store.recorded_config() if self.store.has_checkpoints() else None
        if recorded and recorded.SOLVER.BASE_LR == cfg.SOLVER.BASE_LR:
            cfg.SOLVER.RATE_AT_BATCH = recorded.SOLVER.RATE_AT_BATCH  # a run keeps its rate
        if not cfg.INPUT.VALUE_RANGE:
            chosen = recorded.INPUT.VALUE_RANGE if recorded else dataset_value_range(records)
            cfg.INPUT.VALUE_RANGE = chosen
        if cfg.INPUT.VALUE_RANGE:
            logger.info(
                "In deep images, {:g} is black and {:g} white.".format(*cfg.INPUT.VALUE_RANGE)
            )

        seed = cfg.SEED if cfg.SEED >= 0 else comm.all_gather(secrets.randbits(31))[0]
        torch.manual_seed(seed)
        self.model = build_detector(cfg).train()
        device = self.model.device
        mapper, repeats = TrainingMapper.from_config(cfg), repeat_factors(cfg, records)
        self.samples = TrainingSamples(records, mapper, seed, cfg.INPUT.AUGMENT.MOSAIC, repeats)
        self.max_iter = 0 if time_limit else total_steps(cfg.SOLVER, self.samples.per_epoch)
        rate_factor(cfg.SOLVER, 0, 0)  # checks the schedule's keys
        check_norms(self.model)
        self.optimizer = build_optimizer(cfg.SOLVER, self.model)
        self.dtype = fast_dtype(device) if cfg.SOLVER.AMP.ENABLED else torch.float32
        self.scaler = torch.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.images_per_pass = cfg.SOLVER.IMS_PER_PASS
        self.steps_done, self.progress, self._seconds_before = 0, 0.0, 0.0
        self.losses = LossLog(overflow_is_normal=self.scaler.is_enabled())

    @property
    def finished(self) -> bool:
        return self.progress >= 1

    @property
    def evaluation_is_due(self) -> bool:
        period = self.cfg.TEST.EVAL_PERIOD
        return period > 0 and self.steps_done % period == 0 and not self.finished

    @property
    def epoch(self) -> float:
        return self.steps_done * self.cfg.SOLVER.IMS_PER_BATCH / self.samples.per_epoch

    @property
    def seconds(self) -> float:
        """The run's wall time so far, with that before any interruption."""
        return self._seconds_before + time.time() - self._started

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        return torch.autocast(self.model.device.type, self.dtype if enabled else None, enabled)

    def resume_or_load(self, resume: bool) -> None:
        """Continue from the newest checkpoint if asked and there is one, or load MODEL.WEIGHTS."""
        state = self.store.load_latest() if resume else None
        if state is None:
            state = load_weights(
                self.model, self.cfg.MODEL.WEIGHTS, self.classes, for_training=True
            )
        else:
            self.load_state_dict(state)
            logger.info(f"Resuming after step {self.steps_done}.")
        self.trained_on = self.trained_on.union(state.get("trained_on", ()))
        if len(set(comm.all_gather(self.steps_done))) > 1:
            raise UserError(f"To resume, every machine must see the same {self.cfg.OUTPUT_DIR}.")

    def train(self) -> None:  # type: ignore[override, unused-ignore]
        self._prepare()
        self.iter = self.start_iter = self.steps_done
        with short_memory_storage(self.start_iter) as self.storage:
            self.before_train()
            if self.time_limit:
                self.time_limit.begin(self._seconds_before)
            self._update_progress()
            while not self.finished:
                self.iter = self.steps_done
                self.before_step()
                self.run_step()
                self.steps_done += 1
                if self.time_limit and self.iter == self.start_iter:
                    # The first step compiles and tunes, which must not use up the warm-up.
                    self.time_limit.begin(self._seconds_before)
                self._update_progress()
                if self.finished or self.steps_done % READ_PERIOD == 0:
                    self.read_losses()
                if self.cfg.TEST.PRECISE_BN.ENABLED and (self.finished or self.evaluation_is_due):
                    self._recompute_norm_statistics()
                self.after_step()
            self.iter = self.steps_done - 1
            self.after_train()

    def _prepare(self) -> None:
        solver, device = self.cfg.SOLVER, self.model.device
        share = solver.IMS_PER_BATCH // comm.get_world_size()
        torch.backends.cudnn.benchmark = self.cfg.CUDNN_BENCHMARK
        if not solver.IMS_PER_PASS:
            probe = [self.samples.mapper(self.samples.records[0], np.random.default_rng(0))] * 2
            fitting = min(comm.all_gather(images_that_fit(self.model, probe, self.autocast())))
            # A resumed run keeps its passes, which batch norm sees, if they still fit.
            self.images_per_pass = min(fitting, self.images_per_pass or fitting)
        self._passes = math.ceil(share / self.images_per_pass)
        self._batches = training_batches(self.cfg, self.samples, self.steps_done)
        seconds = self.time_limit.seconds if self.time_limit else 0
        if should_compile(solver.COMPILE, device, self.max_iter, seconds):
            logger.info("Compiling the model, which makes the first step slow.")
            compile_static_parts(self.model)
        self._replica = replicate(self.model)
        self._update = GuardedUpdate(solver, self.model, self.optimizer, self.scaler)
        processes = (
            f" ({comm.get_world_size()} processes)" if self._replica is not self.model else ""
        )
        length = f"{self.max_iter} steps" if self.max_iter else "by the clock"
        logger.info(
            f"Training {length} on {device}{processes} in "
            f"{str(self.dtype).removeprefix('torch.')}: "
            f"{len(self.samples.records)} images, {len(self.classes)} classes, batches of "
            f"{solver.IMS_PER_BATCH} in passes of {math.ceil(share / self._passes)}, "
            f"{solver.OPTIMIZER} at rate {base_rate(solver):.3g}."
        )

    def _update_progress(self) -> None:
        limit = self.time_limit
        self.progress = limit.progress() if limit else min(self.steps_done / self.max_iter, 1)

    def run_step(self) -> None:
        start = time.perf_counter()
        batch = next(self._batches)
        self.storage.put_scalar("data_time", time.perf_counter() - start)
        entropy = np.random.SeedSequence([self.samples.seed, 2, self.iter, comm.get_rank()])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        factor = rate_factor(self.cfg.SOLVER, self.iter, self.progress)
        for group in self.optimizer.param_groups:
            group["lr"] = group["base_lr"] * factor

        self._update.begin()
        try:
            losses = self._accumulate_gradients(batch)
        except torch.cuda.OutOfMemoryError as error:
            raise UserError(
                f"The GPU is out of memory. Set SOLVER.IMS_PER_PASS to less than "
                f"{math.ceil(len(batch) / self._passes)}, or use a smaller input."
            ) from error
        self.losses.add(losses, self._update.apply())
        self.storage.put_scalar("lr", base_rate(self.cfg.SOLVER) * factor, smoothing_hint=False)
        self.storage.put_scalar("time", time.perf_counter() - start)

    def _accumulate_gradients(self, batch: list[Record]) -> dict[str, Tensor]:
        totals: dict[str, Tensor] = {}
        for index in range(self._passes):
            piece = batch[index :: self._passes]
            local = self._replica is not self.model and index + 1 < self._passes
            with self._replica.no_sync() if local else contextlib.nullcontext():
                with self.autocast():
                    losses = self._replica(piece)
                losses = {name: loss * (len(piece) / len(batch)) for name, loss in losses.items()}
                self._update.backward(torch.stack(list(losses.values())).sum())
            totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
        return totals

    def _recompute_norm_statistics(self) -> None:
        batches = training_batches(self.cfg, self.samples, self.steps_done)
        with EventStorage(), self.autocast():
            pieces = (batch[:: self._passes] for batch in batches)
            update_bn_stats(self.model, pieces, self.cfg.TEST.PRECISE_BN.NUM_ITER)
        share_buffers(self.model)

    def read_losses(self) -> None:
        """Log the steps since the last call, and make the replicas equal. All processes call it."""
        if self.losses.unread:
            self.losses.read(self.storage, self.steps_done)
            share_buffers(self.model)
        if self.losses.failures >= (2 if self.finished else PATIENCE):
            raise self._divergence(self.steps_done - self.losses.failures + 1)

    def _divergence(self, step: int) -> UserError:
        return UserError(
            f"The loss is not finite from step {step} on. Train again with a lower "
            f"SOLVER.BASE_LR than {base_rate(self.cfg.SOLVER):.3g}."
        )

    def save_checkpoint(self) -> None:
        """All processes call it, and wait until the first one has written."""
        self.read_losses()
        if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
            raise self._divergence(self.steps_done)
        # RetinaNet keeps this running mean outside its state dict, and each process has its own.
        normalizers = comm.all_gather(getattr(self.model, "loss_normalizer", None))
        state = self.state_dict() | {"loss_normalizers": normalizers}
        in_first_process(lambda: self.store.save(state, self.finished))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "iteration": self.steps_done - 1,
            "format_version": CHECKPOINT_VERSION,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "classes": self.classes,
            "trained_on": sorted(self.trained_on),
            "data": self.data,
            "design": design_of(self.cfg),
            "seed": self.samples.seed,
            "images_per_batch": self.cfg.SOLVER.IMS_PER_BATCH,
            "images_per_pass": self.images_per_pass,
            "seconds": self.seconds,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        refusal = f"Cannot resume the run in {self.cfg.OUTPUT_DIR}"
        if state.get("format_version") != CHECKPOINT_VERSION:
            raise UserError(f"{refusal}: another trainer, or a newer denet_d2, wrote it.")
        if state["classes"] != self.classes:
            raise UserError(f"{refusal}: its classes are {state['classes']}, not {self.classes}.")
        if state.get("data", self.data) != self.data:
            raise UserError(
                f"{refusal}: it trained on other images or labels. Train into another folder; to "
                "start from this run, give its model file as the model or as MODEL.WEIGHTS."
            )
        if state["images_per_batch"] != self.cfg.SOLVER.IMS_PER_BATCH:
            raise UserError(f"{refusal}: its SOLVER.IMS_PER_BATCH is {state['images_per_batch']}.")
        # The checkpoints of release 0.1 do not hold their design.
        trained = state.get("design") or design_of(self.store.recorded_config() or self.cfg)
        if needed := differences(trained, self.cfg):
            raise UserError(f"{refusal}: it trained another model, with {needed}")
        # The config's rates hold, so that a run can continue at another one.
        settings = [
            group | {"params": saved["params"]}
            for group, saved in zip(
                self.optimizer.param_groups, state["optimizer"]["param_groups"], strict=False
            )
        ]
        try:
            self.model.load_state_dict(state["model"])
            if set(state["optimizer"]["param_groups"][0]) != set(settings[0]):
                raise ValueError("another optimiser")
            self.optimizer.load_state_dict(state["optimizer"] | {"param_groups": settings})
        except (RuntimeError, ValueError) as error:
            raise UserError(
                f"{refusal}: it trained another model or optimiser. SOLVER.OPTIMIZER must stay, "
                "and SOLVER.BIAS_LR_FACTOR cannot change to or from 1."
            ) from error
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        normalizers = state.get("loss_normalizers", [None])
        if normalizer := normalizers[comm.get_rank() % len(normalizers)]:
            self.model.loss_normalizer = normalizer
        super().load_state_dict(state)
        self.steps_done, self._seconds_before = state["iteration"] + 1, state["seconds"]
        self.samples.seed = state["seed"]
        self.images_per_pass = self.images_per_pass or state["images_per_pass"]
