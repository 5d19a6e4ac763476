"""How many corners, RoIs, NMS candidates and detections a number of objects needs."""

from typing import NamedTuple, Self

from detectron2.config import CfgNode

from .queries import Family

# In one input. The NMS op takes 65,536 candidates.
MAX_OBJECTS = 8000


class Limits(NamedTuple):
    corners: int
    rois: int
    candidates: int
    detections: int

    @classmethod
    def for_objects(cls, objects: int) -> Self:
        objects = min(objects, MAX_OBJECTS)
        return cls(2 * objects, 5 * objects, 7 * objects, 2 * objects)


def follows_crowds(cfg: CfgNode) -> bool:
    """Whether our fast path sets the limits image by image. On a GPU, its shapes are static."""
    family = Family(cfg)
    is_ours = family.batched and family.corners and family.sparse and not cfg.MODEL.KEYPOINT_ON
    return cfg.TEST.FOLLOW_CROWDS and is_ours and cfg.MODEL.DEVICE == "cpu"


def with_raised_limits(cfg: CfgNode) -> CfgNode:
    """A copy in which every limit serves TEST.MAX_OBJECTS, unless the model follows crowds."""
    cfg = cfg.clone()
    model, limits = (
        cfg.MODEL,
        Limits.for_objects(0 if follows_crowds(cfg) else cfg.TEST.MAX_OBJECTS),
    )
    for node, key, needed in [
        (model.DENET.SEARCH, "MAX_CORNERS", limits.corners),
        (model.DENET.SEARCH, "MAX_BOXES", limits.rois),
        (model.DENET.HEAD, "NMS_CANDIDATES", limits.candidates),
        (model.RPN, "PRE_NMS_TOPK_TEST", limits.candidates),
        (model.RPN, "POST_NMS_TOPK_TEST", limits.rois),
        (model.RETINANET, "TOPK_CANDIDATES_TEST", limits.candidates),
        (
            cfg.TEST,
            "DETECTIONS_PER_IMAGE",
            raised_detections(cfg.TEST.DETECTIONS_PER_IMAGE, limits),
        ),
    ]:
        node[key] = max(node[key], needed)
    return cfg


def raised_detections(given: int, limits: Limits) -> int:
    """Fewer than Detectron2's 100 is the user's wish, not a limit to raise."""
    return given if given < 100 else max(given, limits.detections)


def capacity(cfg: CfgNode) -> int:
    """From how many objects on, a model of static limits may miss some."""
    cfg = with_raised_limits(cfg)
    corners = cfg.MODEL.DENET.SEARCH.MAX_CORNERS // 2 if Family(cfg).corners else MAX_OBJECTS
    return (
        MAX_OBJECTS
        if follows_crowds(cfg)
        else min(corners, max(cfg.TEST.DETECTIONS_PER_IMAGE, 100))
    )
