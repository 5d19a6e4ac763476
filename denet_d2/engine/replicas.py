"""Keeping the models of several processes the same."""

from typing import Any

import torch.distributed as dist
from detectron2.utils import comm
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..errors import UserError
from ..modeling import DeNetBackbone


def check_norms(model: Any) -> None:
    synchronised = any(isinstance(module, nn.SyncBatchNorm) for module in model.modules())
    if synchronised and model.device.type == "cpu" and comm.get_world_size() > 1:
        raise UserError("SyncBN needs GPUs. For several processes on a CPU, use naiveSyncBN.")


def replicate(model: Any) -> Any:
    """The module to call in training, which averages the gradients of all processes."""
    if comm.get_world_size() == 1:
        return model
    # Given device ids, it would upload the images one by one.
    return DistributedDataParallel(
        model,
        broadcast_buffers=False,
        # Our heads may leave some levels of another backbone unread.
        find_unused_parameters=not isinstance(model.backbone, DeNetBackbone),
    )


def share_buffers(model: nn.Module) -> None:
    """Give every process the first one's batch-norm statistics, which are those that get saved."""
    for buffer in model.buffers() if comm.get_world_size() > 1 else ():
        dist.broadcast(buffer, 0)
