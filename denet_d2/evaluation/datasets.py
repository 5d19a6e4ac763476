"""Evaluating a model on the registered datasets of a config."""

import logging
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.evaluation import (
    DatasetEvaluator,
    PascalVOCDetectionEvaluator,
    inference_on_dataset,
    print_csv_format,
)
from detectron2.utils import comm

from ..config import class_count_node
from ..data.catalog import class_names, get_records
from ..data.loaders import build_test_loader
from ..data.mappers import Record
from .coco import CocoMetrics
from .coverage import CoverageEvaluator

logger = logging.getLogger(__name__)


class VocMetrics(PascalVOCDetectionEvaluator):
    """VOC's own AP under the name "voc", whose AP50 is the usual VOC mAP."""

    def evaluate(self) -> dict[str, dict[str, float]] | None:
        results = super().evaluate()
        return results and {"voc": {key: float(value) for key, value in results["bbox"].items()}}


def build_evaluators(
    cfg: CfgNode, model: Any, name: str, records: list[Record]
) -> list[DatasetEvaluator]:
    metadata = MetadataCatalog.get(name)
    folder = str(Path(cfg.OUTPUT_DIR, "inference", name))
    classes = class_names([name], class_count_node(cfg).NUM_CLASSES)
    evaluators = [
        CocoMetrics(name, folder)
        if metadata.get("json_file")
        else CocoMetrics.from_records(records, classes, folder)
    ]
    if metadata.get("evaluator_type") == "pascal_voc":
        evaluators.append(VocMetrics(name))
    if cfg.TEST.COVERAGE_ROIS and getattr(model, "proposal_generator", None) is not None:
        evaluators.append(CoverageEvaluator(model, records, cfg.TEST.COVERAGE_ROIS))
    return evaluators


def evaluate_datasets(cfg: CfgNode, model: Any) -> dict[str, Any]:
    """Results as Detectron2 gives them: by dataset, unless DATASETS.TEST has only one."""
    results = {}
    for name in cfg.DATASETS.TEST:
        records = get_records(name)
        evaluators = build_evaluators(cfg, model, name, records)
        results[name] = inference_on_dataset(model, build_test_loader(cfg, records), evaluators)
        if comm.is_main_process():
            logger.info(f"Results on {name}:")
            print_csv_format(results[name])
    return results[cfg.DATASETS.TEST[0]] if len(results) == 1 else results
