"""The settings that give a model's weights their meaning: all that are not listed here."""

import json
import re
from collections.abc import Collection
from typing import Any

from detectron2.config import CfgNode

from ..config import default_config, training_size
from ..config.queries import flatten, unused

# Which weights and parts a model has, which its tensors show.
SHOWN_BY_TENSORS = re.compile(r"\.(WEIGHTS|NORM)$|META_ARCHITECTURE|_ON$|PROPOSAL_GENERATOR")
# Those, and where the model runs, how it learns, and what it keeps of its results.
_FREE = re.compile(
    r"\.(DEVICE|FREEZE_AT|NUM_CLASSES|SVD_RANK|ROI_SAMPLER|TRAIN_ON_PRED_BOXES)$"
    r"|LOSS|SMOOTH_L1|IOU|_PER_IMAGE|POSITIVE_FRACTION|APPEND_GT|THRESH|TOPK|CANDIDATES|\.SEARCH\."
    rf"|LOAD_PROPOSALS|{SHOWN_BY_TENSORS.pattern}"
)
# Fine-tuning adapts the weights to another size of input.
ADAPTABLE = "INPUT.MIN_SIZE_TRAIN", "MODEL.ANCHOR_GENERATOR.SIZES"
# Training takes these from its data, so the weights supply those that a YAML file leaves open.
FROM_DATA = "INPUT.VALUE_RANGE", "INPUT.SCALE", "INPUT.MAX_OBJECT_SIZE", "TEST.MAX_OBJECTS"


def architecture_of(cfg: CfgNode) -> dict[str, Any]:
    """Plain values, by config key."""
    given = flatten(cfg)
    keys = "INPUT.FORMAT", *FROM_DATA, *flatten(default_config().MODEL, "MODEL.")
    values = {key: given[key] for key in keys if not _FREE.search(key) and not unused(cfg, key)}
    if values.get("MODEL.DENET.HEAD.GRID") == "BoxGrid":  # it gives sizes as shares of the input
        values["INPUT.MIN_SIZE_TRAIN"] = [training_size(cfg)]
    return json.loads(json.dumps(values, sort_keys=True))


def differences(trained: dict[str, Any], cfg: CfgNode, free: Collection[str] = ()) -> str:
    """The settings, as KEY VALUE words, that would give `cfg` the architecture `trained`."""
    return " ".join(
        f"{key} {json.dumps(str(trained[key]).replace(' ', ''))}"
        for key, value in architecture_of(cfg).items()
        if trained.get(key, value) != value and key not in free
    )
