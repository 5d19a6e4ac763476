"""The config keys of the plugin.

The defaults are DeNet+'s. `configs/base/paper.yaml` sets the paper's values.
"""

import torch
from detectron2.config import CfgNode, get_cfg


def add_denet_config(cfg: CfgNode) -> None:
    """Add DeNet's keys to a Detectron2 config. Call it before merging any YAML file."""
    if cfg.MODEL.DEVICE == "cuda" and not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    cfg.MODEL.DENET = _model_keys()
    cfg.INPUT.AUGMENT = _augmentation_keys()
    # Train on the objects that Pascal VOC marks as difficult. Evaluation always ignores them.
    cfg.INPUT.USE_DIFFICULT = True
    # The values that are black and white in images of more than 8 bits. With (), each such image
    # is scaled by the depth that its values use, and training chooses a range from its data.
    cfg.INPUT.VALUE_RANGE = ()
    # Above 0, images are resized by this factor, however large they stay. Training then takes
    # crops of MIN_SIZE_TRAIN, and testing takes tiles of MAX_SIZE_TEST.
    cfg.INPUT.SCALE = 0.0
    # The longest side of an object at that scale, which sets the tiles' overlap and how many
    # coarser passes follow. 0 is any size, and training replaces it with its data's.
    cfg.INPUT.MAX_OBJECT_SIZE = 0
    # Raises the numbers of corners, RoIs, NMS candidates and detections to serve so many objects in
    # one input. With FOLLOW_CROWDS, training replaces 0 with its data's densest.
    cfg.TEST.MAX_OBJECTS = 0
    # Where shapes need not be static, DeNet raises those numbers only for the images that need it.
    cfg.TEST.FOLLOW_CROWDS = False
    _add_solver_keys(cfg.SOLVER)
    # Images per forward pass of DeNet in evaluation and prediction.
    cfg.TEST.IMS_PER_BATCH = 8
    # Give DeNet's test images a border up to a square. Otherwise a CPU pads each side only to a
    # multiple of 32, which saves a quarter of the work on a 4:3 photo. A GPU always takes squares.
    cfg.TEST.PAD_TO_SQUARE = True
    # Evaluate and predict with PyTorch's own layers in float32: no half precision, no OpenVINO.
    cfg.TEST.EXACT = False
    # Also report the share of objects that this many best proposals cover. 0 turns it off.
    cfg.TEST.COVERAGE_ROIS = 0


def _model_keys() -> CfgNode:
    model = CfgNode()
    # Corners are predicted, and features sampled, on the backbone's output of this stride.
    model.STRIDE = 8

    # "timm/NAME" puts that network under the decoder, in place of MODEL.RESNETS. Its weights and
    # its normalisation then take the place of inherited ones.
    model.BACKBONE = ""

    model.DECODER = CfgNode()
    # Above 0, the backbone's last map is first narrowed to so many channels, and is an output too.
    model.DECODER.TOP_CHANNELS = 0
    # Output channels of each upsampling stage. On a ResNet, the first stage has stride 16.
    model.DECODER.CHANNELS = (256, 256)
    # How a stage reads the backbone: "projection" (1×1 convolution), "identity" (a projection
    # only where the channels differ) or "none".
    model.DECODER.SKIP = "projection"

    # HEAD, LOSS, ROI_SAMPLER, GRID and PREDICTOR name entries of `denet_d2.modeling`'s registries.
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
    # The crop that becomes the square input: "ZoomWindow", the paper's
    # "InceptionWindow", or "WholeImage".
    augment.WINDOW = "ZoomWindow"
    # Colour jitter: brightness, contrast and saturation each change by up to this share.
    augment.COLOR = 0.25
    # A box is dropped when less than this share of it lies in the crop.
    augment.MIN_VISIBLE = 0.3
    # Clip boxes to the crop. Unclipped, the corners outside it are no targets.
    augment.CLIP_BOXES = True
    # This share of the samples is made of parts of four images. It cuts large objects apart:
    # boxes are clipped to their part, and MIN_VISIBLE applies to them once more.
    augment.MOSAIC = 0.0
    # This share of the samples gets rows of copies of its small objects, close together.
    augment.CROWDS = 0.0
    return augment


def _add_solver_keys(solver: CfgNode) -> None:
    # "SGD" or "AdamW".
    solver.OPTIMIZER = "SGD"
    # The length of training, used when MAX_ITER is 0.
    solver.EPOCHS = 0.0
    # When WarmupMultiStepLR multiplies the rate by GAMMA, as shares of the run. STEPS wins.
    solver.DECAY_AT = ()
    # A recipe's (rate, batch): that rate is scaled in proportion to IMS_PER_BATCH. A BASE_LR that
    # is given in a later file, or on the command line, is used as it is.
    solver.RATE_AT_BATCH = ()
    # The pretrained backbone's rate, as a share of BASE_LR.
    solver.RESNET_LR_FACTOR = 1.0
    # The micro-batch of each process. Gradients are accumulated up to IMS_PER_BATCH.
    # With 0, the number follows from the device's memory.
    solver.IMS_PER_PASS = 0
    # torch.compile: "always", "never", or "auto" for long runs on a GPU.
    solver.COMPILE = "auto"


def default_config() -> CfgNode:
    """Detectron2's defaults with DeNet's keys."""
    cfg = get_cfg()
    add_denet_config(cfg)
    return cfg
