"""DeNet, the corner-based object detector, as a Detectron2 plugin.

Importing the package registers its components. Call `add_denet_config` before merging a config.
"""

from importlib.util import find_spec

if find_spec("detectron2") is None:
    raise ImportError(
        "denet_d2 needs Detectron2, which is not on PyPI. Run `make env` in a checkout of "
        "denet_d2, or `conda install -c conda-forge detectron2`, or build it from "
        "https://github.com/facebookresearch/detectron2."
    )

from . import _started, checkpoint, data, engine, modeling, ops
from .config import add_denet_config
from .inference import Predictor

__all__ = [
    "Predictor",
    "_started",
    "add_denet_config",
    "checkpoint",
    "data",
    "engine",
    "modeling",
    "ops",
]
