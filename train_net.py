#!/usr/bin/env python
"""Train or evaluate a config, with the flags of Detectron2's tools/train_net.py."""

import argparse
import logging
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import default_argument_parser, default_writers
from detectron2.evaluation import verify_results
from detectron2.modeling import GeneralizedRCNNWithTTA
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from denet_d2.checkpoint import (
    MODEL_FILE,
    CheckpointStore,
    ModelInfo,
    load_detector,
    read_info,
    save_model,
)
from denet_d2.config import class_count_node, load_config, override, warn_of_unused_keys
from denet_d2.data import register_dataset
from denet_d2.data.catalog import class_names, read_datasets
from denet_d2.data.labels import Record
from denet_d2.devices import keep_freed_memory
from denet_d2.engine import (
    Cluster,
    Evaluate,
    SaveCheckpoints,
    StopOnSignal,
    Trainer,
    WriteMetrics,
    launch,
)
from denet_d2.errors import UserError, exit_on_user_error
from denet_d2.evaluation import evaluate_datasets
from denet_d2.inference.detectors import fast_detector
from denet_d2.processes import in_first_process


def read_config(args: argparse.Namespace) -> CfgNode:
    if args.config_file.endswith(".safetensors"):
        cfg = read_info(args.config_file).cfg
        override(cfg, args.opts)
    else:
        cfg = load_config(args.config_file, args.opts)
    cfg.freeze()
    return cfg


def score(
    cfg: CfgNode, model: torch.nn.Module, datasets: list[tuple[str, list[Record]]]
) -> dict[str, object]:
    if not datasets:
        return {}
    detector = fast_detector(model)
    if cfg.TEST.AUG.ENABLED:
        cfg = cfg.clone()
        cfg.TEST["COVERAGE_ROIS"] = 0
        return evaluate_datasets(cfg, GeneralizedRCNNWithTTA(cfg, detector.model), datasets)
    # Coverage reads the backbone's features, which a CUDA graph keeps to itself.
    return evaluate_datasets(cfg, detector.model if cfg.TEST.COVERAGE_ROIS else detector, datasets)


def evaluate(cfg: CfgNode, resume: bool) -> None:
    if not (datasets := read_datasets(cfg, "TEST")):
        raise UserError("DATASETS.TEST names no dataset to evaluate on.")
    classes = class_names(cfg.DATASETS.TEST, class_count_node(cfg).NUM_CLASSES)
    newest = Path(cfg.OUTPUT_DIR, "last_checkpoint")
    weights = cfg.MODEL.WEIGHTS
    if resume and newest.is_file():
        weights = str(newest.with_name(newest.read_text().strip()))
    results = score(cfg, load_detector(ModelInfo(cfg, classes), weights), datasets)
    if comm.is_main_process():
        verify_results(cfg, results)


def train(cfg: CfgNode, resume: bool) -> None:
    trainer = Trainer(cfg)
    cfg = trainer.cfg

    def save_and_evaluate() -> dict[str, object]:
        if comm.is_main_process() and trainer.finished:
            info = ModelInfo(cfg, trainer.classes, trained_on=trainer.trained_on)
            save_model(Path(cfg.OUTPUT_DIR, MODEL_FILE), trainer.model, info)
        return score(cfg, trainer.model, trainer.test_sets)

    writers = default_writers(cfg.OUTPUT_DIR, trainer.max_iter) if comm.is_main_process() else []
    trainer.register_hooks(
        [
            StopOnSignal(),
            SaveCheckpoints(cfg.SOLVER.CHECKPOINT_PERIOD),
            evaluation := Evaluate(save_and_evaluate),
            WriteMetrics(writers),
        ]
    )
    trainer.resume_or_load(resume)
    in_first_process(lambda: trainer.store.record_config(cfg))
    trainer.train()
    if comm.is_main_process():
        verify_results(cfg, evaluation.results)


def run(cfg: CfgNode, args: argparse.Namespace) -> None:
    """In every process."""
    store = CheckpointStore(cfg.OUTPUT_DIR)
    with nullcontext() if args.eval_only else store.claim(args.resume, "OUTPUT_DIR"):
        if comm.is_main_process():
            for name in ("fvcore", "detectron2", "denet_d2"):
                setup_logger(cfg.OUTPUT_DIR, name=name)
            logging.getLogger("denet_d2").info(f"Arguments: {args}")
        warn_of_unused_keys(cfg, args.opts[::2])
        for name, path in args.register:
            register_dataset(name, path)
        (evaluate if args.eval_only else train)(cfg, args.resume)


@exit_on_user_error()
def main() -> None:
    parser = default_argument_parser()
    parser.add_argument(
        "--register",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "FOLDER"),
        help="register a COCO, VOC or YOLO dataset's splits as NAME_train, NAME_val and so on",
    )
    parser.set_defaults(dist_url="auto")
    args = parser.parse_args()
    keep_freed_memory()
    cfg = read_config(args)
    cluster = Cluster(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
    launch(partial(run, cfg, args), cluster, cfg.MODEL.DEVICE)


if __name__ == "__main__":
    main()
