"""Reading a config from YAML files, from KEY VALUE pairs, and from what a run has stored."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from detectron2.config import CfgNode, get_cfg

from ..errors import UserError
from .defaults import default_config
from .limits import MAX_OBJECTS
from .queries import Family, flatten, training_size
from .stock_keys import refused_keys

CONFIGS = Path(__file__).parents[1] / "configs"
MAX_SCALE = 4
# What yacs and PyYAML raise for a faulty file.
_FAULTS = (
    *(KeyError, ValueError, TypeError, AttributeError, AssertionError, RecursionError),
    *(OSError, yaml.YAMLError),
)
# Release 0.4 stored these keys, but trained as if they were at their defaults.
_IGNORED_IN_VERSION_1 = (
    *("INPUT.CROP.ENABLED", "INPUT.MIN_SIZE_TRAIN_SAMPLING", "DATALOADER.SAMPLER_TRAIN"),
    *("SOLVER.BIAS_LR_FACTOR", "SOLVER.WARMUP_METHOD", "SOLVER.REFERENCE_WORLD_SIZE"),
    *("TEST.AUG.ENABLED", "TEST.PRECISE_BN.ENABLED", "TEST.EXPECTED_RESULTS", "TEST.EVAL_PERIOD"),
)


def load_config(path: str | Path, overrides: Sequence[object] = ()) -> CfgNode:
    """Read a YAML file, or one under the package's `configs/`, then KEY VALUE overrides."""
    cfg, file = default_config(), _find(path)
    try:
        layers = _layers(file)
        # Our recipes leave these two unset, because Detectron2's trainer cannot run on them.
        cfg.SOLVER.AMP.ENABLED = is_ours = any("SOLVER.EPOCHS" in keys for keys in layers)
        if is_ours or "SOLVER.EPOCHS" in overrides:
            cfg.SOLVER.MAX_ITER = 0
        cfg.merge_from_file(str(file), allow_unsafe=False)
        _follow_later_keys(cfg, layers)
    except _FAULTS as error:
        raise UserError(f"Cannot read the config {path}: {error}") from error
    override(cfg, overrides)
    return cfg


def given_keys(path: str | Path) -> set[str]:
    """The keys that a sound YAML file and its bases set."""
    return set().union(*_layers(_find(path)))


def _find(path: str | Path) -> Path:
    for file in (Path(path), CONFIGS / path):
        if file.is_file():
            return file
    raise UserError(f"There is no config file '{path}'. Ours are in {CONFIGS.resolve()}.")


def _layers(file: Path, heirs: tuple[Path, ...] = ()) -> list[set[str]]:
    """The keys that a file sets, and then those of each file that it inherits from."""
    if file.resolve() in heirs:
        raise ValueError(f"its _BASE_ leads back to {file}")
    own = flatten(yaml.safe_load(file.read_bytes()))
    bases, layers = own.pop("_BASE_", []), [set(own)]
    for base in reversed(bases if isinstance(bases, list) else [bases]):
        if "://" not in base:
            layers += _layers(file.parent / Path(base).expanduser(), (*heirs, file.resolve()))
    return layers


def _follow_later_keys(cfg: CfgNode, layers: Sequence[Collection[str]]) -> None:
    """Keep an inherited key from undoing one that is given later. `layers` begin with the last."""

    def is_later(key: str, other: str) -> bool:
        return next((other not in keys for keys in layers if key in keys or other in keys), False)

    if is_later("SOLVER.BASE_LR", "SOLVER.RATE_AT_BATCH"):
        cfg.SOLVER.RATE_AT_BATCH = ()
    if is_later("INPUT.MIN_SIZE_TRAIN", "INPUT.MAX_SIZE_TRAIN"):
        cfg.INPUT.MAX_SIZE_TRAIN = max(cfg.INPUT.MAX_SIZE_TRAIN, *cfg.INPUT.MIN_SIZE_TRAIN)
    for key, value in _timm_settings(cfg.MODEL.DENET.BACKBONE).items():
        if is_later("MODEL.DENET.BACKBONE", f"MODEL.{key}"):
            cfg.MODEL[key] = value


