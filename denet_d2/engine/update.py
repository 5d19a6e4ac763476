"""The update of the weights, which is skipped whole if the step's numbers are not finite."""

from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from .optimizer import clip_gradients


class GuardedUpdate:
    """Call `begin`, then `backward` for each micro-batch, then `apply`. None waits for a GPU."""

    def __init__(
        self, solver: CfgNode, model: nn.Module, optimizer: Any, scaler: torch.GradScaler
    ) -> None:
        self.solver, self.optimizer, self.scaler = solver, optimizer, scaler
        self.parameters = list(model.parameters())
        self.statistics = [
            buffer
            for module in model.modules()
            if isinstance(module, nn.modules.batchnorm._BatchNorm)
            for buffer in module.buffers()
            if buffer.is_floating_point()
        ]

    def begin(self) -> None:
        self.optimizer.zero_grad()
        self._before = torch.cat(self.statistics) if self.statistics else None

    def backward(self, loss: Tensor) -> None:
        # The factor is NaN for an infinite loss too, and the gradients carry it to every process.
        self.scaler.scale(loss * (1 + 0 * loss.detach())).backward()

    def apply(self) -> Tensor:
        """Returns whether the step was skipped."""
        self.scaler.unscale_(self.optimizer)
        skipped = ~clip_gradients(self.solver, self.parameters).isfinite()
        self.optimizer.found_inf = skipped.float()  # how GradScaler, too, stops a fused optimiser
        if self.optimizer.defaults.get("fused") or not skipped:
            self.scaler.step(self.optimizer)
        self.scaler.update()
        if self._before is not None:
            kept = torch.where(skipped, self._before, torch.cat(self.statistics))
            torch._foreach_copy_(self.statistics, kept.split([*map(len, self.statistics)]))
        return skipped
