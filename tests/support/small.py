"""Small models and inputs."""

from importlib.resources import files
from pathlib import Path

import torch
from detectron2.evaluation import DatasetEvaluators
from detectron2.structures import Boxes, Instances

from denet_d2.config import load_config, named_configs, set_input_size
from denet_d2.evaluation.coco import CocoMetrics
from denet_d2.evaluation.scoring import Matcher, to_scores
from denet_d2.modeling.build import build_detector

ROOT = Path(__file__).parents[2]
ZOO_CONFIGS = files("detectron2") / "model_zoo/configs"
NARROW = [
    *("MODEL.WEIGHTS", "", "MODEL.DEVICE", "cpu", "MODEL.RESNETS.DEPTH", "18", "SEED", "0"),
    *("MODEL.RESNETS.RES2_OUT_CHANNELS", "64", "MODEL.DENET.HEAD.FC_DIMS", "(32,16)"),
    *("MODEL.DENET.HEAD.FEATURES", "8", "MODEL.DENET.HEAD.ROIS_PER_IMAGE", "32"),
    *("MODEL.ROI_HEADS.NUM_CLASSES", "3", "MODEL.RETINANET.NUM_CLASSES", "3"),
    *("SOLVER.AMP.ENABLED", "False", "TEST.EXACT", "True"),
    *("DATALOADER.NUM_WORKERS", "0"),
]
# Any model in a fraction of a megabyte: a ResNet-50 may have any width.
SLIM = [
    *("MODEL.WEIGHTS", "", "DATALOADER.NUM_WORKERS", "0", "MODEL.RESNETS.DEPTH", "50"),
    *("MODEL.RESNETS.STEM_OUT_CHANNELS", "8", "MODEL.RESNETS.RES2_OUT_CHANNELS", "16"),
    *("MODEL.RESNETS.WIDTH_PER_GROUP", "4", "MODEL.FPN.OUT_CHANNELS", "16"),
    *("MODEL.ROI_BOX_HEAD.FC_DIM", "16", "MODEL.ROI_MASK_HEAD.CONV_DIM", "8"),
    *("MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS", "(8,)", "MODEL.DENET.HEAD.FC_DIMS", "(256,)"),
    *("MODEL.DENET.HEAD.FEATURES", "8", "MODEL.DENET.HEAD.ROIS_PER_IMAGE", "32"),
]
TINY_INPUT = ["INPUT.MIN_SIZE_TRAIN", "(64,)", "INPUT.MIN_SIZE_TEST", "64"]
TINY_INPUT += ["INPUT.MAX_SIZE_TEST", "64"]
# In bfloat16, stock models need more: see SIZES in workflows/options.py.
SMALL_INPUT = [word.replace("64", "96") for word in TINY_INPUT]


def small_config(name, *overrides, size=64):
    cfg = load_config(named_configs()[name], [*NARROW, *overrides])
    set_input_size(cfg, size)
    return cfg


def lively_model(cfg):
    """A model whose every weight matters, and that proposes boxes without training."""
    torch.manual_seed(0)
    model = build_detector(cfg)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(1, 2)
            elif name.endswith("bias") or (tensor.is_floating_point() and not tensor.any()):
                tensor.normal_(0, 0.02)
    return model.eval()


def sample(height, width, boxes=(), classes=None, seed=0):
    generator = torch.Generator().manual_seed(seed)
    instances = Instances(
        (height, width),
        gt_boxes=Boxes(torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)),
        gt_classes=torch.tensor(classes or [0] * len(boxes), dtype=torch.int64),
    )
    image = torch.randint(256, (3, height, width), generator=generator, dtype=torch.uint8)
    return {"image": image, "instances": instances}


def detections(size, boxes, scores, classes):
    return Instances(
        size,
        pred_boxes=Boxes(torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)),
        scores=torch.tensor(scores, dtype=torch.float32),
        pred_classes=torch.tensor(classes, dtype=torch.int64),
    )


def score(records, found, classes):
    """The `Scores` of given detections."""
    metrics = CocoMetrics.from_records(records, classes, False, distributed=False)
    evaluators = DatasetEvaluators([metrics, matcher := Matcher(records)])
    evaluators.reset()
    evaluators.process(records, [{"instances": instances} for instances in found])
    return to_scores(evaluators.evaluate(), matcher.images, classes)


def assert_same_detections(actual, expected, tolerance=1e-3):
    assert len(expected) > 0
    assert actual.image_size == expected.image_size
    torch.testing.assert_close(actual.scores, expected.scores, atol=1e-4, rtol=0)
    # Nearly equal scores may change places.
    distances = torch.cdist(actual.pred_boxes.tensor, expected.pred_boxes.tensor, p=torch.inf)
    distances[actual.pred_classes[:, None] != expected.pred_classes] = torch.inf
    assert distances.amin(0).max() <= tolerance
