"""DeNet+ 34 on COCO as a LazyConfig, for Detectron2's tools/lazyconfig_train_net.py."""

import torch
from detectron2.config import LazyCall as L
from detectron2.data import (
    build_detection_test_loader,
    build_detection_train_loader,
    get_detection_dataset_dicts,
)
from detectron2.evaluation import COCOEvaluator
from detectron2.modeling.backbone import BasicStem, ResNet
from detectron2.solver import WarmupParamScheduler, get_default_optimizer_params
from fvcore.common.param_scheduler import CosineParamScheduler
from omegaconf import OmegaConf

from denet_d2.data import InferenceMapper, TrainingMapper, windows
from denet_d2.modeling import DeNet, DeNetBackbone, proposals, roi_heads

SIZE, CLASSES, STEPS = 512, 80, 135_000

model = L(DeNet)(
    backbone=L(DeNetBackbone)(
        bottom_up=L(ResNet)(
            stem=L(BasicStem)(in_channels=3, out_channels=64, norm="BN"),
            stages=L(ResNet.make_default_stages)(depth=34, norm="BN"),
            out_features=["res2", "res3", "res4", "res5"],
        ),
        channels=[256, 256],
        skip="projection",
    ),
    proposal_generator=L(proposals.CornerProposalGenerator)(
        in_feature="p3",
        stride=8,
        head=L(proposals.PooledCornerHead)(channels=256),
        loss=L(proposals.FocalCornerLoss)(weight=1.0),
        search=L(proposals.CornerSearch)(
            max_boxes=256, max_corners=64, threshold=0.0, peaks_only=True, min_cells=2
        ),
    ),
    roi_heads=L(roi_heads.SparseROIHeads)(
        projection=L(roi_heads.LevelSum)(in_channels={"p3": 256}, out_channels=64),
        roi_sampler=L(roi_heads.JitteredRoISampler)(count=128),
        grid=L(roi_heads.ContextGrid)(size=7, stride=8),
        fc_head=L(roi_heads.FCHead)(in_features=7 * 7 * 64, dims=[1024, 512]),
        predictor=L(roi_heads.QualityPredictor)(
            hidden=512,
            num_classes=CLASSES,
            class_weight=1.0,
            box_weight=2.0,
            channels={"p3": 256},
            stride=8,
        ),
        selector=L(roi_heads.DetectionSelector)(
            score_threshold=0.0, candidates=300, nms_threshold=0.55, max_detections=100
        ),
    ),
    pixel_mean=[123.675, 116.28, 103.53],
    pixel_std=[58.395, 57.12, 57.375],
    input_format="RGB",
    input_size=SIZE,
    pad_to_square=False,
    follow_crowds=True,
)

dataloader = OmegaConf.create()
dataloader.train = L(build_detection_train_loader)(
    dataset=L(get_detection_dataset_dicts)(names="coco_2017_train"),
    mapper=L(TrainingMapper)(
        size=SIZE,
        window=windows.zoom_window,
        color=0.25,
        mirror=True,
        min_visible=0.3,
        clip_boxes=True,
        use_difficult=True,
        image_format="RGB",
    ),
    total_batch_size=32,
    aspect_ratio_grouping=False,
    num_workers=8,
)
dataloader.test = L(build_detection_test_loader)(
    dataset=L(get_detection_dataset_dicts)(names="coco_2017_val", filter_empty=False),
    mapper=L(InferenceMapper)(min_size=SIZE, max_size=SIZE, image_format="RGB"),
    num_workers=4,
)
dataloader.evaluator = L(COCOEvaluator)(dataset_name="${..test.dataset.names}")

# One rate for all layers, between those that the YAML configs give the ResNet and the rest.
optimizer = L(torch.optim.AdamW)(
    params=L(get_default_optimizer_params)(weight_decay_norm=0.0), lr=5e-4, weight_decay=0.05
)
lr_multiplier = L(WarmupParamScheduler)(
    scheduler=L(CosineParamScheduler)(start_value=1.0, end_value=0.0),
    warmup_factor=0.001,
    warmup_length=200 / STEPS,
)

train = {
    "output_dir": "output/denet34_plus_lazy",
    "init_checkpoint": "hf://timm/resnet34.tv_in1k",
    "max_iter": STEPS,
    "amp": {"enabled": False},
    "ddp": {"broadcast_buffers": False},
    "checkpointer": {"period": 5000, "max_to_keep": 3},
    "eval_period": 5000,
    "log_period": 20,
    "device": "cuda" if torch.cuda.is_available() else "cpu",
}
