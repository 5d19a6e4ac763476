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


class Family:
    """The kind of model that a config describes. Nothing else looks at its parts' names.

    Attributes:
        one_stage: It is a RetinaNet, which has neither proposals nor ROI heads.
        anchors: It has an RPN, or is a RetinaNet.
        corners: It has our proposal generator.
        roi_heads: It classifies proposals.
        sparse: It does so with our ROI heads.
        decoder: Its backbone is ours.
        batched: An image's result does not depend on its batch, which may therefore be large.
        standalone: It goes from an image to detections, with no file of proposals between.
    """

    def __init__(self, cfg: CfgNode) -> None:
        model, kind = cfg.MODEL, cfg.MODEL.META_ARCHITECTURE
        self.one_stage = kind == "RetinaNet"
        generator = "" if self.one_stage else model.PROPOSAL_GENERATOR.NAME
        self.corners = generator == "CornerProposalGenerator"
        self.anchors = not self.corners and generator != "PrecomputedProposals"
        self.roi_heads = not self.one_stage and kind != "ProposalNetwork"
        self.sparse = self.roi_heads and model.ROI_HEADS.NAME == "SparseROIHeads"
        self.decoder = model.BACKBONE.NAME == "build_denet_backbone"
        self.batched = kind == "DeNet" and not model.MASK_ON  # masks can take a gigabyte an image
        self.standalone = not model.LOAD_PROPOSALS and kind != "ProposalNetwork"


def class_count_node(cfg: CfgNode) -> CfgNode:
    """The node that holds the model's NUM_CLASSES."""
    return cfg.MODEL.RETINANET if Family(cfg).one_stage else cfg.MODEL.ROI_HEADS


def require_standalone(cfg: CfgNode) -> None:
    if not Family(cfg).standalone:
        raise UserError(
            "This model reads or writes a file of proposals. Train and evaluate it with "
            "train_net.py."
        )


def choose[T](options: Mapping[str, T], name: str, key: str) -> T:
    """The option that the config key `key` names."""
    if name not in options:
        raise UserError(f"{key} is '{name}', but must be one of: {', '.join(options)}.")
    return options[name]


def unused(cfg: CfgNode, key: str) -> bool:
    """Whether a key, such as "MODEL.RPN.NMS_THRESH", belongs to a part that the config lacks."""
    model, family = cfg.MODEL, Family(cfg)
    cosine = cfg.SOLVER.LR_SCHEDULER_NAME == "WarmupCosineLR"
    lacks = {
        "MODEL.RETINANET": not family.one_stage,
        "MODEL.PROPOSAL_GENERATOR": family.one_stage,
        "MODEL.RPN": family.one_stage or not family.anchors,
        "MODEL.ANCHOR_GENERATOR": not family.anchors,
        "MODEL.ROI_HEADS": not family.roi_heads,
        "MODEL.ROI_HEADS.IN_FEATURES": family.sparse and not (model.MASK_ON or model.KEYPOINT_ON),
        "MODEL.ROI_BOX_HEAD": family.sparse or not family.roi_heads,
        "MODEL.ROI_BOX_CASCADE_HEAD": family.sparse or not family.roi_heads,
        "MODEL.ROI_MASK_HEAD": not model.MASK_ON,
        "MODEL.ROI_KEYPOINT_HEAD": not model.KEYPOINT_ON,
        "MODEL.SEM_SEG_HEAD": True,
        "MODEL.PANOPTIC_FPN": True,
        "MODEL.FPN": family.decoder,
        "MODEL.RESNETS": model.DENET.BACKBONE,
        "MODEL.RESNETS.OUT_FEATURES": family.decoder,
        "MODEL.DENET.STRIDE": not (family.corners or family.sparse),
        "MODEL.DENET.CORNERS": not family.corners,
        "MODEL.DENET.SEARCH": not family.corners,
        "MODEL.DENET.HEAD": not family.sparse,
        "SOLVER.MOMENTUM": cfg.SOLVER.OPTIMIZER != "SGD",
        "SOLVER.NESTEROV": cfg.SOLVER.OPTIMIZER != "SGD",
        "SOLVER.STEPS": cosine,
        "SOLVER.GAMMA": cosine,
        "DATALOADER.REPEAT_THRESHOLD": cfg.DATALOADER.SAMPLER_TRAIN == "TrainingSampler",
    }
    return any(lacking and f"{key}.".startswith(f"{part}.") for part, lacking in lacks.items())
