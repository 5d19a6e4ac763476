"""Time and peak memory of `load_dataset` on generated datasets.

python benchmarks/dataset_check.py [--images 10000 100000] [--formats coco voc yolo]

Each image is a 640×480 JPEG with 7 boxes, as in COCO. Files are hard links to a few originals, so
they come from the page cache: the figures leave out the disk.
"""

import argparse
import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from denet_d2.data.datasets import load_dataset

BOXES = 7
COCO_BOXES = 7.3
LINKS_PER_FILE = 10_000  # File systems limit them.
PER_IMAGE_LABELS = {
    "voc": (
        ".xml",
        "<annotation><size><width>640</width><height>480</height></size>"
        + BOXES
        * (
            "<object><name>thing</name><bndbox><xmin>10</xmin><ymin>20</ymin>"
            "<xmax>110</xmax><ymax>220</ymax></bndbox></object>"
        )
        + "</annotation>",
    ),
    "yolo": (".txt", BOXES * "0 0.5 0.5 0.25 0.25\n"),
}


def generate(root: Path, form: str, count: int) -> None:
    noise = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((640, 480)).save(root / "0.jpg")
    multiply(root / "0.jpg", count)
    if form in PER_IMAGE_LABELS:
        suffix, text = PER_IMAGE_LABELS[form]
        (root / f"0{suffix}").write_text(text)
        multiply(root / f"0{suffix}", count)
        (root / "classes.txt").write_text("thing")
        return
    box = {"category_id": 1, "bbox": [10, 20, 100, 200], "area": 20000}
    content = {
        "images": [{"id": index, "file_name": f"{index}.jpg"} for index in range(count)],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [
            box | {"image_id": index % count} for index in range(int(count * COCO_BOXES))
        ],
    }
    (root / "annotations.json").write_text(json.dumps(content))


def multiply(original: Path, count: int) -> None:
    for index in range(1, count):
        path = original.with_stem(str(index))
        if index % LINKS_PER_FILE:
            path.hardlink_to(original)
        else:
            path.write_bytes(original.read_bytes())
            original = path


def measure(root: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and megabytes of peak memory beyond that of the imports."""
    wall, cpu = time.perf_counter(), time.process_time()
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    load_dataset(root)
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - kilobytes
    return time.perf_counter() - wall, time.process_time() - cpu, kilobytes / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--formats", nargs="+", default=["coco", "voc", "yolo"])
    args = parser.parse_args()
    print("| Format | Images | Wall, s | CPU, s | Peak memory, MB |\n|---|--:|--:|--:|--:|")
    for form in args.formats:
        for count in args.images:
            # A process for each step, so that no peak hides the next one.
            with (
                tempfile.TemporaryDirectory() as folder,
                patch.dict("os.environ", TORCH_HOME=folder),  # where checked images are noted
                ProcessPoolExecutor(1, get_context("fork")) as generator,
                ProcessPoolExecutor(1, get_context("fork")) as reader,
            ):
                generator.submit(generate, Path(folder), form, count).result()
                wall, cpu, memory = reader.submit(measure, Path(folder)).result()
            print(f"| {form} | {count:,} | {wall:.1f} | {cpu:.1f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
