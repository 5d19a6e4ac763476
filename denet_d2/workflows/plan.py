"""The config of a `denet train` run, from its options, its data and the machine."""

import logging
import math
from dataclasses import replace
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint import read_info
from ..checkpoint.model_file import is_safetensors, read_description
from ..checkpoint.starters import STARTERS, model_of
from ..config import (
    class_count_node,
    default_config,
    load_config,
    named_configs,
    override,
    set_input_size,
    training_size,
)
from ..config.loading import given_keys
from ..config.queries import require_standalone
from ..config.stock_keys import warn_of_unused_keys
from ..data.crowding import MAX_COPIES, MAX_OBJECT
from ..data.datasets.summary import as_trained, class_share_under, small_share
from ..data.labels import Record
from ..data.mirroring import one_sided_classes
from ..data.object_sizes import choose_scale, densest_input
from ..errors import UserError
from ..modeling.vit_backbone import is_dinov2
from .options import SIZES, TrainingOptions
from .start import warm_weights

logger = logging.getLogger(__name__)

# The first size that leaves few objects too small is taken.
CPU_SIZES, GPU_SIZES = (320, 416), (512, 640, 768)
FEW_SMALL = 0.35
MANY_SMALL = 0.25
# Under three cells, a box is placed poorly at stride 8.
COARSE_PIXELS = 24
MANY_IMAGES = 2000
# A tile is this many crops wide, which wastes less on its overlap.
TILE_CROPS = 3
# A small dataset gets more epochs, so that it makes about this many steps.
MIN_STEPS, MAX_EPOCHS = 1500, 150
FINE_TUNING_EPOCHS = 36
# The data and the folder are arguments, and validation is not an evaluation of DATASETS.TEST.
TRAIN_NET_KEYS = ("DATASETS.", "OUTPUT_DIR", "TEST.AUG.", "TEST.EXPECTED_RESULTS", "TEST.COVERAGE")


def _is_config_file(model: str) -> bool:
    return model.lower().endswith((".yaml", ".yml"))


def is_model_file(model: str) -> bool:
    is_config = model in named_configs() or _is_config_file(model)
    return not is_config and (model in STARTERS or Path(model).exists())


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


def default_size(training: list[Record], device: str) -> int:
    sizes = CPU_SIZES if device == "cpu" else GPU_SIZES
    return next((size for size in sizes if small_share(training, size) <= FEW_SMALL), sizes[-1])


def complete_options(options: TrainingOptions, training: list[Record]) -> TrainingOptions:
    """Choose the model, the scale and the input size, which a resumed run must keep."""
    given = options.settings()
    on_cpu, weights = given.MODEL.DEVICE == "cpu", given.MODEL.WEIGHTS
    is_ours = weights in STARTERS or (
        Path(weights).is_file() and is_safetensors(weights) and read_description(weights)
    )
    resnet = "denet18_plus" if on_cpu else "denet34_plus"
    usual = "denet_vit" if is_dinov2(given.MODEL.DENET.BACKBONE) else resnet
    model = options.model or (model_of(weights) if is_ours else usual)
    scale = _choose_scale(options, model, training)
    options = replace(options, model=model, scale=scale)
    if options.size:
        return options
    if "INPUT.MIN_SIZE_TRAIN" in options.overrides and training_size(given) in SIZES:
        return replace(options, size=training_size(given))
    if model not in named_configs():
        return replace(options, size=training_size(base_config(model)))
    # Crops are as good at any size, and a short run gains more from steps than from pixels.
    is_quick = scale or options.is_short()
    return replace(options, size=default_size([] if is_quick else training, given.MODEL.DEVICE))


def _choose_scale(options: TrainingOptions, model: str, training: list[Record]) -> float:
    given, cfg = options.settings(), base_config(model)
    if "INPUT.SCALE" in options.overrides:
        return given.INPUT.SCALE
    if options.scale is not None:
        return options.scale
    if _is_config_file(model) and "INPUT.SCALE" in given_keys(model):
        return cfg.INPUT.SCALE
    largest = (CPU_SIZES if given.MODEL.DEVICE == "cpu" else GPU_SIZES)[-1]
    return choose_scale(training, max(options.size or 0, largest)) if _may_recut(cfg, given) else 0


def _may_recut(cfg: CfgNode, given: CfgNode) -> bool:
    """The paper's models keep the paper's input, and masks and keypoints need whole images."""
    boxes_only = not (cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON or given.MODEL.MASK_ON)
    return boxes_only and cfg.INPUT.AUGMENT.WINDOW == "ZoomWindow"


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


def pick_config(options: TrainingOptions, training: list[Record]) -> str:
    """The model of complete options, or its fine variant if it has one and that suits the data."""
    assert options.model and options.size
    keys, fine = options.overrides[::2], f"{options.model}_fine"
    if fine not in named_configs() or any(key.startswith("MODEL.DENET.DECODER") for key in keys):
        return options.model
    if "MODEL.DENET.STRIDE" in keys:
        return fine if options.settings().MODEL.DENET.STRIDE == 4 else options.model
    if options.is_short() and warm_weights(fine, options):
        return fine  # a trained start is worth more to a short run than quicker steps
    training = as_trained(training, options.size, options.scale)
    share = class_share_under(COARSE_PIXELS, training, options.size)
    return fine if max(share, small_share(training, options.size)) > MANY_SMALL else options.model


