"""Detectron2's own trainer, predictor, mapper, evaluator, visualiser and augmentation."""

import cv2
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig, get_cfg, instantiate
from detectron2.data import DatasetMapper, MetadataCatalog, build_detection_test_loader
from detectron2.engine import DefaultPredictor, DefaultTrainer, SimpleTrainer
from detectron2.evaluation import COCOEvaluator, inference_on_dataset
from detectron2.modeling import GeneralizedRCNNWithTTA, build_model
from detectron2.structures import Boxes, pairwise_iou
from detectron2.utils.events import EventStorage
from detectron2.utils.visualizer import Visualizer
from small import SLIM, TINY_INPUT, ZOO_CONFIGS, assert_same_detections, sample

import denet_d2
from denet_d2.checkpoint import read_info
from denet_d2.config import CONFIGS, load_config, override
from denet_d2.data import register_dataset
from denet_d2.timing.untrained import busy_model

SWAPS = [
    ("MODEL.PROPOSAL_GENERATOR.NAME", "CornerProposalGenerator"),
    ("MODEL.ROI_HEADS.NAME", "SparseROIHeads"),
]
ZOO = [
    "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml",
    "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml",
]


def stock_config(file, *settings):
    cfg = get_cfg()
    denet_d2.add_denet_config(cfg)
    cfg.merge_from_file(str(file))
    override(cfg, [*SLIM, *TINY_INPUT, "MODEL.DEVICE", "cpu", *settings])
    return cfg


@pytest.mark.parametrize("swap", SWAPS, ids=lambda swap: swap[1])
@pytest.mark.parametrize("name", ZOO)
@torch.no_grad()
def test_a_zoo_model_with_one_swapped_key_keeps_its_outputs_and_head_names(name, swap):
    file, few = ZOO_CONFIGS / name, ("TEST.DETECTIONS_PER_IMAGE", 5)
    cfg = stock_config(
        file,
        *swap,
        *few,
        "MODEL.PIXEL_STD",
        "[1e3,1e3,1e3]",
        "MODEL.ROI_HEADS.SCORE_THRESH_TEST",
        0,
    )
    model, stock = build_model(cfg).eval(), build_model(stock_config(file))
    for output, size in zip(
        model([sample(64, 40), sample(33, 70)]), [(64, 40), (33, 70)], strict=True
    ):
        found = output["instances"]
        assert len(found) and found.pred_boxes.inside_box(size, 1e-3).all()
        assert found.has("pred_masks") == cfg.MODEL.MASK_ON
        assert found.has("pred_keypoints") == cfg.MODEL.KEYPOINT_ON
    heads = {key for key in stock.state_dict() if "mask_head" in key or "keypoint_head" in key}
    assert heads <= set(model.state_dict())


