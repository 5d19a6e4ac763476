"""`denet export`: convert a model, compare it with the original, and only then keep it."""

import json
import logging
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..checkpoint import load_detector, read_info
from ..checkpoint.model_file import METADATA_KEY, describe
from ..config import choose, override
from ..data import load_dataset
from ..data.shapes import draw_scene
from ..data.splits import fixed_order, training_and_validation
from ..errors import UserError
from ..export.agreement import TOLERANCES, agreement, stage_agreement
from ..export.onnx_graph import to_onnx
from ..export.openvino_graph import save_openvino
from ..files import OutputFolder
from ..inference import Predictor
from ..inference.exported import to_inputs
from ..inference.runtimes import import_extra, winograd_pays
from ..inputs import InputSpec
from ..modeling.meta_arch import has_static_shapes
from .surroundings import quiet_libraries

logger = logging.getLogger(__name__)

SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}
CALIBRATION_IMAGES, CHECKED_IMAGES, CHECKED_TILED_IMAGES = 100, 20, 3
MIN_AGREEMENT = 0.9
# On smaller maps, an int8 graph or one of free shape does not repay the mixing of rows.
WINOGRAD_SIDE = 512


def _images(data: str | Path) -> list[list[str]]:
    """The training and the validation images, each shuffled."""
    parts = training_and_validation(load_dataset(data), None, None)
    return [[record["file_name"] for record in fixed_order(part)] for part in parts]


def _is_export(path: Path) -> bool:
    """Whether a file carries our metadata, or is the weights of one that does."""
    onnx = import_extra("onnx")
    try:
        if path.suffix.lower() == ".onnx":
            graph = onnx.load_from_string(path.read_bytes())
            return any(entry.key == METADATA_KEY for entry in graph.metadata_props)
        is_weights = path.suffix == ".bin"
        net = ElementTree.parse(path.with_suffix(".xml") if is_weights else path)
        weights = (data.attrib for data in net.iterfind("layers/layer/data[@offset]"))
        size = max(int(place["offset"]) + int(place["size"]) for place in weights)
        is_ours = net.find(f"rt_info/{METADATA_KEY}") is not None
        return is_ours and (not is_weights or path.stat().st_size == size)
    except Exception:  # the parsers' errors share no base
        return False


@quiet_libraries("torch.onnx", "nncf")
def export_model(
    model: str | Path,
    out: str | Path,
    *,
    format: str | None = None,
    int8: str | Path | None = None,
    check: str | Path | None = None,
    square: bool = False,
    winograd: bool | None = None,
    max_objects: int | None = None,
) -> Path:
    """Write a model that runs without PyTorch, as `denet export` does, and return its file.

    Args:
        model: A model file, or the folder of a run.
        out: A file, which gets the format's suffix, or a folder. Only an export is replaced.
        format: "onnx" or "openvino". With None, the suffix of `out` decides.
        int8: A dataset on which to quantise for OpenVINO.
        check: A dataset on which to compare with the original, by default `int8`.
        square: Whether the input has one fixed shape.
        winograd: Whether OpenVINO uses Winograd's method; by default, where it pays.
        max_objects: How many objects in one input the graph's limits serve. By default, the
            training data's most.
    """
    source, out = model, Path(out)
    kind = format or ("openvino" if out.suffix.lower() == SUFFIXES["openvino"] else "onnx")
    suffix = choose(SUFFIXES, kind.lower(), "--format")
    if (int8 or winograd) and suffix != ".xml":
        raise UserError("--int8 and --winograd need --format openvino.")
    if out.is_dir():
        out = out / f"model{suffix}"
    is_named = out.suffix.lower() == suffix
    out = out.with_suffix(suffix) if is_named else out.with_name(out.name + suffix)
    folder = OutputFolder(out.parent, "export", [source], _is_export, ledger=False)
    folder.check(out.name, *([out.with_suffix(".bin").name] if suffix == ".xml" else []))
    info = read_info(source)
    objects = info.cfg.TEST.MAX_OBJECTS if max_objects is None else max_objects
    override(
        info.cfg, ["MODEL.DEVICE", "cpu", "TEST.FOLLOW_CROWDS", False, "TEST.MAX_OBJECTS", objects]
    )
    info.cfg.TEST.PAD_TO_SQUARE |= square
    network = load_detector(info).eval()
    if not has_static_shapes(network):
        raise UserError(
            "Only DeNet models export. Stock Detectron2 parts, such as a mask head, have no "
            "static shapes."
        )
    info.cfg.TEST.EXACT = True  # the export is compared with plain float32
    original = Predictor.from_model(network, info)
    spec, step = InputSpec.from_config(info.cfg), network.input_spec.step
    if (side := spec.max_size) != spec.side or side % step:
        raise UserError(
            "An exported model's input fits one square: INPUT.MAX_SIZE_TEST must be a multiple of "
            "32, and INPUT.MIN_SIZE_TEST no less."
        )

    spec = replace(spec, step=side if spec.pad_to_square else step)
    photos: list[str] = []
    calibration = []
    if int8:
        training, photos = _images(int8)
        resized = map(original.mapper.prepare, training[:CALIBRATION_IMAGES])
        calibration = [to_inputs(inputs["image"][:, :side, :side], spec) for inputs in resized]
    if check:
        _, photos = _images(check)

    graph = to_onnx(network, side, spec.step)
    graph.metadata_props.add(key=METADATA_KEY, value=json.dumps(describe(info) | spec.describe()))
    with folder.staging() as scratch:
        draft = scratch / out.name
        if suffix == ".onnx":
            draft.write_bytes(graph.SerializeToString())
        else:
            winograd = (side >= WINOGRAD_SIDE and winograd_pays()) if winograd is None else winograd
            logger.info(f"Converting {'with' if winograd else 'without'} Winograd's method.")
            save_openvino(draft, graph, calibration, winograd)
        _check(original, draft, photos[: CHECKED_TILED_IMAGES if spec.scale else CHECKED_IMAGES])
    return out


def _check(original: Predictor, path: Path, photos: list[str]) -> None:
    exported = Predictor(path, threshold=0)
    limits = TOLERANCES[exported.detector.precision]
    # A graph may have fixed a side without saying so.
    side, rng = original.mapper.max_size, np.random.default_rng(1)
    crops = [(side, side), (side // 2, side), (side, side // 3), (min(side, 32), side)]
    pictures: list[Any] = photos or [draw_scene(rng)[0] for _ in crops]
    inputs = []
    for picture, (height, width) in zip(cycle(pictures), crops):
        image = original.mapper.prepare(picture)["image"]
        inputs.append(to_inputs(image[:, :height, :width], exported.detector.input_spec))
    shared = stage_agreement(original.model, path, inputs, limits)
    if photos:
        threshold, original.threshold = original.threshold, 0
        shared["detections"] = agreement(original(photos), exported(photos), *limits[:2], threshold)

    shares = {name: part.float().mean().item() for name, part in shared.items() if len(part)}
    finding = "Agreement with the original: " + ", ".join(
        f"{name.replace('_', ' ')} {share:.0%}" for name, share in shares.items()
    )
    if min(shares.values()) < MIN_AGREEMENT:
        raise UserError(f"{finding}. Under {MIN_AGREEMENT:.0%} is too few, so nothing is written.")
    logger.info(f"{finding}.")
