"""The config keys of the plugin, and how a config is found and read.

The defaults are DeNet+'s. `configs/base/paper.yaml` sets the paper's values.
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from .errors import UserError

CONFIGS = Path(__file__).parent / "configs"
T = TypeVar("T")


def add_denet_config(cfg: CfgNode) -> None:
    """Add DeNet's keys to a Detectron2 config. Call it before merging any YAML file."""
    if cfg.MODEL.DEVICE == "cuda" and not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    cfg.MODEL.DENET = _model_keys()
    cfg.INPUT.AUGMENT = _augmentation_keys()
    # Train on the objects that Pascal VOC marks as difficult. Evaluation always ignores them.
    cfg.INPUT.USE_DIFFICULT = True
    # The values that are black and white in images of more than 8 bits. With (), each such image
    # is scaled by the depth that its values use.
    cfg.INPUT.VALUE_RANGE = ()
    _add_solver_keys(cfg.SOLVER)
    # Images per forward pass of DeNet in evaluation and prediction.
    cfg.TEST.IMS_PER_BATCH = 8
    # Give DeNet's test images a border up to a square. Otherwise a CPU pads each side only to a
    # multiple of 32, which saves a quarter of the work on a 4:3 photo. A GPU always takes squares.
    cfg.TEST.PAD_TO_SQUARE = True
    # Also report the share of objects that this many best proposals cover. 0 turns it off.
    cfg.TEST.COVERAGE_ROIS = 0


def _model_keys() -> CfgNode:
    model = CfgNode()
    # Corners are predicted, and features sampled, on the backbone's output of this stride.
    model.STRIDE = 8

    model.DECODER = CfgNode()
    # Output channels of each upsampling stage; the first stage has stride 16.
    model.DECODER.CHANNELS = (256, 256)
    # How a stage reads the ResNet: "projection" (1×1 convolution), "identity" (a projection
    # only where the channels differ) or "none".
    model.DECODER.SKIP = "projection"

    model.CORNERS = CfgNode()
    # "PooledCornerHead" or the paper's "LinearCornerHead".
    model.CORNERS.HEAD = "PooledCornerHead"
    # "FocalCornerLoss" or the paper's "CrossEntropyCornerLoss".
    model.CORNERS.LOSS = "FocalCornerLoss"
    # λt in the paper.
    model.CORNERS.LOSS_WEIGHT = 1.0

    # The arguments of `denet_d2.ops.search_corners`: N², M and λ in the paper.
    model.SEARCH = CfgNode()
    model.SEARCH.MAX_BOXES = 256
    model.SEARCH.MAX_CORNERS = 64
    model.SEARCH.THRESHOLD = 0.0
    model.SEARCH.PEAKS_ONLY = True
    model.SEARCH.MIN_CELLS = 2

    model.HEAD = CfgNode()
    # Chooses the training RoIs: "JitteredRoISampler" or the paper's "GroundTruthRoISampler".
    model.HEAD.ROI_SAMPLER = "JitteredRoISampler"
    model.HEAD.ROIS_PER_IMAGE = 128
    # Where a RoI is sampled: "ContextGrid", "OffsetGrid" (small objects) or the paper's "BoxGrid".
    model.HEAD.GRID = "ContextGrid"
    model.HEAD.GRID_SIZE = 7
    # Channels of the sampling map, Fs in the paper.
    model.HEAD.FEATURES = 64
    # Coarser outputs of the backbone that are added to the sampling map and the class map.
    model.HEAD.CONTEXT_STRIDES = ()
    # Let what the whole image shows shift the class map. A small object says little by itself.
    model.HEAD.SCENE = False
    model.HEAD.FC_DIMS = (1024, 512)
    # Above 0, the FC layers have this rank, and full ones are truncated by SVD as they load.
    model.HEAD.SVD_RANK = 0
    # "QualityPredictor", the paper's "SoftmaxPredictor", or that with RetinaNet's loss:
    # "FocalPredictor".
    model.HEAD.PREDICTOR = "QualityPredictor"
    # λs and λb in the paper.
    model.HEAD.CLASS_LOSS_WEIGHT = 1.0
    model.HEAD.BOX_LOSS_WEIGHT = 2.0
    # How many of the best (RoI, class) pairs enter NMS.
    model.HEAD.NMS_CANDIDATES = 300
    return model


def _augmentation_keys() -> CfgNode:
    augment = CfgNode()
    # The part of the image that becomes the square input: "ZoomWindow", the paper's
    # "InceptionWindow", or "WholeImage".
    augment.WINDOW = "ZoomWindow"
    # Brightness, contrast and saturation each change by up to this share.
    augment.COLOR = 0.25
    # A box is dropped when less than this share of it lies in the window.
    augment.MIN_VISIBLE = 0.3
    # Clip boxes to the window. Unclipped, the corners outside it are no targets.
    augment.CLIP_BOXES = True
    # This share of the samples is made of parts of four images. It cuts large objects apart:
    # boxes are clipped to their part, and MIN_VISIBLE applies to them once more.
    augment.MOSAIC = 0.0
    return augment


