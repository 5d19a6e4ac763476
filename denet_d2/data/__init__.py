"""Dataset readers, augmentation and loaders."""

from . import builtin
from .datasets import Dataset, load_dataset, register_dataset
from .depth import to_8_bits
from .images import dataset_value_range, read_image
from .mappers import InferenceMapper, TrainingMapper

__all__ = [
    "Dataset",
    "InferenceMapper",
    "TrainingMapper",
    "builtin",
    "dataset_value_range",
    "load_dataset",
    "read_image",
    "register_dataset",
    "to_8_bits",
]
