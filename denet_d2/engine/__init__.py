"""The trainer, its hooks and its launcher."""

from . import stock
from .launch import Cluster, launch
from .optimizer import build_optimizer
from .trainer import Trainer

__all__ = ["Cluster", "Trainer", "build_optimizer", "launch", "stock"]
