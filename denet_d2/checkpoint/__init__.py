"""Model files, strict loading of weights, and a run's checkpoints."""

from .lookup import read_info
from .model_file import MODEL_FILE, ModelInfo, save_model
from .store import CheckpointStore
from .weights import load_detector, load_weights

__all__ = [
    "MODEL_FILE",
    "CheckpointStore",
    "ModelInfo",
    "load_detector",
    "load_weights",
    "read_info",
    "save_model",
]
