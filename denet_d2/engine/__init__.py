"""The trainer and its hooks."""

from .hooks import Evaluate, SaveCheckpoints, StopOnSignal, WriteMetrics
from .schedule import TimeLimit
from .trainer import Trainer

__all__ = ["Evaluate", "SaveCheckpoints", "StopOnSignal", "TimeLimit", "Trainer", "WriteMetrics"]
