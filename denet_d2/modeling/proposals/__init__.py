from .generator import CornerProposalGenerator, CornerSearch
from .heads import CornerMaps, LinearCornerHead, PooledCornerHead
from .losses import CornerLoss, CrossEntropyCornerLoss, FocalCornerLoss

__all__ = [
    "CornerLoss",
    "CornerMaps",
    "CornerProposalGenerator",
    "CornerSearch",
    "CrossEntropyCornerLoss",
    "FocalCornerLoss",
    "LinearCornerHead",
    "PooledCornerHead",
]
