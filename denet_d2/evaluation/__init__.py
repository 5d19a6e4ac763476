"""COCO's and VOC's AP, proposal coverage, and the matching behind thresholds and reports."""

from .coco import CocoMetrics
from .coverage import CoverageEvaluator
from .datasets import evaluate_datasets

__all__ = ["CocoMetrics", "CoverageEvaluator", "evaluate_datasets"]
