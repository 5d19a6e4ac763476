"""How long a run lasts, and its learning rate as a function of its progress from 0 to 1."""

import math
import time
from dataclasses import dataclass

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..config import choose
from ..errors import UserError

MAX_WARMUP_SHARE = 0.1


def total_steps(solver: CfgNode, images: int) -> int:
    steps = solver.MAX_ITER or math.ceil(solver.EPOCHS * images / solver.IMS_PER_BATCH)
    if steps < 1:
        raise UserError("Set SOLVER.EPOCHS or SOLVER.MAX_ITER to more than 0.")
    return steps


def base_rate(solver: CfgNode) -> float:
    if solver.RATE_AT_BATCH and solver.RATE_AT_BATCH[0] == solver.BASE_LR:
        return solver.BASE_LR * solver.IMS_PER_BATCH / solver.RATE_AT_BATCH[1]
    return solver.BASE_LR


def rate_factor(solver: CfgNode, step: int, progress: float) -> float:
    """The share of the base rate at a step."""
    if solver.STEPS:
        drops = sum(step >= milestone for milestone in solver.STEPS)
    else:
        drops = sum(progress >= share for share in solver.DECAY_AT)
    decays = {
        "WarmupMultiStepLR": solver.GAMMA**drops,
        "WarmupCosineLR": (1 + math.cos(math.pi * progress)) / 2,
    }
    warmup = max((step + 1) / max(solver.WARMUP_ITERS, 1), progress / MAX_WARMUP_SHARE)
    rise = choose({"linear": warmup, "constant": 0}, solver.WARMUP_METHOD, "SOLVER.WARMUP_METHOD")
    share = 1 if warmup >= 1 else solver.WARMUP_FACTOR + (1 - solver.WARMUP_FACTOR) * rise
    return share * choose(decays, solver.LR_SCHEDULER_NAME, "SOLVER.LR_SCHEDULER_NAME")


@dataclass
class TimeLimit:
    """A run that ends by the clock: `seconds` from `started`, a `time.time()`.

    Training stops `reserve` seconds early, which leaves time for what follows it.
    """

    seconds: float
    started: float
    reserve: float = 0.0

    def begin(self, spent: float) -> None:
        """Count progress from now. `spent` seconds were used before an interruption."""
        self._began, self._done = time.time(), min(spent / self.seconds, 1)
        self._deadline = self.started + self.seconds - spent

    def progress(self) -> float:
        room = self._deadline - self.reserve - self._began
        share = (time.time() - self._began) / room if room > 0 else 1
        # Every process must stop at the same step.
        return comm.all_gather(min(self._done + (1 - self._done) * share, 1))[0]
