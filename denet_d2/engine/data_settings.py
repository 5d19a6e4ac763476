"""The settings that no config file can know, which a run takes from its data."""

import logging
import math
from collections.abc import Sequence

from detectron2.config import CfgNode

from ..config.limits import MAX_OBJECTS
from ..data.images import dataset_value_range
from ..data.labels import Record
from ..data.object_sizes import densest_input, longest_object

logger = logging.getLogger(__name__)

# Results on these are compared with published ones, so their limits stay.
BENCHMARKS = "coco_20", "keypoints_coco_20", "lvis_", "denet_voc_20"


def fit_to_data(cfg: CfgNode, records: Sequence[Record], recorded: CfgNode | None) -> None:
    """Fill in the keys that `cfg` leaves open. A resumed run keeps its `recorded` ones."""
    given, test = cfg.INPUT, cfg.TEST
    if recorded and recorded.SOLVER.BASE_LR == cfg.SOLVER.BASE_LR:
        cfg.SOLVER.RATE_AT_BATCH = recorded.SOLVER.RATE_AT_BATCH
    if not given.VALUE_RANGE:
        given.VALUE_RANGE = recorded.INPUT.VALUE_RANGE if recorded else dataset_value_range(records)
    if deep := given.VALUE_RANGE:
        logger.info(f"In deep images, {deep[0]:g} is black and {deep[1]:g} white.")
    if given.SCALE and not given.MAX_OBJECT_SIZE:
        given.MAX_OBJECT_SIZE = longest_object(records, given.SCALE)
    is_benchmark = all(name.startswith(BENCHMARKS) for name in cfg.DATASETS.TRAIN)
    if test.FOLLOW_CROWDS and not test.MAX_OBJECTS and not is_benchmark:
        tile = given.MAX_SIZE_TEST / given.SCALE if given.SCALE else math.inf
        test.MAX_OBJECTS = min(densest_input(records, tile), MAX_OBJECTS)