def _choose_recipe(cfg: CfgNode, options: TrainingOptions, training: list[Record]) -> None:
    """Mosaics, batch and length, for a model that comes with no YAML file of the user's."""
    given, solver, crop = options.settings(), cfg.SOLVER, training_size(cfg)
    images = sum(max(r["width"] * r["height"] * (cfg.INPUT.SCALE / crop) ** 2, 1) for r in training)
    takes_mosaics = _may_recut(cfg, given) and not cfg.INPUT.SCALE
    many_are_small = small_share(training, training_size(cfg)) > MANY_SMALL
    cfg.INPUT.AUGMENT.MOSAIC = 0.5 if many_are_small and takes_mosaics else 0.0
    # Small objects can come in crowds that the data does not show.
    fits_many = small_share(as_trained(training, crop, cfg.INPUT.SCALE), crop, MAX_OBJECT * crop)
    is_sparse = densest_input(training) <= MAX_COPIES
    cfg.INPUT.AUGMENT.CROWDS = 0.3 * (_may_recut(cfg, given) and is_sparse and fits_many > 0.5)
    # A model that is fine-tuned takes these from its new data.
    cfg.INPUT.VALUE_RANGE, cfg.INPUT.MAX_OBJECT_SIZE, cfg.TEST.MAX_OBJECTS = (), 0, 0
    batch = 32 if images >= MANY_IMAGES and given.MODEL.DEVICE != "cpu" else 8
    solver.IMS_PER_BATCH = math.ceil(batch / comm.get_world_size()) * comm.get_world_size()
    enough = min(math.ceil(MIN_STEPS * solver.IMS_PER_BATCH / images), MAX_EPOCHS)
    usual = solver.EPOCHS if options.model in named_configs() else FINE_TUNING_EPOCHS
    solver.EPOCHS = float(max(usual, enough))
    solver.MAX_ITER, solver.STEPS, solver.IMS_PER_PASS = 0, (), 0


def plan(
    options: TrainingOptions,
    training: list[Record],
    classes: list[str],
    out: Path,
    began_with: tuple[CfgNode, TrainingOptions] | None = None,
) -> CfgNode:
    """The config for complete options. Overrides, and a config file's schedule, win.

    A resumed run `began_with` a config and options. It keeps the config, but rereads a YAML file.
    """
    assert options.model and options.size
    name, overrides, is_yaml = options.model, options.overrides, _is_config_file(options.model)
    if began_with and not is_yaml:
        cfg, overrides = began_with[0].clone(), options.overrides_since(began_with[1])
        cfg.MODEL.DEVICE = default_config().MODEL.DEVICE
    else:
        if (name := pick_config(options, training)) != options.model:
            logger.info(
                f"{name} takes the place of {options.model}: it suits small objects and short runs."
            )
        cfg = base_config(name)
        if weights := warm_weights(name, options):
            cfg.MODEL.WEIGHTS = weights
            logger.info(f"Training starts from {Path(weights).stem}. For ImageNet, add --cold.")
        elif name in STARTERS.values() and not options.cold:
            logger.info(
                "The settings give other weights or layers, so no shipped detector is used."
            )
        # Testing follows the size of training, however that is given.
        sized = "INPUT.MIN_SIZE_TRAIN" in overrides
        set_input_size(cfg, max(options.settings().INPUT.MIN_SIZE_TRAIN) if sized else options.size)
        if scale := float(options.scale or 0):
            cfg.INPUT.MIN_SIZE_TEST = cfg.INPUT.MAX_SIZE_TEST = TILE_CROPS * training_size(cfg)
            logger.info(
                f"Images are resized by {scale:g}, then trained on in crops and searched in tiles. "
                "To shrink each to one input, add --scale 0."
            )
        cfg.INPUT.SCALE = scale
        _choose_mirroring(cfg, options, classes)
        if not is_yaml:
            _choose_recipe(cfg, options, training)
    require_standalone(cfg)
    solver = cfg.SOLVER
    if options.epochs:
        solver.EPOCHS, solver.MAX_ITER = float(options.epochs), 0
    class_count_node(cfg).NUM_CLASSES = len(classes)
    backbone = cfg.MODEL.DENET.BACKBONE
    override(cfg, overrides)
    if is_model_file(name) and backbone != cfg.MODEL.DENET.BACKBONE:
        raise UserError(f"{name} is trained with its own backbone. Leave --backbone out.")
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
    if crowds := cfg.INPUT.AUGMENT.CROWDS:
        logger.info(f"{crowds:.0%} of the samples get copies of their objects, to learn crowds.")
    logger.info(f"Model {name} at {training_size(cfg)} px, for {length}.")
    return cfg
