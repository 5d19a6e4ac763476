"""How `denet train` starts on a dataset of COCO's size, and its memory as the run goes on.

python benchmarks/long_run.py [--images 118000] [--steps 5000] [--workers 2]

The model is a very narrow ResNet at 96 px, so that many steps fit. A leak per step or per image
does not depend on its size.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import psutil
from dataset_check import generate
from detectron2.engine import HookBase

from denet_d2.allocator import keep_freed_memory
from denet_d2.data import load_dataset
from denet_d2.workflows.options import TrainingOptions
from denet_d2.workflows.training import train

NARROW = (
    *("MODEL.WEIGHTS", "", "MODEL.RESNETS.DEPTH", "50", "MODEL.RESNETS.RES2_OUT_CHANNELS", "16"),
    *("MODEL.RESNETS.WIDTH_PER_GROUP", "4", "MODEL.RESNETS.STEM_OUT_CHANNELS", "8"),
    *("MODEL.DENET.HEAD.FC_DIMS", "(32,)", "MODEL.DENET.HEAD.FEATURES", "8"),
    *("MODEL.DENET.DECODER.CHANNELS", "(16,16)"),
)
ROWS = 5


class PrintMemory(HookBase):
    def __init__(self) -> None:
        self.started = time.perf_counter()

    def after_step(self) -> None:
        step = self.trainer.steps_done
        if step == 1 or step % (self.trainer.max_iter // ROWS) == 0:
            trainer = psutil.Process()
            own = [round(worker.memory_full_info().uss / 1e6) for worker in trainer.children()]
            print(
                f"Step {step} after {time.perf_counter() - self.started:.0f} s: the trainer holds "
                f"{trainer.memory_info().rss / 1e6:.0f} MB, and its workers {own} MB of their own",
                flush=True,
            )


def generate_and_check(data: Path, images: int) -> float:
    data.mkdir()
    generate(data, "coco", images)
    start = time.perf_counter()
    load_dataset(data)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder, patch.dict("os.environ", TORCH_HOME=folder):
        data = Path(folder, "data")
        with ProcessPoolExecutor(1, get_context("fork")) as apart:
            seconds = apart.submit(generate_and_check, data, args.images).result()
        print(f"The first check takes {seconds:.0f} s", flush=True)
        settings = "SOLVER.MAX_ITER", str(args.steps), "DATALOADER.NUM_WORKERS", str(args.workers)
        options = TrainingOptions(size=96, overrides=(*NARROW, *settings))
        # On a machine with no idle cores, no workers would start.
        # At this size the images would count as large photos, and fill their bounded cache.
        with (
            patch("denet_d2.data.loaders.usable_cores", lambda: 1000),
            patch("denet_d2.data.photo_cache.MEMORY_SHARE", 0),
        ):
            train(data, Path(folder, "run"), options, hooks=[PrintMemory()])
