"""The backbone, proposal generator, ROI heads and meta-architecture. Importing registers them."""

from .backbone import DeNetBackbone, build_denet_backbone
from .meta_arch import DeNet
from .proposals import CornerProposalGenerator
from .rcnn import PixelBackbone, ResNetBoxHead
from .roi_heads import SparseROIHeads

__all__ = [
    "CornerProposalGenerator",
    "DeNet",
    "DeNetBackbone",
    "PixelBackbone",
    "ResNetBoxHead",
    "SparseROIHeads",
    "build_denet_backbone",
]
