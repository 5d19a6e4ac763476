"""Our time per photo beside YOLO26's, which has random weights: this compares speed alone.

It needs `pip install ultralytics`, which is AGPL and no dependency of ours.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from tabulate import tabulate

from denet_d2 import Predictor, export_model
from denet_d2.checkpoint import MODEL_FILE, load_detector, read_info, save_model
from denet_d2.config import default_config, set_input_size
from denet_d2.data import read_image
from denet_d2.inference.compiled import CALLS_BEFORE
from denet_d2.inference.runtimes import compile_for_cpu
from denet_d2.timing.measures import Call, times_in_turns

SIDE, PHOTO = 512, (640, 480)
INPUT = SIDE, SIDE * PHOTO[1] // PHOTO[0]
DEVICE = torch.device(default_config().MODEL.DEVICE)


def our_calls(name: str, photo: np.ndarray, folder: Path) -> list[Call]:
    """The Python call, and on a CPU the same on an OpenVINO export."""
    model = load_detector(info := read_info(name))
    set_input_size(info.cfg, SIDE)
    folder.mkdir()
    save_model(folder / MODEL_FILE, model, info)
    exports = [export_model(folder, folder / "model.xml")] if DEVICE.type == "cpu" else []
    return [partial(Predictor(path), photo) for path in (folder, *exports)]


def yolo_calls(name: str, photo: np.ndarray, folder: Path, classes: int) -> list[Call]:
    """The Python call, and on a CPU resizing plus the OpenVINO graph, which needs no NMS."""
    os.environ["YOLO_OFFLINE"] = "1"
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    yolo = YOLO(f"{name}.yaml")
    yolo.model = DetectionModel(f"{name}.yaml", nc=classes, verbose=False).eval()
    calls: list[Call] = [partial(yolo, photo, imgsz=SIDE, verbose=False)]
    if DEVICE.type != "cpu":
        return [*calls, partial(YOLO(f"{name}.yaml"), photo, imgsz=SIDE, verbose=False, half=True)]
    network: Any = DetectionModel(f"{name}.yaml", nc=classes, verbose=False).eval()
    network.fuse(verbose=False).model[-1].export = True
    path, example = folder.with_suffix(".onnx"), torch.rand(1, 3, *INPUT[::-1])
    torch.onnx.export(network, (example,), path, dynamo=False)
    request = compile_for_cpu(path)
    prepare = partial(cv2.dnn.blobFromImage, photo, 1 / 255, INPUT, swapRB=True)
    return [*calls, lambda: request.infer([prepare()], share_inputs=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", help="it is resized to 640×480 beforehand")
    parser.add_argument("--models", nargs="+", default=["starter_nano", "starter_r18"])
    parser.add_argument("--seconds", type=float, default=3)
    args = parser.parse_args()
    photo, threads = cv2.resize(read_image(args.photo)[..., ::-1], PHOTO), torch.get_num_threads()
    classes = len(read_info(args.models[0]).classes)
    with tempfile.TemporaryDirectory() as scratch:
        rows = {m: our_calls(m, photo, Path(scratch, str(n))) for n, m in enumerate(args.models)}
        rows |= {m: yolo_calls(m, photo, Path(scratch, m), classes) for m in ("yolo26n", "yolo26s")}
        calls = [call for row in rows.values() for call in row]
        for call in calls * CALLS_BEFORE:
            call()
        torch.set_num_threads(threads)  # Ultralytics leaves a core free
        times = map(np.median, times_in_turns(calls, DEVICE, args.seconds))
    table = [[name, *(next(times) for _ in row)] for name, row in rows.items()]
    second = "OpenVINO" if DEVICE.type == "cpu" else "With half=True"
    print(tabulate(table, ["ms", "Python call", second], "github", floatfmt=".1f"))