def _timm_settings(name: str) -> dict[str, Any]:
    """The weights and the normalisation that come with MODEL.DENET.BACKBONE."""
    if not name:
        return {}
    import timm  # it is slow to import

    try:
        about: Any = timm.get_pretrained_cfg(name.removeprefix("timm/"), allow_unregistered=False)
    except RuntimeError as error:
        raise UserError(f"The backbone {name} is no timm/NAME: {error}") from None
    mean, std = ([round(255 * share, 4) for share in part] for part in (about.mean, about.std))
    weights = f"hf://{about.hf_hub_id}" if about.hf_hub_id else ""
    return {"WEIGHTS": weights, "PIXEL_MEAN": mean, "PIXEL_STD": std}


def override(cfg: CfgNode, overrides: Sequence[object]) -> None:
    """Apply KEY VALUE pairs. Unlike yacs, take a whole number for a key that holds a float."""
    if len(overrides) % 2:
        raise UserError(f"Settings come in KEY VALUE pairs, but got: {list(overrides)}")
    keys, backbone = [str(key) for key in overrides[::2]], cfg.MODEL.DENET.BACKBONE
    for key, value in zip(keys, overrides[1::2], strict=True):
        try:
            if isinstance(attrgetter(key)(cfg), float):
                value = float(str(value))
            cfg.merge_from_list([key, value])
        except AttributeError:
            raise UserError(f"There is no setting {key}.") from None
        except (*_FAULTS, MemoryError) as error:
            raise UserError(f"Cannot set {key} to {value}: {error}") from error
    sizes = cfg.INPUT.MIN_SIZE_TRAIN
    if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
        raise UserError("INPUT.MIN_SIZE_TRAIN must list sizes in pixels, such as (512,).")
    if not 0 <= cfg.INPUT.SCALE <= MAX_SCALE:
        raise UserError(f"The scale, INPUT.SCALE, must be from 0 to {MAX_SCALE}.")
    if not 0 <= cfg.TEST.MAX_OBJECTS <= MAX_OBJECTS:
        raise UserError(f"TEST.MAX_OBJECTS must be from 0 to {MAX_OBJECTS}.")
    if cfg.TEST.IMS_PER_BATCH < 1:
        raise UserError("TEST.IMS_PER_BATCH must be at least 1.")
    repeated = {"MODEL.DENET.BACKBONE"} if backbone == cfg.MODEL.DENET.BACKBONE else set()
    _follow_later_keys(cfg, [set(keys) - repeated])


def stored_config(stored: dict[str, Any]) -> CfgNode:
    """The config that a model file or a run holds, of any release."""
    cfg = default_config()
    # It may come from a script that added keys of its own.
    cfg.set_new_allowed(True)
    cfg.merge_from_other_cfg(CfgNode(stored))
    if "VALUE_RANGE" not in stored.get("INPUT", {}):
        _migrate_version_1(cfg)
    return cfg


def _migrate_version_1(cfg: CfgNode) -> None:
    """Make the config say what release 0.4 did with it."""
    stock, keys = flatten(get_cfg()), list(_IGNORED_IN_VERSION_1)
    keys += refused_keys(cfg).keys() & stock
    for key in keys:
        cfg.merge_from_list([key, stock[key]])
    side = max(cfg.INPUT.MIN_SIZE_TRAIN)
    cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN = (
        (side,),
        max(side, cfg.INPUT.MAX_SIZE_TRAIN),
    )
    cfg.SOLVER.WARMUP_FACTOR = 0.0
    cfg.TEST.FOLLOW_CROWDS = cfg.INPUT.AUGMENT.WINDOW == "ZoomWindow"  # not the paper's models


def set_input_size(cfg: CfgNode, size: int) -> None:
    """Train and test on squares of this side, with anchors scaled to match."""
    anchors, scale = cfg.MODEL.ANCHOR_GENERATOR, size / training_size(cfg)
    if not Family(cfg).one_stage:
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
