"""Images per second of training and of `denet predict`, from generated JPEG files."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.engine.hooks import CallbackHook
from PIL import Image

from denet_d2.allocator import keep_freed_memory
from denet_d2.checkpoint import MODEL_FILE, ModelInfo, save_model
from denet_d2.config import load_config, named_configs, set_input_size
from denet_d2.data import register_dataset
from denet_d2.data.loaders import TrainingSamples
from denet_d2.data.shapes import CLASSES, draw_scene
from denet_d2.engine import Trainer
from denet_d2.timing.measures import times_in_turns

# Image size, boxes per image and files. With many files, no photo is met twice.
CASES = {
    "ordinary": ((500, 375), 3, 16),
    "12-megapixel": ((4000, 3000), 3, 16),
    "12-megapixel, first epoch": ((4000, 3000), 3, 240),
    "300 boxes": ((500, 375), 300, 16),
}
DISTINCT_IMAGES = 16


def write_dataset(folder: Path, size: tuple[int, int], boxes: int, files: int) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir()
    (folder / "classes.txt").write_text("\n".join(CLASSES))
    for number in range(DISTINCT_IMAGES):
        # Grain makes the file as large, and as slow to decode, as a photo.
        grain = Image.merge("RGB", [Image.effect_noise(size, 40)] * 3)
        Image.blend(draw_scene(rng)[0].resize(size), grain, 0.1).save(
            folder / f"{number}.jpg", quality=90
        )
        rows = np.hstack(
            [
                np.zeros((boxes, 1)),
                rng.uniform(0.1, 0.9, (boxes, 2)),
                rng.uniform(0.03, 0.2, (boxes, 2)),
            ]
        )
        np.savetxt(folder / f"{number}.txt", rows, "%g")
    for number, suffix in product(range(DISTINCT_IMAGES, files), (".jpg", ".txt")):
        (folder / f"{number}{suffix}").hardlink_to(folder / f"{number % DISTINCT_IMAGES}{suffix}")


class TimedTrainer(Trainer):
    passes_seconds = 0.0

    def build_hooks(self) -> list[Any]:
        return []

    def _accumulate_gradients(self, batch: Any) -> Any:
        start = time.perf_counter()
        losses = super()._accumulate_gradients(batch)
        self.passes_seconds += time.perf_counter() - start
        return losses


def time_training(data: Path, args: argparse.Namespace) -> Trainer:
    register_dataset("timed", data)
    settings: list[object] = [
        "MODEL.WEIGHTS",
        "",
        "DATASETS.TRAIN",
        ("timed_train",),
        "DATASETS.TEST",
        (),
    ]
    settings += ["MODEL.ROI_HEADS.NUM_CLASSES", len(CLASSES), "SOLVER.IMS_PER_BATCH", args.batch]
    settings += ["SOLVER.MAX_ITER", 2 * args.steps, "SOLVER.COMPILE", args.compile]
    settings += ["OUTPUT_DIR", str(data.with_name(f"{data.name}_run"))]
    cfg = load_config(named_configs()[args.model], settings)
    set_input_size(cfg, args.size)
    trainer, marks = TimedTrainer(cfg), []

    def mark(_: object) -> None:
        if trainer.steps_done % args.steps == 0:
            trainer.read_losses()  # waits for the device
            marks.append((time.perf_counter(), trainer.passes_seconds))

    trainer.register_hooks([CallbackHook(after_step=mark)])
    trainer.train()
    seconds, passes = np.diff(marks, axis=0)[0]
    line = f"{args.model}, {data.name}: {args.steps * args.batch / seconds:.1f} images/s"
    if trainer.model.device.type == "cpu":
        line += f", {1 - passes / seconds:.1%} outside forward and backward"
    print(f"{line}, peak so far {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")
    return trainer


def time_loader(samples: TrainingSamples, size: int = 512, count: int = 32) -> None:
    """What one worker of a GPU's loader does."""
    own = TrainingSamples(samples.records, replace(samples.mapper, size=size), samples.seed)
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    (times,) = times_in_turns([lambda: [own[n] for n in range(count)]], torch.device("cpu"), 2)
    cv2.setNumThreads(threads)
    print(f"One core at {size} px: {1000 * count / np.median(times):.0f} images/s")


def time_prediction(model: Path, data: Path, count: int) -> None:
    folder = model.with_name("photos")
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.jpg").hardlink_to(data / f"{number % DISTINCT_IMAGES}.jpg")
    command = [sys.executable, "-m", "denet_d2", "predict", str(model), str(folder), "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        times = [time.perf_counter() - start for _ in process.stdout or ()]
    rate = (count - count // 2 - 1) / (times[-1] - times[count // 2])
    print(f"denet predict: first result after {times[0]:.1f} s, then {rate:.1f} images/s")


if __name__ == "__main__":
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="denet34_plus" if gpu else "denet18_plus")
    parser.add_argument("--size", type=int, default=512 if gpu else 320)
    parser.add_argument("--batch", type=int, default=32 if gpu else 8)
    parser.add_argument(
        "--steps", type=int, default=100 if gpu else 15, help="after as many untimed"
    )
    parser.add_argument("--compile", default="always" if gpu else "never")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        for case in args.cases:
            write_dataset(Path(scratch, case), *CASES[case])
            trainer = time_training(Path(scratch, case), args)
            if case == "ordinary":
                time_loader(trainer.data_loader.samples)
        save_model(
            Path(scratch, MODEL_FILE), trainer.model, ModelInfo(trainer.cfg, trainer.classes)
        )
        time_prediction(
            Path(scratch, MODEL_FILE), Path(scratch, args.cases[0]), 8000 if gpu else 160
        )
