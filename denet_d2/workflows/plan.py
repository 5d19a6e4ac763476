"""The config of a `denet train` run, from its options, its data and the machine."""

import logging
import math
from dataclasses import replace
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint import read_info
from ..checkpoint.model_file import is_safetensors, read_description
from ..config import (
    class_count_node,
    default_config,
    load_config,
    named_configs,
    override,
    require_whole_detector,
    set_input_size,
)
from ..data.datasets.summary import class_share_under, small_share
from ..data.labels import Record
from ..errors import UserError
from .options import TrainingOptions

logger = logging.getLogger(__name__)

# The first size that leaves few objects too small is taken.
CPU_SIZES, GPU_SIZES = (320, 416), (512, 640, 768)
FEW_SMALL = 0.35
MANY_SMALL = 0.25
# Under three cells, a box is placed poorly at stride 8.
COARSE_PIXELS = 24
MANY_IMAGES = 2000
# A small dataset gets more epochs, so that it makes about this many steps.
LEAST_STEPS, MOST_EPOCHS = 1500, 150
FINE_TUNING_EPOCHS = 36


def _is_config_file(model: str) -> bool:
    return model.lower().endswith((".yaml", ".yml"))


def is_model_file(model: str) -> bool:
    return model not in named_configs() and not _is_config_file(model) and Path(model).exists()


def base_config(model: str) -> CfgNode:
    """The config of a model's name, a YAML file, or a trained model to fine-tune."""
    if model in named_configs():
        return load_config(named_configs()[model])
    if _is_config_file(model):
        return load_config(model)
    if not is_model_file(model):
        raise UserError(
            f"The model is '{model}', but must be a model file, a config file or one of: "
            f"{', '.join(named_configs())}."
        )
    return read_info(model).cfg


def default_size(training: list[Record], device: str | None = None) -> int:
    sizes = CPU_SIZES if (device or default_config().MODEL.DEVICE) == "cpu" else GPU_SIZES
    return next((size for size in sizes if small_share(training, size) <= FEW_SMALL), sizes[-1])


def settle(options: TrainingOptions, training: list[Record]) -> TrainingOptions:
    """Choose the model and the input size, which must stay the same if the run is resumed."""
    given = options.settings()
    on_cpu, weights = given.MODEL.DEVICE == "cpu", given.MODEL.WEIGHTS
    is_ours = Path(weights).is_file() and is_safetensors(weights) and read_description(weights)
    model = options.model or (weights if is_ours else "denet18_plus" if on_cpu else "denet34_plus")
    if options.size:
        return replace(options, model=model)
    if model not in named_configs():
        return replace(options, model=model, size=max(base_config(model).INPUT.MIN_SIZE_TRAIN))
    return replace(options, model=model, size=default_size(training, given.MODEL.DEVICE))


def _suit_object_sizes(cfg: CfgNode, options: TrainingOptions, training: list[Record]) -> None:
    assert options.model and options.size
    many_are_small = small_share(training, options.size) > MANY_SMALL
    keys, model = options.overrides[::2], cfg.MODEL
    boxes_only = not (model.MASK_ON or model.KEYPOINT_ON or "MODEL.MASK_ON" in keys)
    # The paper's models keep the paper's augmentation.
    takes_mosaics = boxes_only and cfg.INPUT.AUGMENT.WINDOW == "ZoomWindow"
    cfg.INPUT.AUGMENT.MOSAIC = 0.5 if many_are_small and takes_mosaics else 0.0
    # An override of the decoder or the stride would not fit the rest of the fine variant.
    own_decoder = any("DENET" in key and ("DECODER" in key or "STRIDE" in key) for key in keys)
    is_plus = options.model in named_configs() and "_plus" in options.model
    if own_decoder or not is_plus:
        return
    if many_are_small or class_share_under(COARSE_PIXELS, training, options.size) > MANY_SMALL:
        logger.info("Many objects are small, so corners are found at stride 4.")
        denet, head = model.DENET, model.DENET.HEAD
        denet.STRIDE, denet.SEARCH.MAX_CORNERS = 4, 128
        denet.DECODER.CHANNELS = (*denet.DECODER.CHANNELS, 64)
        head.CONTEXT_STRIDES, head.SCENE, head.GRID = (8, 16), True, "OffsetGrid"
        if len(training) < MANY_IMAGES:  # a wider head learns no more from so few, and is slower
            head.FC_DIMS = (256, 512)


def plan(
    options: TrainingOptions,
    training: list[Record],
    num_classes: int,
    out: Path,
    began_with: CfgNode | None = None,
) -> CfgNode:
    """The config for settled options. Overrides, and a config file's schedule, win."""
    assert options.model and options.size
    is_named, is_yaml = options.model in named_configs(), _is_config_file(options.model)
    if began_with and not is_yaml:
        # A resumed run keeps its model and recipe, whatever would be chosen today.
        cfg = began_with.clone()
        cfg.MODEL.DEVICE = default_config().MODEL.DEVICE
    else:
        cfg = base_config(options.model)
        set_input_size(cfg, options.size)
        if not is_yaml:
            _suit_object_sizes(cfg, options, training)
    require_whole_detector(cfg)
    images = len(training)
    override(cfg, options.overrides)  # the device matters below
    solver = cfg.SOLVER
    if not is_yaml:
        batch = 32 if images >= MANY_IMAGES and cfg.MODEL.DEVICE != "cpu" else 8
        solver.IMS_PER_BATCH = math.ceil(batch / comm.get_world_size()) * comm.get_world_size()
        enough = min(math.ceil(LEAST_STEPS * solver.IMS_PER_BATCH / images), MOST_EPOCHS)
        usual = solver.EPOCHS if is_named else FINE_TUNING_EPOCHS
        solver.EPOCHS = float(max(usual, enough))
        solver.MAX_ITER, solver.STEPS, solver.IMS_PER_PASS = 0, (), 0
    if options.epochs:
        solver.EPOCHS, solver.MAX_ITER = float(options.epochs), 0
    class_count_node(cfg).NUM_CLASSES = num_classes
    override(cfg, options.overrides)
    cfg.OUTPUT_DIR = str(out)
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (), ()
    length = f"{options.minutes:g} minutes" if options.minutes else f"{solver.EPOCHS:g} epochs"
    if solver.MAX_ITER and not options.minutes:
        length = f"{solver.MAX_ITER} steps"
    if mosaics := cfg.INPUT.AUGMENT.MOSAIC:
        logger.info(f"{mosaics:.0%} of the samples are mosaics of four images.")
    logger.info(f"Model {options.model} at {max(cfg.INPUT.MIN_SIZE_TRAIN)} px, for {length}.")
    return cfg