@pytest.mark.parametrize(
    "config",
    [
        (ZOO_CONFIGS / ZOO[0], *SWAPS[1]),
        (CONFIGS / "denet34_skip_coco.yaml", "MODEL.DENET.HEAD.ROIS_PER_IMAGE", 16),
    ],
    ids=["zoo", "paper"],
)
def test_the_default_trainer_trains(config, shapes, tmp_path):
    register_dataset("stock", shapes)
    assert stock_config(*config).SOLVER.MAX_ITER > 0
    data = "DATASETS.TRAIN", "('stock_train',)", "DATASETS.TEST", "()", "OUTPUT_DIR", str(tmp_path)
    cfg = stock_config(*config, *data, "SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2)
    trainer = DefaultTrainer(cfg)
    trainer.train()
    assert trainer.model.roi_heads.predictor.class_logits.weight.abs().sum() > 0


@pytest.fixture(params=["DeNet", "GeneralizedRCNN"])
def trained(request, run):
    cfg = read_info(run).cfg
    cfg.MODEL.WEIGHTS, cfg.MODEL.META_ARCHITECTURE = str(run / "model_final.pth"), request.param
    cfg.MODEL.DEVICE, cfg.TEST.AUG.MIN_SIZES, cfg.TEST.AUG.MAX_SIZE = "cpu", (64, 72, 80), 200
    return cfg


def recall(found, boxes):
    """Of the boxes, by twice as many detections."""
    best = found.pred_boxes[: 2 * len(boxes)]
    return (pairwise_iou(Boxes(boxes), best).amax(1) > 0.5).float().mean()


@torch.no_grad()
def test_stock_tools_find_the_objects(trained, awkward, tmp_path):
    records = register_dataset("stock", awkward).splits["train"][:8]
    predictor = DefaultPredictor(trained)
    augmented, mapper = (
        GeneralizedRCNNWithTTA(trained, predictor.model),
        DatasetMapper(trained, False),
    )
    recalls = []
    for record in records:
        pixels = cv2.imread(record["file_name"])
        both = predictor(pixels)["instances"], augmented([mapper(record)])[0]["instances"]
        recalls.append([recall(x, [a["bbox"] for a in record["annotations"]]) for x in both])
    assert (torch.tensor(recalls).mean(0) > 0.7).all()
    canvas = Visualizer(pixels, MetadataCatalog.get("none")).draw_instance_predictions(both[0][:3])
    assert (canvas.get_image() != pixels).any()

    loader = build_detection_test_loader(trained, "stock_train")
    evaluator = COCOEvaluator("stock_train", output_dir=str(tmp_path))
    assert inference_on_dataset(predictor.model, loader, evaluator)["bbox"]["AP50"] > 40


@torch.no_grad()
def test_a_batch_of_mixed_shapes_gives_right_boxes_and_none_in_the_padding(trained, awkward):
    model, batch, truths = build_model(trained).eval(), [], []
    DetectionCheckpointer(model).load(trained.MODEL.WEIGHTS)
    records = register_dataset("stock", awkward).splits["train"]
    for record, (width, height) in zip(records, [(96, 60), (76, 84), (110, 70)] * 3, strict=False):
        rgb = cv2.resize(cv2.imread(record["file_name"])[..., ::-1], (width, height))
        batch.append({"image": torch.from_numpy(rgb).permute(2, 0, 1)})
        scale = torch.tensor([width / 320, height / 240] * 2)
        truths.append(torch.tensor([a["bbox"] for a in record["annotations"]]) * scale)
    images = model.preprocess_image(batch)
    proposals, _ = model.proposal_generator(images, model.backbone(images.tensor))
    for rois in proposals:
        # A proposal from the padding would have been clipped to a line on the border.
        assert (rois.proposal_boxes.tensor[:, :2] < torch.tensor(rois.image_size[::-1])).all()
    found = model.inference(batch, do_postprocess=False)
    assert all(one.pred_boxes.inside_box(one.image_size, 1e-3).all() for one in found)
    assert sum(map(recall, found, truths)) / len(found) > 0.7


def test_the_lazy_config_is_the_yaml_model_and_trains(shapes):
    lazy = LazyConfig.load(str(CONFIGS / "lazy/denet34_plus.py"))
    lazy.model.input_size = lazy.dataloader.train.mapper.size = 64
    cfg = load_config("denet34_plus_coco.yaml", [*TINY_INPUT, "MODEL.DEVICE", "cpu"])
    reference = busy_model(cfg, sample(160, 192))
    model = instantiate(lazy.model).eval()
    model.load_state_dict(reference.state_dict())
    with torch.no_grad():
        assert_same_detections(
            *(m([sample(160, 192)])[0]["instances"][:20] for m in (model, reference))
        )

    register_dataset("lazy", shapes)
    loader = lazy.dataloader.train
    loader.dataset.names, loader.total_batch_size, loader.num_workers = "lazy_train", 2, 0
    lazy.optimizer.params.model = model
    trainer = SimpleTrainer(model, instantiate(loader), instantiate(lazy.optimizer))
    with EventStorage() as trainer.storage:
        trainer.run_step()
    assert trainer.storage.latest()["total_loss"][0] > 0
    assert instantiate(lazy.lr_multiplier)(0.5) == pytest.approx(0.5, abs=0.01)
    assert instantiate(lazy.dataloader.test.mapper).max_size == 512
