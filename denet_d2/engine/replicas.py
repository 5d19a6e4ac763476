"""Keeping the models of several processes the same."""

from typing import Any

import torch.distributed as dist
from detectron2.utils import comm
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..errors import UserError
from ..modeling import DeNetBackbone
from ..modeling.backbone import find_pretrained
from ..modeling.meta_arch import has_static_shapes


def check_norms(model: Any) -> None:
    synchronised = any(isinstance(module, nn.SyncBatchNorm) for module in model.modules())
    if synchronised and model.device.type == "cpu" and comm.get_world_size() > 1:
        raise UserError("SyncBN needs GPUs. For several processes on a CPU, use naiveSyncBN.")


def _uses_every_weight(model: Any) -> bool:
    """Known only of our own layout, and DDP's search for unused weights costs time."""
    backbone = model.backbone
    return (
        has_static_shapes(model)
        and isinstance(backbone, DeNetBackbone)
        and backbone.bottom_up is find_pretrained(model)[1]
        and model.proposal_generator.in_feature == list(backbone.output_shape())[-1]
    )


def replicate(model: Any) -> Any:
    """The module to call in training, which averages the gradients of all processes."""
    if comm.get_world_size() == 1:
        return model
    # Given device ids, it would upload the images one by one.
    return DistributedDataParallel(
        model,
        broadcast_buffers=False,
        find_unused_parameters=not _uses_every_weight(model),
    )


def share_buffers(model: nn.Module) -> None:
    """Give every process the first one's batch-norm statistics, which are those that get saved."""
    for buffer in model.buffers() if comm.get_world_size() > 1 else ():
        dist.broadcast(buffer, 0)
