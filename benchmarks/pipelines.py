"""What `denet predict` and `denet eval` spend beside the model, on generated files."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from detectron2.evaluation import DatasetEvaluators
from detectron2.structures import Boxes, BoxMode, Instances
from throughput import write_dataset

from denet_d2 import Predictor, predict
from denet_d2.allocator import keep_freed_memory
from denet_d2.data.images import read_image
from denet_d2.data.labels import Record
from denet_d2.evaluation.coco import CocoMetrics
from denet_d2.evaluation.rates import rates_at
from denet_d2.evaluation.scoring import Matcher, to_scores
from denet_d2.inference.compiled import CALLS_BEFORE
from denet_d2.inference.video import Frame, Video
from denet_d2.pipeline import map_ahead
from denet_d2.reports.video import video_writer

PHOTOS, FRAMES = 96, 120
IMAGES, CLASSES, OBJECTS, DETECTIONS = 5000, 80, 7, 100


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def seconds_each(items: Iterable[object]) -> float:
    times = [time.perf_counter() for _ in items]
    return (times[-1] - times[0]) / (len(times) - 1)


def model_seconds(predictor: Predictor, inputs: Record) -> float:
    predictor.detector([inputs] * CALLS_BEFORE)
    return seconds_each(predictor.detector([inputs]) for _ in range(40))


def print_share(name: str, model: str, source: Path, out: Path | None, floor: float) -> None:
    marks: list[float] = []
    predict(model, source, out, report=lambda _: marks.append(time.perf_counter()))
    # After the compilation, and before the reading, which is two batches ahead, ends.
    each = (marks[-17] - marks[31]) / (len(marks) - 48)
    print(f"{name}: {1 / each:.1f} a second, {floor / each:.0%} of decoding and the model alone")


def time_start(model: str, photo: Path) -> None:
    def first_line(*command: object) -> float:
        start = time.perf_counter()
        with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE) as process:
            next(iter(process.stdout or ()))
            return time.perf_counter() - start

    denet = Path(sys.executable).with_name("denet")
    commands = {
        "denet --help": (denet, "--help"),
        "importing torch and Detectron2": (
            sys.executable,
            "-uc",
            "import detectron2.engine;print()",
        ),
        "denet predict, first result": (denet, "predict", model, photo),
    }
    turns = [[first_line(*command) for command in commands.values()] for _ in range(3)]
    for name, median in zip(commands, np.median(turns, 0), strict=True):
        print(f"{name}: {median:.2f} s")


def scoring_seconds() -> float:
    rng, classes = np.random.default_rng(0), list(map(str, range(CLASSES)))
    records, found = [], []
    for number in range(IMAGES):
        boxes = np.sort(rng.uniform(0, 480, (OBJECTS, 2, 2)), 1).reshape(-1, 4)
        kinds, near = rng.integers(CLASSES, size=OBJECTS), rng.integers(OBJECTS, size=DETECTIONS)
        objects = [
            {"bbox": box.tolist(), "bbox_mode": BoxMode.XYXY_ABS, "category_id": int(kind)}
            for box, kind in zip(boxes, kinds, strict=True)
        ]
        records.append({"image_id": number, "height": 480, "width": 640, "annotations": objects})
        guesses = np.where(
            rng.random(DETECTIONS) < 0.5, kinds[near], rng.permutation(100) % CLASSES
        )
        instances = Instances((480, 640), scores=torch.rand(DETECTIONS))
        instances.pred_boxes = Boxes(torch.tensor(rng.normal(boxes[near], 10)))
        instances.pred_classes = torch.tensor(guesses)
        found.append({"instances": instances})

    def score() -> None:
        metrics = CocoMetrics.from_records(records, classes, False, distributed=False)
        evaluators = DatasetEvaluators([metrics, matcher := Matcher(records)])
        evaluators.reset()
        evaluators.process(records, found)
        rates_at(to_scores(evaluators.evaluate(), matcher.images, classes), 0.5)

    return seconds(score)


def main(model: str, scratch: Path) -> None:
    write_dataset(folder := scratch / "photos", (4000, 3000), 1, PHOTOS)
    photos, predictor = sorted(folder.glob("*.jpg")), Predictor(model)
    inputs = predictor.mapper.prepare(photos[0])
    per_image = model_seconds(predictor, inputs)
    print(f"The model: {1000 * per_image:.1f} ms")
    decoding = seconds(lambda: [*map_ahead(predictor.mapper.prepare, photos, 8)]) / PHOTOS
    print_share("12-megapixel photos", model, folder, None, per_image + decoding)

    video, scene = scratch / "clip.mp4", read_image(photos[0])[::2, ::2]
    frames = [Frame(scene[n:, :1920][:1080], n, n / 30, 1 / 30, Fraction(1)) for n in range(FRAMES)]
    with video_writer(video, frames[0]) as add:
        for frame in frames:
            add(frame.pixels, frame)
    wide = predictor.mapper.prepare(frames[0].pixels)
    floor = seconds_each(Video(video)) + model_seconds(predictor, wide)
    print_share("1080p video", model, video, None, floor)
    print_share("1080p video, drawn", model, video, scratch / "drawn", floor)

    scoring = scoring_seconds()
    print(
        f"Scoring {IMAGES} images: {scoring:.1f} s, {scoring / IMAGES / per_image:.0%} of the model"
    )
    time_start(model, photos[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="starter_r18")
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().model, Path(scratch))
