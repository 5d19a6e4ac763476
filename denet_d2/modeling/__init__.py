"""The backbone, proposal generator, ROI heads and meta-architecture. Importing registers them."""

from .backbone import DeNetBackbone, build_denet_backbone
from .meta_arch import DeNet
from .parts import (
    CORNER_HEAD_REGISTRY,
    CORNER_LOSS_REGISTRY,
    GRID_REGISTRY,
    PREDICTOR_REGISTRY,
    ROI_SAMPLER_REGISTRY,
)
from .proposals import CornerProposalGenerator
from .rcnn import PixelBackbone, ResNetBoxHead
from .roi_heads import SparseROIHeads

__all__ = [
    "CORNER_HEAD_REGISTRY",
    "CORNER_LOSS_REGISTRY",
    "GRID_REGISTRY",
    "PREDICTOR_REGISTRY",
    "ROI_SAMPLER_REGISTRY",
    "CornerProposalGenerator",
    "DeNet",
    "DeNetBackbone",
    "PixelBackbone",
    "ResNetBoxHead",
    "SparseROIHeads",
    "build_denet_backbone",
]
