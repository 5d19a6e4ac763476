#!/usr/bin/env python
"""Train or evaluate a config, as Detectron2's tools/train_net.py does.

To change the data, the optimiser, the evaluation or the hooks, subclass `Trainer` here and override
its `build_*` methods, as with DefaultTrainer.
"""

import argparse
import logging
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import default_argument_parser
from detectron2.evaluation import verify_results
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from denet_d2.allocator import keep_freed_memory
from denet_d2.checkpoint import ModelInfo, load_detector, read_info
from denet_d2.checkpoint.starters import starter_name
from denet_d2.checkpoint.weights import with_data_settings
from denet_d2.config import class_count_node, load_config, override
from denet_d2.config.stock_keys import warn_of_unused_keys
from denet_d2.data import register_dataset
from denet_d2.data.catalog import class_names, read_datasets
from denet_d2.engine import Cluster, Trainer, launch
from denet_d2.errors import UserError, exit_on_user_error


def setup(args: argparse.Namespace) -> CfgNode:
    """The config of a YAML file or a model file, with the command line's settings."""
    if args.config_file.endswith(".safetensors") or starter_name(args.config_file):
        cfg = read_info(args.config_file).cfg
        override(cfg, args.opts)
    else:
        cfg = load_config(args.config_file, args.opts)
    cfg.freeze()
    return cfg


def evaluate(cfg: CfgNode, resume: bool, given: list[str]) -> dict[str, Any]:
    if not read_datasets(cfg, "TEST"):
        raise UserError("DATASETS.TEST names no dataset to evaluate on.")
    classes = class_names(cfg.DATASETS.TEST, class_count_node(cfg).NUM_CLASSES)
    newest, weights = Path(cfg.OUTPUT_DIR, "last_checkpoint"), cfg.MODEL.WEIGHTS
    if resume and newest.is_file():
        weights = str(newest.with_name(newest.read_text().strip()))
    cfg = with_data_settings(cfg, weights, given)
    results = Trainer.test(cfg, load_detector(ModelInfo(cfg, classes), weights))
    if comm.is_main_process():
        verify_results(cfg, results)
    return results


def main(args: argparse.Namespace) -> dict[str, Any]:
    cfg = setup(args)
    if comm.is_main_process():
        for name in ("fvcore", "detectron2", "denet_d2"):
            setup_logger(cfg.OUTPUT_DIR, name=name)
        logging.getLogger("denet_d2").info(f"Arguments: {args}")
    warn_of_unused_keys(cfg, args.opts[::2])
    for name, path in args.register:
        register_dataset(name, path)
    if args.eval_only:
        return evaluate(cfg, args.resume, args.opts[::2])
    trainer = Trainer(cfg)
    trainer.resume_or_load(resume=args.resume)
    return trainer.train()


if __name__ == "__main__":
    parser = default_argument_parser()
    parser.add_argument(
        "--register",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "FOLDER"),
        help="register a dataset's splits as NAME_train, NAME_val and so on",
    )
    parser.set_defaults(dist_url="auto")
    args = parser.parse_args()
    keep_freed_memory()
    with exit_on_user_error():
        cluster = Cluster(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
        launch(partial(main, args), cluster, setup(args).MODEL.DEVICE)
