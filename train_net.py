#!/usr/bin/env python
"""Train or evaluate a config, with the flags of Detectron2's tools/train_net.py."""

import argparse
import contextlib
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import default_argument_parser, default_setup, default_writers, launch
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from denet_d2.checkpoint import (
    MODEL_FILE,
    CheckpointStore,
    ModelInfo,
    load_weights,
    read_info,
    save_model,
)
from denet_d2.config import class_count_node, load_config, override
from denet_d2.data import register_dataset
from denet_d2.data.catalog import class_names, get_records
from denet_d2.devices import keep_freed_memory
from denet_d2.engine import Evaluate, SaveCheckpoints, StopOnSignal, Trainer, WriteMetrics
from denet_d2.errors import UserError, exit_on_user_error
from denet_d2.evaluation import evaluate_datasets
from denet_d2.inference.detectors import fast_detector
from denet_d2.modeling.build import build_detector


def read_config(args: argparse.Namespace) -> CfgNode:
    if args.config_file.endswith(".safetensors"):
        cfg = read_info(args.config_file).cfg
        override(cfg, args.opts)
    else:
        cfg = load_config(args.config_file, args.opts)
    cfg.freeze()
    return cfg


def score(cfg: CfgNode, model: torch.nn.Module) -> dict[str, object]:
    if not cfg.DATASETS.TEST:
        return {}
    detector = fast_detector(model)
    # Coverage reads the backbone's features, which a CUDA graph keeps to itself.
    return evaluate_datasets(cfg, detector.model if cfg.TEST.COVERAGE_ROIS else detector)


def evaluate(cfg: CfgNode, resume: bool) -> None:
    if not cfg.DATASETS.TEST:
        raise UserError("DATASETS.TEST names no dataset to evaluate on.")
    for name in cfg.DATASETS.TEST:
        get_records(name)
    classes = class_names(cfg.DATASETS.TEST, class_count_node(cfg).NUM_CLASSES)
    newest = Path(cfg.OUTPUT_DIR, "last_checkpoint")
    weights = cfg.MODEL.WEIGHTS
    if resume and newest.is_file():
        weights = str(newest.with_name(newest.read_text().strip()))
    model = build_detector(cfg)
    load_weights(model, weights, classes)
    score(cfg, model)


def train(cfg: CfgNode, resume: bool) -> None:
    trainer = Trainer(cfg)

    def save_and_evaluate() -> dict[str, object]:
        if comm.is_main_process() and trainer.finished:
            info = ModelInfo(cfg, trainer.classes)
            save_model(Path(cfg.OUTPUT_DIR, MODEL_FILE), trainer.model, info)
        return score(cfg, trainer.model)

    writers = default_writers(cfg.OUTPUT_DIR, trainer.max_iter) if comm.is_main_process() else []
    trainer.register_hooks(
        [
            StopOnSignal(),
            SaveCheckpoints(cfg.SOLVER.CHECKPOINT_PERIOD),
            Evaluate(cfg.TEST.EVAL_PERIOD, save_and_evaluate),
            WriteMetrics(writers),
        ]
    )
    trainer.resume_or_load(resume)
    trainer.train()


@exit_on_user_error()
def main(args: argparse.Namespace) -> None:
    keep_freed_memory()
    cfg = read_config(args)
    claim: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if not args.eval_only and comm.is_main_process():
        claim = CheckpointStore(cfg.OUTPUT_DIR).claim(args.resume, "OUTPUT_DIR")
    with claim:
        # Without the config file's name, because Detectron2 would print that file as text.
        default_setup(cfg, argparse.Namespace(eval_only=args.eval_only, opts=args.opts))
        setup_logger(cfg.OUTPUT_DIR, comm.get_rank(), name="denet_d2")
        for name, path in args.register:
            register_dataset(name, path)
        (evaluate if args.eval_only else train)(cfg, args.resume)


if __name__ == "__main__":
    parser = default_argument_parser()
    parser.add_argument(
        "--register",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "FOLDER"),
        help="register a COCO, VOC or YOLO dataset's splits as NAME_train, NAME_val and so on",
    )
    args = parser.parse_args()
    if args.num_gpus * args.num_machines > 1 and args.num_gpus > torch.cuda.device_count():
        parser.error(f"--num-gpus is {args.num_gpus}, but there are {torch.cuda.device_count()}")
    launch(main, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, (args,))
