"""COCO, Pascal VOC, YOLO, LabelMe, CVAT and CSV datasets as Detectron2 dataset dicts."""

from .load import Dataset, load_dataset
from .registration import register_dataset, register_split
from .summary import small_share, summarize

__all__ = [
    "Dataset",
    "load_dataset",
    "register_dataset",
    "register_split",
    "small_share",
    "summarize",
]
