"""Detectron2's keys that our trainer cannot honour. It honours all the others."""

import logging
from collections.abc import Iterable

from detectron2.config import CfgNode, get_cfg

from ..errors import UserError
from .queries import Family, flatten, unused

logger = logging.getLogger(__name__)

# Keys of Detectron2's main branch.
_NOT_IMPLEMENTED = (
    *("FLOAT32_PRECISION", "SOLVER.BASE_LR_END", "SOLVER.NUM_DECAYS", "SOLVER.RESCALE_INTERVAL"),
    *("DATALOADER.REPEAT_SQRT", "DATALOADER.RANDOM_SUBSET_RATIO"),
)
_ROI_SAMPLING = (
    *("BATCH_SIZE_PER_IMAGE", "POSITIVE_FRACTION", "PROPOSAL_APPEND_GT"),
    *("IOU_THRESHOLDS", "IOU_LABELS"),
)


def refused_keys(cfg: CfgNode) -> dict[str, str]:
    """The stock keys that must keep their defaults with this model, each with the reason."""
    model, family = cfg.MODEL, Family(cfg)
    refused = dict.fromkeys(_NOT_IMPLEMENTED, "only Detectron2's DefaultTrainer implements it")
    if family.sparse and not (model.MASK_ON or model.KEYPOINT_ON):
        reason = "SparseROIHeads follows MODEL.DENET.HEAD.ROI_SAMPLER and ROIS_PER_IMAGE"
        refused |= {f"MODEL.ROI_HEADS.{key}": reason for key in _ROI_SAMPLING}
    if family.corners:
        refused["MODEL.PROPOSAL_GENERATOR.MIN_SIZE"] = "corners follow MODEL.DENET.SEARCH.MIN_CELLS"
    if model.META_ARCHITECTURE in ("SemanticSegmentor", "PanopticFPN"):
        refused["MODEL.META_ARCHITECTURE"] = "the loader reads no semantic labels"
    if not family.roi_heads or model.KEYPOINT_ON or model.LOAD_PROPOSALS or cfg.INPUT.SCALE:
        refused["TEST.AUG.ENABLED"] = "Detectron2 augments only R-CNNs' boxes and masks, untiled"
    return refused


def check_stock_keys(cfg: CfgNode) -> None:
    """Raise a UserError if training would ignore a stock key that `cfg` changes."""
    given, stock = flatten(cfg), flatten(get_cfg())
    for key, reason in refused_keys(cfg).items():
        if key in stock and given[key] != stock[key]:
            raise UserError(f"{key} would have no effect: {reason}. Leave it at {stock[key]}.")


def warn_of_unused_keys(cfg: CfgNode, keys: Iterable[str]) -> None:
    """They are not refused, so that one list of settings can serve several models."""
    if idle := [key for key in keys if unused(cfg, key)]:
        logger.warning(f"No effect, as this config has no such part: {', '.join(idle)}.")
