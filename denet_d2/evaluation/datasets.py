"""The evaluators for a registered dataset."""

from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators

from ..config import Family, class_count_node
from ..data.catalog import class_names, get_records
from .coco import CocoMetrics
from .voc import VocMetrics, VocResultFiles


def build_evaluator(cfg: CfgNode, name: str) -> DatasetEvaluator:
    """COCO's metrics, and VOC's too for its sets. Files go to OUTPUT_DIR/inference/`name`."""
    records, detects = get_records(name), Family(cfg).roi_heads or Family(cfg).one_stage
    metadata = MetadataCatalog.get(name)
    folder = str(Path(cfg.OUTPUT_DIR, "inference", name))
    classes = class_names([name], class_count_node(cfg).NUM_CLASSES)
    is_voc = metadata.get("evaluator_type") == "pascal_voc" and detects
    if is_voc and not any(record.get("annotations") for record in records):
        return VocResultFiles(name, folder)
    options = {"output_dir": folder, "sigmas": cfg.TEST.KEYPOINT_OKS_SIGMAS}
    shapes = cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON
    coco = (
        CocoMetrics(name, **options)
        if metadata.get("json_file")
        else CocoMetrics.from_records(records, classes, shapes, **options)
    )
    return DatasetEvaluators([coco, VocMetrics(name)]) if is_voc else coco
