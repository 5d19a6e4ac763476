"""The losses of recent steps, on their way from the device to the event storage."""

import logging
from collections import defaultdict
from functools import partial

import numpy as np
import torch
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from fvcore.common.history_buffer import HistoryBuffer
from torch import Tensor

logger = logging.getLogger(__name__)

# The longest window that Detectron2's writers read.
HISTORY = 1000
# In float16, each overflow halves the loss scale, which starts at 2¹⁶.
OVERFLOWS = 20


def short_memory_storage(step: int) -> EventStorage:
    """Detectron2's would keep a million values of every scalar, which is over a gigabyte."""
    storage = EventStorage(step)
    storage._history = defaultdict(partial(HistoryBuffer, HISTORY))
    return storage


class LossLog:
    """`failures` counts the latest steps in a row whose loss or gradient was not finite."""

    def __init__(self, overflow_is_normal: bool) -> None:
        self.normal_skips = OVERFLOWS if overflow_is_normal else 0
        self.unread: list[dict[str, Tensor]] = []
        self.failures = self._skips = 0

    def add(self, losses: dict[str, Tensor], skipped: Tensor) -> None:
        self.unread.append(losses | {"skipped": skipped.float()})

    def read(self, storage: EventStorage, steps_done: int) -> None:
        """Store the mean of all processes, which must all call it. It waits for the device."""
        *names, _ = self.unread[0]
        own = torch.stack([value for step in self.unread for value in step.values()]).tolist()
        steps = np.mean(comm.all_gather(own), axis=0).reshape(len(self.unread), -1)
        self.unread = []
        for step, (*losses, skipped) in enumerate(steps, steps_done - len(steps) + 1):
            self._skips = self._skips + 1 if skipped else 0
            if np.isfinite(losses).all() and self._skips <= self.normal_skips:
                self.failures = 0
                storage.put_scalars(total_loss=sum(losses), **dict(zip(names, losses, strict=True)))
                continue
            self.failures += 1
            if self.failures == 1:
                logger.warning(f"Step {step} is skipped: its loss or gradient is not finite.")
