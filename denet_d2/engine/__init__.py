"""The trainer and its hooks."""

from . import stock
from .hooks import Evaluate, SaveCheckpoints, StopOnSignal, WriteMetrics
from .launch import Cluster, launch
from .optimizer import build_optimizer
from .schedule import TimeLimit
from .trainer import Trainer

__all__ = [
    "Cluster",
    "Evaluate",
    "SaveCheckpoints",
    "StopOnSignal",
    "TimeLimit",
    "Trainer",
    "WriteMetrics",
    "build_optimizer",
    "launch",
    "stock",
]
