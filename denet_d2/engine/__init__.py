"""The trainer and its hooks."""

from .hooks import Evaluate, SaveCheckpoints, WriteMetrics
from .schedule import TimeLimit
from .trainer import Trainer

__all__ = ["Evaluate", "SaveCheckpoints", "TimeLimit", "Trainer", "WriteMetrics"]
