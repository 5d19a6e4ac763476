"""COCO, Pascal VOC, YOLO, LabelMe, CVAT and CSV datasets as Detectron2 dataset dicts."""

from denet_d2.data.datasets.class_names import same_classes
from denet_d2.data.datasets.load import Dataset, load_dataset
from denet_d2.data.datasets.registration import register_dataset, register_split
from denet_d2.data.datasets.summary import small_share, summarize

__all__ = [
    "Dataset",
    "load_dataset",
    "register_dataset",
    "register_split",
    "same_classes",
    "small_share",
    "summarize",
]
