"""What a config says about its model."""

from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode

from ..errors import UserError


def flatten(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of a config by their full keys, such as "SOLVER.BASE_LR"."""
    values: dict[str, Any] = {}
    for name, value in node.items():
        key = f"{prefix}{name}"
        values |= flatten(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return values


def training_size(cfg: CfgNode) -> int:
    """The side of the square training input, in pixels."""
    return min(max(cfg.INPUT.MIN_SIZE_TRAIN), cfg.INPUT.MAX_SIZE_TRAIN)


def class_count_node(cfg: CfgNode) -> CfgNode:
    """The node that holds the model's NUM_CLASSES."""
    return cfg.MODEL["RETINANET" if cfg.MODEL.META_ARCHITECTURE == "RetinaNet" else "ROI_HEADS"]


def finds_objects_alone(cfg: CfgNode) -> bool:
    """Whether the model goes from an image to detections, with no file of proposals between."""
    return not cfg.MODEL.LOAD_PROPOSALS and cfg.MODEL.META_ARCHITECTURE != "ProposalNetwork"


def require_whole_detector(cfg: CfgNode) -> None:
    if not finds_objects_alone(cfg):
        raise UserError(
            "This model reads or writes a file of proposals. Train and evaluate it with "
            "train_net.py."
        )


def choose[T](options: Mapping[str, T], name: str, key: str) -> T:
    """The option that the config key `key` names."""
    if name not in options:
        raise UserError(f"{key} is '{name}', but must be one of: {', '.join(options)}.")
    return options[name]


def has_sparse_box_head(cfg: CfgNode) -> bool:
    return cfg.MODEL.ROI_HEADS.NAME == "SparseROIHeads" and not unused(cfg, "MODEL.ROI_HEADS")


def unused(cfg: CfgNode, key: str) -> bool:
    """Whether a key, such as "MODEL.RPN.NMS_THRESH", belongs to a part that the config lacks."""
    model, cosine = cfg.MODEL, cfg.SOLVER.LR_SCHEDULER_NAME == "WarmupCosineLR"
    dense, generator = model.META_ARCHITECTURE == "RetinaNet", model.PROPOSAL_GENERATOR.NAME
    headless = dense or model.META_ARCHITECTURE == "ProposalNetwork"
    corners = not dense and generator == "CornerProposalGenerator"
    anchorless = corners or (not dense and generator == "PrecomputedProposals")
    sparse = not headless and model.ROI_HEADS.NAME == "SparseROIHeads"
    decoder = model.BACKBONE.NAME == "build_denet_backbone"
    lacks = {
        "MODEL.RETINANET": not dense,
        "MODEL.PROPOSAL_GENERATOR": dense,
        "MODEL.RPN": dense or anchorless,
        "MODEL.ANCHOR_GENERATOR": anchorless,
        "MODEL.ROI_HEADS": headless,
        "MODEL.ROI_HEADS.IN_FEATURES": sparse and not (model.MASK_ON or model.KEYPOINT_ON),
        "MODEL.ROI_BOX_HEAD": headless or sparse,
        "MODEL.ROI_BOX_CASCADE_HEAD": headless or sparse,
        "MODEL.ROI_MASK_HEAD": not model.MASK_ON,
        "MODEL.ROI_KEYPOINT_HEAD": not model.KEYPOINT_ON,
        "MODEL.SEM_SEG_HEAD": True,
        "MODEL.PANOPTIC_FPN": True,
        "MODEL.FPN": decoder,
        "MODEL.RESNETS.OUT_FEATURES": decoder,
        "MODEL.DENET.STRIDE": not (corners or sparse),
        "MODEL.DENET.CORNERS": not corners,
        "MODEL.DENET.SEARCH": not corners,
        "MODEL.DENET.HEAD": not sparse,
        "SOLVER.MOMENTUM": cfg.SOLVER.OPTIMIZER != "SGD",
        "SOLVER.NESTEROV": cfg.SOLVER.OPTIMIZER != "SGD",
        "SOLVER.STEPS": cosine,
        "SOLVER.GAMMA": cosine,
        "DATALOADER.REPEAT_THRESHOLD": cfg.DATALOADER.SAMPLER_TRAIN == "TrainingSampler",
    }
    return any(lacking and f"{key}.".startswith(f"{part}.") for part, lacking in lacks.items())
