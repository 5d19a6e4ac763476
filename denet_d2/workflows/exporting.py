"""`denet export`: convert a model, compare it with the original, and only then keep it."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..checkpoint import load_detector, read_info
from ..checkpoint.model_file import METADATA_KEY, describe
from ..config import choose
from ..data import load_dataset
from ..data.shapes import draw_scene
from ..data.splits import fixed_order, training_and_validation
from ..errors import UserError
from ..export.agreement import agreement
from ..export.onnx_graph import to_onnx
from ..export.openvino_graph import to_openvino, winograd_pays
from ..files import staging
from ..inference import Predictor
from ..inference.exported import STEP_KEY, import_extra, to_inputs
from ..modeling.meta_arch import runs_on_cores
from ..modeling.structures import Padding

logger = logging.getLogger(__name__)

SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}
CALIBRATION_IMAGES, CHECKED_IMAGES = 100, 6
# The least IoU, the largest change of score, and the least share of detections within both.
EXACT, ROUNDED = (0.99, 0.002, 0.9), (0.7, 0.15, 0.5)


def _images(data: Path) -> list[list[str]]:
    """The training and the validation images, each shuffled."""
    parts = training_and_validation(load_dataset(data), None, None)
    return [[record["file_name"] for record in fixed_order(part)] for part in parts]


def export(
    model_path: Path,
    kind: str | None,
    out: Path,
    int8_data: Path | None = None,
    check_data: Path | None = None,
    square: bool = False,
    winograd: bool | None = None,
) -> Path:
    """Returns the file to load, which is `out` with the format's suffix."""
    kind = kind or ("openvino" if out.suffix.lower() == SUFFIXES["openvino"] else "onnx")
    suffix = choose(SUFFIXES, kind.lower(), "--format")
    if (int8_data or winograd) and suffix != ".xml":
        raise UserError("--int8 and --winograd need --format openvino.")
    if out.is_dir():
        out = out / f"model{suffix}"
    out = out if out.suffix.lower() == suffix else out.with_name(out.name + suffix)
    if suffix == ".xml" and out.with_suffix(".bin").exists() and not out.exists():
        raise UserError(f"The weights would replace {out.with_suffix('.bin')}. Give another --out.")
    info = read_info(model_path)
    info.cfg.MODEL.DEVICE = "cpu"
    # Older exporters may fix a free side without saying so.
    info.cfg.TEST.PAD_TO_SQUARE |= square or torch.__version__ < "2.10"
    model = load_detector(info).eval()
    if not runs_on_cores(model):
        raise UserError(
            "Only DeNet models export. Stock Detectron2 parts, such as a mask head, have no "
            "static shapes."
        )
    original = Predictor.from_model(model, info)
    side = info.cfg.INPUT.MAX_SIZE_TEST
    if side != model.input_size or side % (model.backbone.size_divisibility or 1):
        raise UserError(
            "An exported model's input fits one square: INPUT.MAX_SIZE_TEST must be a multiple of "
            "32, and INPUT.MIN_SIZE_TEST no less."
        )

    step = model.padding.least or model.padding.step
    rng = np.random.default_rng(1)
    checked: list[Any] = [draw_scene(rng)[0] for _ in range(CHECKED_IMAGES)]
    calibration = []
    if int8_data:
        training, validation = _images(int8_data)
        checked = validation
        resized = map(original.mapper.prepare, training[:CALIBRATION_IMAGES])
        calibration = [to_inputs(inputs["image"], Padding(0, step)) for inputs in resized]
    if check_data:
        _, checked = _images(check_data)
    checked = [*checked[:CHECKED_IMAGES], np.zeros((side // 2, side, 3), np.uint8)]

    preprocessing = {
        "input_size": side,
        STEP_KEY: step,
        "channel_order": info.cfg.INPUT.FORMAT,
        "preprocessing": "Resize the long side to input_size; add black at the right and bottom, "
        f"up to multiples of {STEP_KEY}.",
    }
    description = json.dumps(describe(info) | preprocessing)
    graph = to_onnx(model, side, step)
    with staging(out.parent) as folder:
        draft = folder / out.name
        if suffix == ".onnx":
            graph.metadata_props.add(key=METADATA_KEY, value=description)
            draft.write_bytes(graph.SerializeToString())
        else:
            winograd = winograd_pays(side) if winograd is None else winograd
            logger.info(f"Converting {'with' if winograd else 'without'} Winograd's method.")
            converted = to_openvino(graph, calibration, winograd)
            converted.set_rt_info(description, METADATA_KEY)
            import_extra("openvino").save_model(converted, draft, compress_to_fp16=False)
        _check(original, Predictor(draft), checked, EXACT if suffix == ".onnx" else ROUNDED)
    return out


def _check(
    original: Predictor, exported: Predictor, images: list[Any], limits: tuple[float, float, float]
) -> None:
    iou, score, least = limits
    original.threshold = exported.threshold = 0
    shared = agreement(original(images), exported(images), iou, score)
    if not len(shared):
        raise UserError(
            "The model finds nothing in the test images, so the export cannot be checked. Add "
            "--check DATA, a dataset in which it finds objects."
        )
    share = shared.float().mean().item()
    finding = (
        f"On {len(images)} images, one blank, {share:.0%} of {len(shared)} detections agree "
        f"with the original's (IoU ≥ {iou}, score ± {score})."
    )
    if share < least:
        raise UserError(f"{finding} That is too few, so nothing is written.")
    logger.info(finding)
