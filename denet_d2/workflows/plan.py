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
    given_keys,
    load_config,
    named_configs,
    override,
    require_whole_detector,
    set_input_size,
    training_size,
    warn_of_unused_keys,
)
from ..data.datasets.summary import class_share_under, small_share
from ..data.labels import Record
from ..data.mirroring import one_sided_classes
from ..errors import UserError
from .options import SIZES, TrainingOptions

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
# The data and the folder are arguments, and validation is not an evaluation of DATASETS.TEST.
TRAIN_NET_KEYS = ("DATASETS.", "OUTPUT_DIR", "TEST.AUG.", "TEST.EXPECTED_RESULTS", "TEST.COVERAGE")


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
    if "INPUT.MIN_SIZE_TRAIN" in options.overrides and training_size(given) in SIZES:
        return replace(options, model=model, size=training_size(given))
    if model not in named_configs():
        return replace(options, model=model, size=training_size(base_config(model)))
    return replace(options, model=model, size=default_size(training, given.MODEL.DEVICE))


def _choose_mirroring(cfg: CfgNode, options: TrainingOptions, classes: list[str]) -> None:
    assert options.model
    given = given_keys(options.model) if _is_config_file(options.model) else set()
    if "INPUT.RANDOM_FLIP" in given.union(options.overrides):
        return
    if names := one_sided_classes(classes):
        cfg.INPUT.RANDOM_FLIP = "none"
        logger.info(
            f"Images are not mirrored, which could change classes such as {', '.join(names[:4])}. "
            "To mirror them, add INPUT.RANDOM_FLIP horizontal."
        )
    elif cfg.INPUT.RANDOM_FLIP != "none":
        logger.info("Images are mirrored at random. If sides matter, add INPUT.RANDOM_FLIP none.")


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
    classes: list[str],
    out: Path,
    began_with: tuple[CfgNode, TrainingOptions] | None = None,
) -> CfgNode:
    """The config for settled options. Overrides, and a config file's schedule, win.

    A resumed run `began_with` a config and options. It keeps the config, but rereads a YAML file.
    """
    assert options.model and options.size
    is_named, is_yaml = options.model in named_configs(), _is_config_file(options.model)
    overrides = options.overrides
    if began_with and not is_yaml:
        cfg, overrides = began_with[0].clone(), options.overrides_since(began_with[1])
        cfg.MODEL.DEVICE = default_config().MODEL.DEVICE
    else:
        cfg = base_config(options.model)
        # Testing follows the size of training, however that is given.
        sized = "INPUT.MIN_SIZE_TRAIN" in overrides
        set_input_size(cfg, max(options.settings().INPUT.MIN_SIZE_TRAIN) if sized else options.size)
        _choose_mirroring(cfg, options, classes)
        if not is_yaml:
            _suit_object_sizes(cfg, options, training)
            cfg.INPUT.VALUE_RANGE = ()  # a model that is fine-tuned may get another camera's images
            solver, images = cfg.SOLVER, len(training)
            batch = 32 if images >= MANY_IMAGES and options.settings().MODEL.DEVICE != "cpu" else 8
            solver.IMS_PER_BATCH = math.ceil(batch / comm.get_world_size()) * comm.get_world_size()
            enough = min(math.ceil(LEAST_STEPS * solver.IMS_PER_BATCH / images), MOST_EPOCHS)
            solver.EPOCHS = float(max(solver.EPOCHS if is_named else FINE_TUNING_EPOCHS, enough))
            solver.MAX_ITER, solver.STEPS, solver.IMS_PER_PASS = 0, (), 0
    require_whole_detector(cfg)
    solver = cfg.SOLVER
    if options.epochs:
        solver.EPOCHS, solver.MAX_ITER = float(options.epochs), 0
    class_count_node(cfg).NUM_CLASSES = len(classes)
    override(cfg, overrides)
    if refused := [key for key in overrides[::2] if key.startswith(TRAIN_NET_KEYS)]:
        raise UserError(f"{refused[0]} would have no effect: only train_net.py follows it.")
    warn_of_unused_keys(cfg, overrides[::2])
    cfg.OUTPUT_DIR = str(out)
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (), ()
    length = f"{options.minutes:g} minutes" if options.minutes else f"{solver.EPOCHS:g} epochs"
    if solver.MAX_ITER and not options.minutes:
        length = f"{solver.MAX_ITER} steps"
    if mosaics := cfg.INPUT.AUGMENT.MOSAIC:
        logger.info(f"{mosaics:.0%} of the samples are mosaics of four images.")
    logger.info(f"Model {options.model} at {training_size(cfg)} px, for {length}.")
    return cfg