def _add_solver_keys(solver: CfgNode) -> None:
    # "SGD" or "AdamW".
    solver.OPTIMIZER = "SGD"
    # The length of training, used when MAX_ITER is 0.
    solver.EPOCHS = 0.0
    # When WarmupMultiStepLR multiplies the rate by GAMMA, as shares of the run. STEPS wins.
    solver.DECAY_AT = ()
    # A recipe's (rate, batch). While BASE_LR is that rate, it is scaled in proportion to
    # IMS_PER_BATCH. Any other BASE_LR is used as it is.
    solver.RATE_AT_BATCH = ()
    # The ResNet's rate, as a share of BASE_LR.
    solver.RESNET_LR_FACTOR = 1.0
    # Images per forward pass and process. Gradients are accumulated up to IMS_PER_BATCH.
    # With 0, the number follows from the device's memory.
    solver.IMS_PER_PASS = 0
    # torch.compile: "always", "never", or "auto" for long runs on a GPU.
    solver.COMPILE = "auto"


def default_config() -> CfgNode:
    """Detectron2's defaults with DeNet's keys."""
    cfg = get_cfg()
    add_denet_config(cfg)
    return cfg


def load_config(path: str | Path, overrides: Sequence[object] = ()) -> CfgNode:
    """Read a YAML file, or one under the package's `configs/`, then KEY VALUE overrides."""
    found = [file for file in (Path(path), CONFIGS / path) if file.is_file()]
    if not found:
        raise UserError(f"There is no config file '{path}'. Ours are in {CONFIGS.resolve()}.")
    cfg = default_config()
    try:
        # Our recipes leave these two unset, because Detectron2's trainer cannot run on them.
        is_ours = "EPOCHS" in cfg.load_yaml_with_base(str(found[0]), False).get("SOLVER", {})
        cfg.SOLVER.AMP.ENABLED = is_ours
        if is_ours or "SOLVER.EPOCHS" in overrides:
            cfg.SOLVER.MAX_ITER = 0
        cfg.merge_from_file(str(found[0]), allow_unsafe=False)
    except (
        KeyError,
        ValueError,
        TypeError,
        AttributeError,
        OSError,
        AssertionError,
        yaml.YAMLError,
    ) as error:
        raise UserError(f"Cannot read the config {path}: {error}") from error
    override(cfg, overrides)
    return cfg


def override(cfg: CfgNode, overrides: Sequence[object]) -> None:
    """Apply KEY VALUE pairs. Unlike yacs, take a whole number for a key that holds a float."""
    if len(overrides) % 2:
        raise UserError(f"Settings come in KEY VALUE pairs, but got: {list(overrides)}")
    for key, value in zip(map(str, overrides[::2]), overrides[1::2], strict=True):
        try:
            if isinstance(attrgetter(key)(cfg), float):
                value = float(str(value))
            cfg.merge_from_list([key, value])
        except AttributeError:
            raise UserError(f"There is no setting {key}.") from None
        except (ValueError, AssertionError) as error:
            raise UserError(f"Cannot set {key} to {value}: {error}") from error


def set_input_size(cfg: CfgNode, size: int) -> None:
    """Train and test on squares of this side, with anchors scaled to match."""
    anchors, scale = cfg.MODEL.ANCHOR_GENERATOR, size / max(cfg.INPUT.MIN_SIZE_TRAIN)
    if cfg.MODEL.META_ARCHITECTURE != "RetinaNet":
        anchors.SIZES = [[side * scale for side in level] for level in anchors.SIZES]
    elif scale < 1:
        # Its strides stay, and anchors much under four strides match too few objects to learn.
        # So only the finest level follows, by reaching further down.
        finest, *coarser = anchors.SIZES
        anchors.SIZES = [
            np.geomspace(finest[0] * scale, finest[-1], len(finest)).tolist(),
            *coarser,
        ]
    cfg.INPUT.MIN_SIZE_TRAIN = (size,)
    cfg.INPUT.MAX_SIZE_TRAIN = cfg.INPUT.MIN_SIZE_TEST = cfg.INPUT.MAX_SIZE_TEST = size


def named_configs() -> dict[str, Path]:
    """Our COCO configs by the name of their model, such as denet18_plus."""
    files = sorted(CONFIGS.glob("**/*_coco.yaml"))
    return {file.name.removesuffix("_coco.yaml"): file for file in files}


def class_count_node(cfg: CfgNode) -> CfgNode:
    """The node that holds the model's NUM_CLASSES."""
    return cfg.MODEL["RETINANET" if cfg.MODEL.META_ARCHITECTURE == "RetinaNet" else "ROI_HEADS"]


def finds_objects_alone(cfg: CfgNode) -> bool:
    """Whether the model goes from an image to detections, with no file of proposals between."""
    return not cfg.MODEL.LOAD_PROPOSALS and cfg.MODEL.META_ARCHITECTURE != "ProposalNetwork"


def require_whole_detector(cfg: CfgNode) -> None:
    if not finds_objects_alone(cfg):
        raise UserError(
            "This model reads or writes a file of proposals. Train and evaluate it with "
            "train_net.py."
        )


def choose(options: Mapping[str, T], name: str, key: str) -> T:
    """The option that the config key `key` names."""
    if name not in options:
        raise UserError(f"{key} is '{name}', but must be one of: {', '.join(options)}.")
    return options[name]
