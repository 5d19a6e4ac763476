"""Dataset readers, augmentation and loaders."""

from . import builtin
from .datasets import Dataset, load_dataset, register_dataset
from .images import read_image
from .mappers import InferenceMapper, TrainingMapper

__all__ = [
    "Dataset",
    "InferenceMapper",
    "TrainingMapper",
    "builtin",
    "load_dataset",
    "read_image",
    "register_dataset",
]
