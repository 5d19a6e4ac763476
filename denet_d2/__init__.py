"""DeNet, the corner-based object detector, as a Detectron2 plugin.

Importing the package registers its components. Call `add_denet_config` before merging a config.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

if find_spec("detectron2") is None:
    raise ImportError(
        "denet_d2 needs Detectron2, which is not on PyPI. Run `make env` in a checkout of "
        "denet_d2, or `conda install -c conda-forge detectron2`, or build it from "
        "https://github.com/facebookresearch/detectron2."
    )

from . import _started

# The command imports only what its arguments need, so its help does not wait for PyTorch.
if Path(sys.argv[0]).name != "denet":
    from . import checkpoint, data, engine, modeling, ops
    from .api import Run, evaluate, load_model_config, train
    from .config import add_denet_config
    from .inference import Predictor
    from .workflows.exporting import export_model
    from .workflows.prediction import predict

__all__ = [
    "Predictor",
    "Run",
    "_started",
    "add_denet_config",
    "checkpoint",
    "data",
    "engine",
    "evaluate",
    "export_model",
    "load_model_config",
    "modeling",
    "ops",
    "predict",
    "train",
]
