import importlib
import json
import sys
import tracemalloc
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.structures import Boxes, BoxMode, Instances
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from small import detections, lively_model, sample, score, small_config
from torch.nn.utils.rnn import pad_sequence

from denet_d2.data import load_dataset, register_dataset
from denet_d2.data.fingerprints import fingerprints
from denet_d2.data.labels import boxes_and_classes
from denet_d2.engine import Trainer
from denet_d2.evaluation import per_class
from denet_d2.evaluation.coco import CocoMetrics
from denet_d2.evaluation.coverage import CoverageEvaluator
from denet_d2.evaluation.matching import best_threshold, match, precision_recall
from denet_d2.evaluation.per_class import evaluate_per_class
from denet_d2.modeling import DeNet
from denet_d2.modeling.build import build_detector
from denet_d2.modeling.structures import Detections
from denet_d2.reports.tables import confusions
from denet_d2.workflows.evaluation import evaluate


def record_with(*objects):
    annotations = [
        {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": category, **flags}
        for box, category, flags in objects
    ]
    return {"image_id": 0, "height": 100, "width": 100, "annotations": annotations}


def truth_of(record):
    boxes, classes = boxes_and_classes(record["annotations"])
    return detections((record["height"], record["width"]), boxes, [1] * len(boxes), classes)


def answer_with_the_truth(monkeypatch, records):
    """Make DeNet.detect find the true boxes, where they lie in the pixels that it was given."""
    waiting = iter(records)

    def detect(self, images, sizes):
        assert images.shape[2:] == (96, 96)
        found = [truth_of(next(waiting)) for _ in sizes]
        boxes = [
            f.pred_boxes.tensor * (size / torch.tensor(f.image_size[::-1])).repeat(2)
            for f, size in zip(found, sizes, strict=True)
        ]
        scores, classes = [f.scores for f in found], [f.pred_classes for f in found]
        padded = (pad_sequence(part, batch_first=True) for part in (boxes, scores, classes))
        return Detections(*padded, torch.tensor([len(f) for f in found]))

    monkeypatch.setattr(DeNet, "detect", detect)


@pytest.mark.parametrize("size", [(320, 240), (101, 333), (2000, 900)])
def test_objects_found_in_the_networks_pixels_score_100(tmp_path, monkeypatch, size):
    """The stand-in sees only the batch, so resizing, padding and their undoing must all agree."""
    (tmp_path / "classes.txt").write_text("white\n")
    for index, turned in enumerate([size, size[::-1], size]):
        width, height = turned
        image = Image.new("RGB", turned)
        box = width // 5 + index, height // 10, width * 9 // 10, height * 4 // 5
        image.paste("white", box)
        image.save(tmp_path / f"{index}.png")
        x0, y0, x1, y1 = np.array(box) / [*turned, *turned]
        (tmp_path / f"{index}.txt").write_text(
            f"0 {(x0 + x1) / 2} {(y0 + y1) / 2} {x1 - x0} {y1 - y0}"
        )

    def detect(self, images, sizes):
        white = images[:, 0] > 127
        spans = [[axis.nonzero().flatten() for axis in (m.any(0), m.any(1))] for m in white]
        boxes = torch.tensor([[[x[0], y[0], x[-1] + 1, y[-1] + 1]] for x, y in spans]).float()
        ones = torch.ones(len(boxes), 1)
        return Detections(boxes, ones, 0 * ones.long(), ones[:, 0].long())

    monkeypatch.setattr(DeNet, "detect", detect)
    register_dataset("white", tmp_path)
    overrides = "DATASETS.TEST", "('white_train',)", "MODEL.ROI_HEADS.NUM_CLASSES", "1"
    cfg = small_config("denet34", *overrides, "OUTPUT_DIR", str(tmp_path / "out"), size=256)
    assert Trainer.test(cfg, build_detector(cfg))["bbox"]["AP"] == pytest.approx(100)


@pytest.mark.parametrize(("name", "classes"), [("coco_2017_val", 80), ("denet_voc_2007_test", 20)])
def test_real_ground_truth_scores_100(real_data, tmp_path, monkeypatch, name, classes):
    answer_with_the_truth(monkeypatch, DatasetCatalog.get(name))
    overrides = "DATASETS.TEST", f"('{name}',)", "MODEL.ROI_HEADS.NUM_CLASSES", str(classes)
    cfg = small_config("denet34", *overrides, "OUTPUT_DIR", str(tmp_path), size=96)
    results = Trainer.test(cfg, build_detector(cfg))
    assert results.pop("threshold") == {"F1": 0.5}
    assert set(results) == ({"bbox", "voc"} if "voc" in name else {"bbox"})
    assert [metrics["AP"] for metrics in results.values()] == pytest.approx([100] * len(results))


def test_the_truth_scores_100_on_datasets_with_quirks(real_data):
    cases = real_data.parent / "cases"
    if not cases.is_dir():
        pytest.skip("there is no cases/ beside the data")
    for name, expected in json.loads((cases / "expected.json").read_text()).items():
        if "error" not in expected:
            dataset = load_dataset(cases / name)
            for records in dataset.splits.values():
                found = [truth_of(record) for record in records]
                assert score(records, found, dataset.classes).ap == pytest.approx(100), name


def test_scores_agree_with_pycocotools_on_a_real_file(real_data):
    labels = real_data / "coco/annotations/instances_val2017.json"
    dataset, rng = load_dataset(labels), np.random.default_rng(0)
    records, truth, found, results = dataset.splits["val"], COCO(labels), [], []
    ids = {category["name"]: number for number, category in truth.cats.items()}
    for record in records:
        boxes, classes = (np.repeat(a, 2, 0) for a in boxes_and_classes(record["annotations"]))
        boxes += rng.normal(0, 0.08, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        found.append(detections((1, 1), boxes, rng.random(len(boxes)), classes))
        for (x0, y0, x1, y1), value, index in zip(boxes, found[-1].scores, classes, strict=True):
            ours = {"image_id": record["image_id"], "category_id": ids[dataset.classes[index]]}
            results.append(ours | {"bbox": [x0, y0, x1 - x0, y1 - y0], "score": value.item()})
    reference = COCOeval(truth, truth.loadRes(results), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    metrics = score(records, found, dataset.classes).metrics
    assert list(metrics.values()) == pytest.approx(100 * reference.stats[:6], abs=0.01)


@pytest.fixture(params=["built", "bare"])
def any_detectron2(request, monkeypatch):
    """Also as on a bare checkout of Detectron2, which has no compiled extension."""
    if request.param == "bare":
        monkeypatch.delattr(per_class, "_C")  # and put it back afterwards
        monkeypatch.delattr("detectron2._C", raising=False)
        monkeypatch.setitem(sys.modules, "detectron2._C", None)
        assert importlib.reload(per_class)._C is None


@pytest.mark.usefixtures("any_detectron2")
@pytest.mark.parametrize("task", ["bbox", "segm", "keypoints"])
@pytest.mark.parametrize("image_ids", [None, [9, 2, 5, 3]])
def test_scoring_each_class_apart_gives_the_results_of_pycocotools(task, image_ids):
    """With crowds, tied scores, over 100 detections, and classes with no object or no detection."""
    rng, objects, found = np.random.default_rng(0), [], []

    def shapes(box):
        x, y, w, h = box.tolist()
        points = np.column_stack([np.linspace(box[:2], box[:2] + box[2:], 17), np.full(17, 2)])
        triangle = [[x, y, x + w, y, x, y + h]]
        return {
            "bbox": [x, y, w, h],
            "keypoints": points.ravel().tolist(),
            "segmentation": triangle,
        }

    for number in range(1, 61):
        box, image, category = rng.uniform(12, 150, 4), number % 10, int(rng.integers(5))
        objects.append(
            {"id": number, "image_id": image, "category_id": category, "area": box[2] * box[3]}
            | {"iscrowd": int(number % 9 == 0), "num_keypoints": 17, **shapes(box)}
        )
        for _ in range(130 if number == 2 else 3):
            guess = max(category, 1) if rng.random() < 0.9 else int(rng.integers(1, 6))
            result = {"image_id": image, "category_id": guess, "score": round(rng.random(), 1)}
            found.append(result | shapes(box + rng.normal(0, 3, 4)))
    truth = COCO()
    truth.dataset = {
        "images": [{"id": n, "height": 300, "width": 300} for n in range(11)],
        "categories": [{"id": n} for n in range(7)],
        "annotations": objects,
    }
    truth.createIndex()
    for result in found:
        result["segmentation"] = truth.annToRLE(result)
    results = deepcopy(found)
    if task == "segm":
        results = [{k: v for k, v in result.items() if k != "bbox"} for result in results]
    reference = COCOeval(deepcopy(truth), truth.loadRes(results), task)
    reference.params.imgIds = image_ids or reference.params.imgIds
    reference.evaluate(), reference.accumulate(), reference.summarize()
    ours = evaluate_per_class(truth, found, task, image_ids=image_ids)
    assert reference.stats[0] > 0.05
    np.testing.assert_allclose(ours.stats, reference.stats, atol=1e-12)
    expected = reference.eval["precision"].mean(1, keepdims=True)
    np.testing.assert_allclose(ours.eval["precision"], expected, atol=1e-12)


@pytest.mark.usefixtures("any_detectron2")
def test_memory_does_not_grow_with_images_times_classes():
    records = [record_with(([0, 0, 9, 9], n % 20, {})) | {"image_id": n} for n in range(200)]
    found, classes = list(map(truth_of, records)), [str(n) for n in range(1200)]
    tracemalloc.start()
    try:
        assert score(records, found, classes).ap == pytest.approx(100)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_scores_count_the_training_images_among_them(shapes):
    dataset = load_dataset(shapes)
    records = {record["file_name"]: record for record in dataset.splits["test"]}
    predictor = SimpleNamespace(
        classes=dataset.classes,
        info=SimpleNamespace(cfg=small_config("denet34"), threshold=0.5),
        trained_on=frozenset(fingerprints(dataset.splits["test"][:2])),
        detector=lambda batch: [{"instances": truth_of(records[x["file_name"]])} for x in batch],
    )
    for split, counts in [(None, (3, 0)), ("test", (5, 2))]:
        scores = evaluate(predictor, dataset, split)
        assert (scores["images"], scores["training_images"]) == counts


def test_a_registered_file_with_annotation_id_0_scores_100(tmp_path):
    box = {"id": 0, "image_id": 1, "category_id": 5, "bbox": [1, 1, 9, 9], "area": 81, "iscrowd": 0}
    content = {"images": [{"id": 1}], "annotations": [box], "categories": [{"id": 5, "name": "a"}]}
    (tmp_path / "labels.json").write_text(json.dumps(content))
    register_coco_instances("id_zero", {}, str(tmp_path / "labels.json"), str(tmp_path))
    MetadataCatalog.get("id_zero").thing_dataset_id_to_contiguous_id = {5: 0}
    evaluator = CocoMetrics("id_zero")
    evaluator.reset()
    found = detections((20, 20), [1, 1, 10, 10], [1], [0])
    evaluator.process([{"image_id": 1}], [{"instances": found}])
    assert evaluator.evaluate()["bbox"]["AP"] == pytest.approx(100)


def test_difficult_objects_neither_help_nor_harm_and_nothing_found_scores_0():
    easy, hard = [0, 0, 10, 10], [50, 50, 90, 90]
    record = record_with((easy, 0, {}), (hard, 0, {"difficult": 1}))
    for boxes, ap in [([easy], 100), ([hard, easy], 100), ([hard], 0), ([], 0)]:
        found = detections((100, 100), boxes, [0.9, 0.8][: len(boxes)], [0] * len(boxes))
        scores = score([record], [found], ["a", "b"])
        assert scores.ap == pytest.approx(ap)
        assert scores.class_ap == {"a": pytest.approx(ap), "b": None}


def test_matching_gives_the_curve_the_threshold_and_the_confusions():
    a, b, c, crowd = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [0, 50, 100, 100]
    record = record_with((a, 0, {}), (b, 0, {}), (c, 1, {}), (crowd, 0, {"iscrowd": 1}))
    boxes = [a, [5, 60, 15, 70], a, b, c, [80, 0, 90, 10]]
    found = detections((100, 100), boxes, [0.9, 0.85, 0.8, 0.7, 0.5, 0.3], [0] * 6)
    images = [match(record, found)]
    curve = precision_recall(images)
    assert curve.precision.tolist() == pytest.approx([1, 1 / 2, 2 / 3, 2 / 4, 2 / 5])
    assert curve.recall.tolist() == pytest.approx([1 / 3, 1 / 3, 2 / 3, 2 / 3, 2 / 3])
    assert best_threshold(images) == pytest.approx(0.6)
    assert confusions(images, 0.4) == {(0, 0): 2, (-1, 0): 1, (1, 0): 1}
    assert confusions(images, 0.85) == {(0, 0): 1, (0, -1): 1, (1, -1): 1}


@pytest.mark.parametrize("name", ["denet18_plus", "faster_rcnn_r18"])
def test_coverage_counts_the_best_proposals_in_the_images_pixels(
    shapes, tmp_path, monkeypatch, name
):
    record = register_dataset("covered", shapes).splits["test"][0]
    record["annotations"] = record_with(([0, 0, 100, 100], 0, {}), ([200, 0, 300, 100], 0, {}))[
        "annotations"
    ]
    del DatasetCatalog.get("covered_test")[1:]
    cfg = small_config(name, "DATASETS.TEST", "('covered_test',)", "OUTPUT_DIR", str(tmp_path))
    model = build_detector(cfg)
    boxes = Boxes(
        torch.tensor([[40.0, 0, 60, 20], [0, 0, 20, 15]])
    )  # the input is 1/5 of the image
    rois = Instances((48, 64), proposal_boxes=boxes, objectness_logits=torch.tensor([0.0, 1]))
    monkeypatch.setattr(model.proposal_generator, "forward", lambda *args: ([rois], {}))
    for count, shares in [(1, [50, 50, 50, 0, 0]), (2, [100, 100, 100, 50, 50])]:
        cfg.TEST.COVERAGE_ROIS = count
        assert list(Trainer.test(cfg, model)[f"coverage{count}"].values()) == shares


@torch.no_grad()
def test_coverage_follows_a_batch_of_several_shapes():
    model = lively_model(small_config("denet18_plus"))
    batch, records = [sample(20, 64), sample(64, 30, seed=1)], []
    for index, inputs in enumerate(batch):
        images = model.preprocess_image([inputs])
        (rois,), _ = model.proposal_generator(images, model.backbone(images.tensor))
        inputs.update(image_id=index, height=rois.image_size[0], width=rois.image_size[1])
        records.append(record_with((rois.proposal_boxes.tensor[0].tolist(), 0, {})) | inputs)
    evaluator = CoverageEvaluator(model, records, 1)
    evaluator.reset()
    evaluator.process(batch, model(batch))
    assert evaluator.evaluate()["coverage1"]["IoU0.9"] == 100
