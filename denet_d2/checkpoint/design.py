"""The settings that change what a model's weights mean, though every tensor still fits."""

import json
from operator import attrgetter
from typing import Any

from detectron2.config import CfgNode


def design_of(cfg: CfgNode) -> dict[str, Any]:
    """Plain values, by config key."""
    model = cfg.MODEL
    keys = ["INPUT.FORMAT", "MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD", "MODEL.RESNETS.STRIDE_IN_1X1"]
    keys += ["INPUT.VALUE_RANGE"]
    if model.PROPOSAL_GENERATOR.NAME == "RPN" or model.META_ARCHITECTURE == "RetinaNet":
        keys += ["MODEL.ANCHOR_GENERATOR.SIZES", "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS"]
    if model.PROPOSAL_GENERATOR.NAME == "CornerProposalGenerator":
        keys += ["MODEL.DENET.STRIDE"]
    if model.ROI_HEADS.NAME == "SparseROIHeads":
        keys += ["MODEL.DENET.STRIDE", "MODEL.DENET.HEAD.GRID", "MODEL.DENET.HEAD.CONTEXT_STRIDES"]
        keys += ["INPUT.MIN_SIZE_TRAIN"] if model.DENET.HEAD.GRID == "BoxGrid" else []
    return json.loads(json.dumps({key: attrgetter(key)(cfg) for key in keys}))


def differences(trained: dict[str, Any], cfg: CfgNode) -> str:
    """The settings, as KEY VALUE words, that would give `cfg` the design that was `trained`."""
    return " ".join(
        f"{key} {json.dumps(str(trained[key]).replace(' ', ''))}"
        for key, value in design_of(cfg).items()
        if trained.get(key, value) != value
    )
