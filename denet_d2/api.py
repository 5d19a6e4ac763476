"""Training and scoring from Python. The commands of the same names call these functions."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog

from .checkpoint import MODEL_FILE, read_info
from .checkpoint.starters import model_of
from .config import class_count_node
from .config.limits import with_raised_limits
from .data import load_dataset
from .engine import Cluster, launch
from .errors import UserError
from .files import OutputFolder
from .inference import Predictor
from .reports.page import REPORT_FILE
from .workflows import evaluation, training
from .workflows.options import TrainingOptions
from .workflows.progress import ProgressBar
from .workflows.surroundings import showing_messages

Data = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Run:
    """What `train` wrote.

    Attributes:
        model_file: The best weights, with their config and class names.
        report_file: An HTML page on their validation.
        metrics: Their validation "AP", "AP50" and so on, from 0 to 100. It is None on all machines
            but the first.
    """

    model_file: Path
    report_file: Path
    metrics: dict[str, float | None] | None


def train(
    data: Data,
    out: str | Path,
    *,
    model: str | Path | None = None,
    backbone: str | None = None,
    cold: bool = False,
    size: int | None = None,
    scale: float | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    resume: bool = False,
    train_split: str | None = None,
    val_split: str | None = None,
    skip_broken: bool = False,
    settings: Mapping[str, object] | None = None,
    num_gpus: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
    started: float | None = None,
) -> Run:
    """Train a detector, as `denet train` does. What is None is chosen for the data and the machine.

    `out` gets the model file, the report, checkpoints and TensorBoard events.

    Args:
        data: A dataset's folder or annotation file, or several, whose classes are joined by name.
        model: A name such as "denet34_plus", a YAML file, or a model to fine-tune.
        backbone: "timm/NAME", in place of the ResNet.
        cold: Whether to start from ImageNet weights, where a shipped detector could be the start.
        size: The side of the training input, in pixels.
        scale: The factor to resize large images by before cropping, or 0 to shrink each to `size`.
        epochs, minutes: The run's length. Give at most one.
        resume: Whether to continue the run in `out`, if there is one.
        train_split, val_split: The splits to train and to validate on.
        skip_broken: Whether to leave out a few images that cannot be read, and list them.
        settings: Config keys and their values, such as {"SOLVER.BASE_LR": 0.001}.
        num_gpus, num_machines, machine_rank, dist_url: As in Detectron2.
        started: The `time.time()` from which `minutes` count. By default, now.
    """
    started, out = started or time.time(), Path(out).expanduser()
    given = ({"MODEL.DENET.BACKBONE": backbone} if backbone else {}) | dict(settings or {})
    overrides = tuple(str(word) for pair in given.items() for word in pair)
    name = None if model is None else model_of(str(model))
    options = TrainingOptions(
        name, size, epochs, minutes, train_split, val_split, overrides, scale, skip_broken, cold
    )
    paths = [Path(path).expanduser() for path in ([data] if isinstance(data, str | Path) else data)]
    cluster = Cluster(num_gpus, num_machines, machine_rank, dist_url)
    main = partial(_train_in_this_process, paths, out, options, resume, started)
    metrics = launch(main, cluster, options.settings().MODEL.DEVICE)
    return Run(out / MODEL_FILE, out / REPORT_FILE, metrics)


@showing_messages()
def _train_in_this_process(*arguments: Any) -> dict[str, float | None] | None:
    gpus = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    with torch.random.fork_rng(gpus):
        best = training.train(*arguments, hooks=[ProgressBar()])  # type: ignore[misc]
    return best.metrics if best else None


@showing_messages()
def evaluate(
    model: str | Path,
    data: Data,
    *,
    split: str | None = None,
    out: str | Path | None = None,
    scale: float | None = None,
    max_objects: int | None = None,
    skip_broken: bool = False,
    device: str | None = None,
) -> dict[str, Any]:
    """Score a model, and return the dict that `denet eval --json` prints.

    Args:
        model: A model file, the folder of a run, or an exported file.
        data, skip_broken: As for `train`. The images may all be without objects.
        split: By default test, or else val, without the model's training images.
        out: A folder for the report, which lists likely label errors.
        scale, max_objects, device: As for `Predictor`.

    Returns:
        "AP", "AP50", "AP75" and "per_class"; "precision", "recall" and "F1" at the model's
        "threshold"; and more. All are from 0 to 100, or None where there is nothing to count.
    """
    folder = None if out is None else OutputFolder(out, "eval")
    if folder:
        folder.check(REPORT_FILE)
    predictor = Predictor(model, device, 0, scale=scale, max_objects=max_objects)
    dataset = load_dataset(data, skip_broken=skip_broken, allow_empty=True)
    return evaluation.evaluate(predictor, dataset, split, folder)


def load_model_config(model: str | Path) -> CfgNode:
    """The config with which Detectron2's DefaultPredictor finds what `Predictor` finds.

    Its MODEL.WEIGHTS is the model file, and its score threshold the model's own. The class names
    are the `thing_classes` of the metadata of DATASETS.TEST[0].

    Args:
        model: A model file, or the folder of a run.
    """
    info = read_info(model)
    needs = {"SCALE": "runs on tiles", "VALUE_RANGE": "scales images of more than 8 bits"}
    for key, need in needs.items():
        if info.cfg.INPUT[key]:
            raise UserError(
                f"{model} {need}, which DefaultPredictor cannot. Use denet_d2.Predictor."
            )
    cfg = with_raised_limits(info.cfg)
    class_count_node(cfg).SCORE_THRESH_TEST = float(info.threshold)
    name = cfg.MODEL.WEIGHTS
    MetadataCatalog.pop(name, None)
    MetadataCatalog.get(name).thing_classes = info.classes
    cfg.DATASETS.TEST = (name,)
    return cfg
