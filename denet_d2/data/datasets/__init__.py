"""COCO, Pascal VOC and YOLO datasets as Detectron2 dataset dicts."""
