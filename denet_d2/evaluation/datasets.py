"""Evaluating a model on the registered datasets of a config."""

import logging
from collections import OrderedDict
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.evaluation import (
    DatasetEvaluator,
    inference_on_dataset,
    print_csv_format,
)
from detectron2.utils import comm

from ..config import class_count_node
from ..data.catalog import class_names
from ..data.labels import Record
from ..data.loaders import build_test_loader
from .coco import CocoMetrics
from .coverage import CoverageEvaluator
from .voc import VocMetrics, VocResultFiles

logger = logging.getLogger(__name__)


def build_evaluators(
    cfg: CfgNode, model: Any, name: str, records: list[Record]
) -> list[DatasetEvaluator]:
    metadata = MetadataCatalog.get(name)
    folder = str(Path(cfg.OUTPUT_DIR, "inference", name))
    classes = class_names([name], class_count_node(cfg).NUM_CLASSES)
    is_voc = metadata.get("evaluator_type") == "pascal_voc"
    is_voc = is_voc and cfg.MODEL.META_ARCHITECTURE != "ProposalNetwork"
    is_labelled = any(record.get("annotations") for record in records)
    if is_voc and not is_labelled:
        return [VocResultFiles(name, folder)]
    options = {"output_dir": folder, "sigmas": cfg.TEST.KEYPOINT_OKS_SIGMAS}
    shapes = cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON
    evaluators = [
        CocoMetrics(name, **options)
        if metadata.get("json_file")
        else CocoMetrics.from_records(records, classes, shapes, **options)
    ]
    if is_voc:
        evaluators.append(VocMetrics(name))
    if cfg.TEST.COVERAGE_ROIS and is_labelled and getattr(model, "proposal_generator", None):
        evaluators.append(CoverageEvaluator(model, records, cfg.TEST.COVERAGE_ROIS))
    return evaluators


def evaluate_datasets(
    cfg: CfgNode, model: Any, datasets: list[tuple[str, list[Record]]]
) -> dict[str, Any]:
    """Results as Detectron2 gives them: by dataset, unless there is only one."""
    results = {}
    for name, records in datasets:
        evaluators = build_evaluators(cfg, model, name, records)
        results[name] = inference_on_dataset(model, build_test_loader(cfg, records), evaluators)
        logger.info(f"Results on {name}, with files in {Path(cfg.OUTPUT_DIR, 'inference', name)}:")
        if comm.is_main_process():
            print_csv_format(OrderedDict(results[name]))
    return results[datasets[0][0]] if len(results) == 1 else results
