"""Large images and crowds: `python benchmarks/large_images.py CASE MODEL DATA`.

sahi     Time per megapixel and AP beside SAHI driving the same model (pip install sahi).
area     Time and memory on images of 6, 25 and 100 megapixels, made of DATA's first.
photos   AP and time on DATA's test images, as they are and enlarged to 12 megapixels.
crowds   Counts in scenes of 100 and 400 shapes. A missing DATA is written instead: train on it.
"""

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from denet_d2 import Predictor
from denet_d2.allocator import keep_freed_memory
from denet_d2.data import load_dataset
from denet_d2.data.splits import split_to_score
from denet_d2.evaluation.coco import CocoMetrics
from denet_d2.evaluation.scoring import to_scores

Detect = Callable[[np.ndarray], Instances]
SCENE, CELL = 416, 20


def compare(data: Path, ways: dict[str, Detect], enlarged: str = "") -> None:
    """The ways take turns on each decoded image. The way `enlarged` gets it at 12 megapixels."""
    dataset = load_dataset(data)
    records = split_to_score(dataset, None)[1]
    metrics = {name: CocoMetrics.from_records(records, dataset.classes, False) for name in ways}
    seconds = dict.fromkeys(ways, 0.0)
    for evaluator in metrics.values():
        evaluator.reset()
    for record in records:
        for name, detect in ways.items():
            image: Any = cv2.imread(record["file_name"])
            factor = (12e6 / (record["width"] * record["height"])) ** 0.5 if name == enlarged else 1
            image = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
            start = time.perf_counter()
            found = detect(image)
            seconds[name] += time.perf_counter() - start
            found.pred_boxes = Boxes(found.pred_boxes.tensor / factor)
            metrics[name].process([record], [{"instances": found}])
    megapixels = sum(record["width"] * record["height"] for record in records) / 1e6
    for name, evaluator in metrics.items():
        scores = to_scores(evaluator.evaluate(), [], dataset.classes).metrics
        print(
            f"{name}: AP {scores['AP']:.1f}, AP50 {scores['AP50']:.1f}, "
            f"{1000 * seconds[name] / len(records):.1f} ms per image, "
            f"{1000 * seconds[name] / megapixels:.0f} ms per megapixel of the dataset"
        )


def sahi(model: Path, data: Path, threshold: float = 0.1) -> None:
    """Slices of the size that the model was trained on. SAHI's default merging scores far lower."""
    from sahi.models.base import DetectionModel
    from sahi.predict import get_sliced_prediction
    from sahi.prediction import ObjectPrediction

    ours, plain = Predictor(model, threshold=threshold), Predictor(model, None, threshold, scale=0)
    crop = max(ours.info.cfg.INPUT.MIN_SIZE_TRAIN)
    plain.mapper = type(plain.mapper)(crop, crop)

    class Ours(DetectionModel):
        def load_model(self) -> None:
            self.model = plain

        def perform_inference(self, image: np.ndarray) -> None:
            self._original_predictions = plain(np.ascontiguousarray(image[..., ::-1]))

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list: Any = None, full_shape_list: Any = None
        ) -> None:
            found, shift = self._original_predictions, np.ravel(shift_amount_list).tolist()
            rows = zip(
                found.pred_boxes.tensor.tolist(), found.pred_classes, found.scores, strict=True
            )
            self._object_prediction_list_per_image = [
                [
                    ObjectPrediction(
                        box, int(kind), str(kind), score=float(score), shift_amount=shift
                    )
                    for box, kind, score in rows
                ]
            ]

    wrapped, side = Ours(confidence_threshold=threshold), round(crop / ours.mapper.scale)

    def sliced(bgr: np.ndarray) -> Instances:
        rgb = np.ascontiguousarray(bgr[..., ::-1])
        found = get_sliced_prediction(
            rgb,
            wrapped,
            side,
            side,
            postprocess_type="NMS",
            postprocess_match_metric="IOU",
            verbose=0,
        ).object_prediction_list
        return Instances(
            bgr.shape[:2],
            pred_boxes=Boxes(torch.tensor([one.bbox.to_xyxy() for one in found])),
            scores=torch.tensor([one.score.value for one in found]),
            pred_classes=torch.tensor([one.category.id for one in found]),
        )

    compare(data, {"Predictor": ours, "SAHI": sliced})


def area(model: Path, data: Path) -> None:
    predictor = Predictor(model)
    part: Any = cv2.imread(split_to_score(load_dataset(data), None)[1][0]["file_name"])
    predictor(part[:1000, :1000])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    for side in (2500, 5000, 10_000):
        image = np.pad(
            part[:side, :side], [(0, max(side - n, 0)) for n in part.shape[:2]] + [(0, 0)], "wrap"
        )
        start = time.perf_counter()
        count, seconds = len(predictor(image)), time.perf_counter() - start
        extra = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before - image.nbytes
        print(
            f"{side**2 / 1e6:.0f} megapixels: {count} objects, {1e9 * seconds / side**2:.0f} ms "
            f"per megapixel, peak {extra / 1e6:.0f} MB beyond the image"
        )


def photos(model: Path, data: Path) -> None:
    predictor = Predictor(model, threshold=0)
    compare(data, {"As they are": predictor, "12 megapixels": predictor}, "12 megapixels")


def scene(count: int, rng: np.random.Generator) -> tuple[np.ndarray, str]:
    """Discs and squares of 12 to 17 pixels that do not touch, and their YOLO labels."""
    image, rows = rng.integers(30, 90, (SCENE, SCENE, 3), np.uint8), []
    for place in rng.choice((SCENE // CELL) ** 2, count, replace=False):
        side, kind, color = (
            int(rng.integers(12, 18)),
            rng.integers(2),
            rng.integers(130, 256, 3).tolist(),
        )
        x, y = (
            CELL * np.array(divmod(place, SCENE // CELL)) + rng.integers(CELL - side, size=2) + 8
        ).tolist()
        if kind:
            image[y : y + side, x : x + side] = color
        else:
            cv2.circle(image, (2 * x + side - 1, 2 * y + side - 1), side - 1, color, -1, shift=1)
        box = np.array([x + side / 2, y + side / 2, side, side]) / SCENE
        rows.append(" ".join(map(str, [kind, *box])))
    return image, "\n".join(rows)


def crowds(model: Path, data: Path) -> None:
    rng = np.random.default_rng(0)
    if not data.exists():
        data.mkdir(parents=True)
        (data / "classes.txt").write_text("disc\nsquare")
        for number in range(300):
            image, labels = scene(int(rng.integers(1, 10)), rng)
            cv2.imwrite(str(data / f"{number}.png"), image)
            (data / f"{number}.txt").write_text(labels)
        return
    predictor = Predictor(model)
    for count in (100, 400):
        print(f"{count} objects:", [len(predictor(scene(count, rng)[0])) for _ in range(5)])


if __name__ == "__main__":
    cases: dict[str, Any] = {case.__name__: case for case in (sahi, area, photos, crowds)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    keep_freed_memory()
    cases[args.case](args.model, args.data)
