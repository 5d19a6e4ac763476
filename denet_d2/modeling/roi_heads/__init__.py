from .fc_head import FCHead
from .grids import BoxGrid, ContextGrid, Grid, OffsetGrid
from .level_sum import LevelSum
from .predictors import FocalPredictor, QualityPredictor, SoftmaxPredictor
from .samplers import GroundTruthRoISampler, JitteredRoISampler
from .selection import DetectionSelector
from .sparse import SparseROIHeads

__all__ = [
    "BoxGrid",
    "ContextGrid",
    "DetectionSelector",
    "FCHead",
    "FocalPredictor",
    "Grid",
    "GroundTruthRoISampler",
    "JitteredRoISampler",
    "LevelSum",
    "OffsetGrid",
    "QualityPredictor",
    "SoftmaxPredictor",
    "SparseROIHeads",
]
