from .generator import CornerProposalGenerator, CornerSearch
from .heads import CornerMaps, LinearCornerHead, PooledCornerHead
from .losses import CrossEntropyCornerLoss, FocalCornerLoss

__all__ = [
    "CornerMaps",
    "CornerProposalGenerator",
    "CornerSearch",
    "CrossEntropyCornerLoss",
    "FocalCornerLoss",
    "LinearCornerHead",
    "PooledCornerHead",
]
