"""The training loop, whose runs may end by the clock, and continue exactly."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from fvcore.nn.precise_bn import update_bn_stats
from torch import Tensor

from ..data.labels import Record
from ..data.loaders import TrainingBatches
from ..devices import fast_dtype
from ..errors import UserError
from .compilation import compile_static_parts, should_compile
from .losses import LossLog, short_memory_storage
from .memory import images_that_fit
from .replicas import replicate, share_buffers
from .schedule import TimeLimit, base_rate, rate_factor
from .update import GuardedUpdate

logger = logging.getLogger(__name__)

# Reading a loss waits for the device, so losses are read this many steps at a time.
READ_PERIOD = 20
# Training stops after this many steps in a row whose loss is not finite.
PATIENCE = 10


class TrainingLoop(TrainerBase):
    """Steps with accumulated gradients, and calls Detectron2's kind of hooks.

    Every random choice follows from the seed and the step. `Trainer` builds the attributes.
    """

    model: Any = None
    optimizer: Any = None
    data_loader: Any = None
    scheduler: Any
    seed: int
    epoch_images: int

    def __init__(self, cfg: CfgNode, time_limit: TimeLimit | None) -> None:
        TrainerBase.__init__(self)
        self.cfg, self.time_limit, device = cfg, time_limit, torch.device(cfg.MODEL.DEVICE)
        self._started = time_limit.started if time_limit else time.time()
        self.dtype = fast_dtype(device) if cfg.SOLVER.AMP.ENABLED else torch.float32
        self.scaler = torch.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.micro_batch = cfg.SOLVER.IMS_PER_PASS
        self.steps_done, self.progress, self.seconds_before = 0, 0.0, 0.0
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
        return self.steps_done * self.cfg.SOLVER.IMS_PER_BATCH / self.epoch_images

    @property
    def seconds(self) -> float:
        """The run's wall time so far, with that before any interruption."""
        return self.seconds_before + time.time() - self._started

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        return torch.autocast(self.model.device.type, self.dtype if enabled else None, enabled)

    def run_steps(self) -> None:
        self._prepare()
        self.iter = self.start_iter = self.steps_done
        with short_memory_storage(self.start_iter) as self.storage:
            self.before_train()
            if self.time_limit:
                self.time_limit.begin(self.seconds_before)
            self._update_progress()
            while not self.finished:
                self.iter = self.steps_done
                self.before_step()
                self.run_step()
                self.steps_done += 1
                if self.time_limit and self.iter == self.start_iter:
                    # The first step compiles and tunes, which must not use up the warm-up.
                    self.time_limit.begin(self.seconds_before)
                self._update_progress()
                if self.finished or self.steps_done % READ_PERIOD == 0:
                    self.read_losses()
                if self.cfg.TEST.PRECISE_BN.ENABLED and (self.finished or self.evaluation_is_due):
                    self._recompute_norm_statistics()
                self.after_step()
            self.iter = self.steps_done - 1
            self.after_train()

    def _prepare(self) -> None:
        solver, device, world = self.cfg.SOLVER, self.model.device, comm.get_world_size()
        share = solver.IMS_PER_BATCH // world
        self._batches = self._batches_from_here()
        if not solver.IMS_PER_PASS:
            self._batches = chain([first := next(self._batches)], self._batches)
            fitting = min(
                comm.all_gather(images_that_fit(self.model, first[:1] * 2, self.autocast()))
            )
            # A resumed run keeps its micro-batch, which batch norm sees, if that still fits.
            self.micro_batch = min(fitting, self.micro_batch or fitting)
        self._pieces = math.ceil(share / self.micro_batch)
        seconds = self.time_limit.seconds if self.time_limit else 0
        if should_compile(solver.COMPILE, device, self.max_iter, seconds):
            logger.info("Compiling the model, which makes the first step slow.")
            compile_static_parts(self.model)
        self._replica = replicate(self.model)
        self._update = GuardedUpdate(solver, self.model, self.optimizer, self.scaler)
        for _ in range(self.steps_done if self.scheduler else 0):
            self.scheduler.step()
        logger.info(
            f"Training {f'{self.max_iter} steps' if self.max_iter else 'by the clock'} on {device}"
            f"{f' ({world} processes)' * (world > 1)} in {str(self.dtype).removeprefix('torch.')}: "
            f"{self.epoch_images} images an epoch, batches of {solver.IMS_PER_BATCH} in "
            f"micro-batches of {math.ceil(share / self._pieces)}, "
            f"{type(self.optimizer).__name__} at rate {base_rate(solver):.3g}."
        )

    def _batches_from_here(self) -> Iterator[list[Record]]:
        if isinstance(self.data_loader, TrainingBatches):
            self.data_loader.samples.seed, self.data_loader.step = self.seed, self.steps_done
        return iter(self.data_loader)

    def _update_progress(self) -> None:
        limit = self.time_limit
        self.progress = limit.progress() if limit else min(self.steps_done / self.max_iter, 1)

    def run_step(self) -> None:
        start = time.perf_counter()
        batch = next(self._batches)
        self.storage.put_scalar("data_time", time.perf_counter() - start)
        entropy = np.random.SeedSequence([self.seed, 2, self.iter, comm.get_rank()])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        factor = rate_factor(self.cfg.SOLVER, self.iter, self.progress)
        for group in () if self.scheduler else self.optimizer.param_groups:
            group["lr"] = group["base_lr"] * factor

        self._update.begin()
        try:
            losses = self._accumulate_gradients(batch)
        except torch.cuda.OutOfMemoryError as error:
            raise UserError(
                f"The GPU is out of memory. Set SOLVER.IMS_PER_PASS to less than "
                f"{math.ceil(len(batch) / self._pieces)}, or use a smaller input."
            ) from error
        self.losses.add(losses, self._update.apply())
        rate = (
            self.scheduler.get_last_lr()[-1]
            if self.scheduler
            else base_rate(self.cfg.SOLVER) * factor
        )
        self.storage.put_scalar("lr", rate, smoothing_hint=False)
        if self.scheduler:
            self.scheduler.step()
        self.storage.put_scalar("time", time.perf_counter() - start)

    def _accumulate_gradients(self, batch: list[Record]) -> dict[str, Tensor]:
        totals: dict[str, Tensor] = {}
        for index in range(self._pieces):
            piece = batch[index :: self._pieces]
            local = self._replica is not self.model and index + 1 < self._pieces
            with self._replica.no_sync() if local else contextlib.nullcontext():
                with self.autocast():
                    losses = self._replica(piece)
                losses = {name: loss * (len(piece) / len(batch)) for name, loss in losses.items()}
                self._update.backward(torch.stack(list(losses.values())).sum())
            totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
        return totals

    def _recompute_norm_statistics(self) -> None:
        with EventStorage(), self.autocast():
            pieces = (batch[:: self._pieces] for batch in self._batches_from_here())
            update_bn_stats(self.model, pieces, self.cfg.TEST.PRECISE_BN.NUM_ITER)
        share_buffers(self.model)

    def read_losses(self) -> None:
        """Log the steps since the last call, and make the replicas equal. All processes call it."""
        if self.losses.unread:
            self.losses.read(self.storage, self.steps_done)
            share_buffers(self.model)
        if self.losses.failures >= (2 if self.finished else PATIENCE):
            raise self.divergence(self.steps_done - self.losses.failures + 1)

    def divergence(self, step: int) -> UserError:
        return UserError(
            f"The loss is not finite from step {step} on. Train again with a lower "
            f"SOLVER.BASE_LR than {base_rate(self.cfg.SOLVER):.3g}."
        )
