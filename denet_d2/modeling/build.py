"""Building any Detectron2 detector, ours or stock, the way it runs fastest."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling import build_model
from detectron2.modeling.meta_arch.retinanet import RetinaNetHead
from detectron2.modeling.proposal_generator import StandardRPNHead
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.modeling.roi_heads.keypoint_head import KRCNNConvDeconvUpsampleHead
from torch import Tensor, nn

from ..config import Family
from ..config.limits import with_raised_limits
from ..devices import check_device
from ..errors import UserError


def build_detector(cfg: CfgNode) -> Any:
    """Detectron2's `build_model`, in channels last and safe in half precision."""
    check_device(cfg.MODEL.DEVICE)
    if cfg.MODEL.DENET.BACKBONE and not Family(cfg).decoder:
        raise UserError("A timm backbone needs DeNet's decoder, as in the model denet18_plus.")
    if cfg.INPUT.SCALE and (
        cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON or not Family(cfg).standalone
    ):
        raise UserError("A scale is for boxes alone: masks, keypoints and proposals are not tiled.")
    try:
        model = build_model(with_raised_limits(cfg)).to(memory_format=torch.channels_last)
    except KeyError as error:
        if "registry" not in str(error):
            raise
        raise UserError(f"{error.args[0]} Import the module that registers it first.") from None
    for module in model.modules():
        # The stock NMS rejects half-precision scores on a CPU, and the keypoint loss channels last.
        if isinstance(module, StandardRPNHead | FastRCNNOutputLayers | RetinaNetHead):
            module.register_forward_hook(_outputs_in_float32)
        if isinstance(module, StandardRPNHead):
            module.register_forward_hook(_outputs_finite)
        elif isinstance(module, KRCNNConvDeconvUpsampleHead):
            module.score_lowres.register_forward_hook(_outputs_in_float32)
        elif isinstance(module, FrozenBatchNorm2d):
            module.num_batches_tracked = None  # only Detectron2's main branch would save it
    return model


def _outputs_in_float32(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    if isinstance(outputs, Tensor):
        return outputs.float().contiguous()
    return type(outputs)(_outputs_in_float32(module, inputs, part) for part in outputs)


def _outputs_finite(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    """In training the RPN would raise on a NaN, where the trainer only skips the step."""
    if not module.training:
        return outputs
    return tuple([level.nan_to_num().clamp(-1e4, 1e4) for level in part] for part in outputs)
