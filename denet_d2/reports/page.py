"""`report.html`: one page that needs no other file."""

import base64
import io
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from ..evaluation.matching import Matches, precision_recall
from ..evaluation.rates import rates_at
from ..evaluation.scoring import Scores
from ..files import write_atomically
from ..inference import Predictor
from . import gallery
from .history import History, series
from .label_errors import find_label_errors
from .plots import line_chart
from .tables import BACKGROUND, class_rows, confusions

REPORT_FILE = "report.html"
WORST_IMAGES, CORNER_IMAGES, MATRIX_CLASSES, CURVE_POINTS = 6, 4, 24, 200
ERROR_CROPS, MAX_ERRORS = 12, 1000


def _data_url(content: bytes | Image.Image) -> str:
    """For an SVG file's bytes, or a picture."""
    kind = "svg+xml"
    if isinstance(content, Image.Image):
        content.save(buffer := io.BytesIO(), kind := "jpeg", quality=85)
        content = buffer.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _name_shortener(images: list[Matches]) -> Callable[[Matches], str]:
    """Gives a file's name below the folder that all share: the bare name may fit several."""
    folders = {Path(image.record["file_name"]).parent.parts for image in images}
    shared = len([*takewhile(lambda parts: len(set(parts)) == 1, zip(*folders, strict=False))])
    return lambda image: "/".join(Path(image.record["file_name"]).parts[shared:])


def _training_charts(history: History) -> dict[str, bytes]:
    names = sorted({key for row in history for key in row if key.startswith("loss_")})
    losses = {
        name.removeprefix("loss_").replace("_", " "): series(history, name, "epoch")
        for name in names
    }
    aps = {name: series(history, name, "epoch") for name in ("AP", "AP50")}
    return {
        "Loss": line_chart(losses, "epoch", "loss", log=True),
        "Validation AP": line_chart(aps, "epoch", "AP"),
    }


def _threshold_chart(images: list[Matches], threshold: float, has_objects: bool) -> bytes:
    steps = np.linspace(0, 1, CURVE_POINTS)
    if not has_objects:
        scores = np.sort(np.concatenate([image.scores for image in images]))
        alarms = (len(scores) - np.searchsorted(scores, steps)) / len(images)
        line = {"false alarms": (steps.tolist(), alarms.tolist())}
        return line_chart(line, "threshold", "per image", mark=threshold)
    curve = precision_recall(images)
    shown = np.searchsorted(-curve.thresholds, -steps)
    shown = np.unique(shown[shown < len(curve.thresholds)])
    rates = {"F1": curve.f1, "precision": curve.precision, "recall": curve.recall}
    lines = {
        name: (curve.thresholds[shown].tolist(), (100 * rate[shown]).tolist())
        for name, rate in rates.items()
    }
    return line_chart(lines, "threshold", "percent", mark=threshold)


def render_report(
    title: str,
    facts: dict[str, str],
    predictor: Predictor,
    scores: Scores,
    history: History | None = None,
) -> bytes:
    """The page, in UTF-8.

    Args:
        title: Its heading, such as the dataset's name.
        facts: Names and values to show under the heading.
        predictor: The model, which may be an exported one. Figures are at `info.threshold`.
        scores: Its scores, from detections of threshold 0. The classes are the dataset's.
        history: The run's metrics, if `scores` are those of its validation images.
    """
    threshold, value_range = predictor.info.threshold, predictor.mapper.value_range
    images, classes = scores.images, list(scores.class_ap)
    rates = rates_at(scores, threshold)
    rows = class_rows(scores, rates["per_class_rates"])
    commonest = sorted(range(len(rows)), key=lambda index: -rows[index].objects)[:MATRIX_CLASSES]
    worst = sorted(images, key=lambda image: -sum(gallery.mistakes(image, threshold)))
    labelled = [image for image in images if len(image.object_classes)]
    errors = find_label_errors(images, threshold)
    charts = _training_charts(history) if history else {}
    charts["Score threshold"] = _threshold_chart(images, threshold, bool(labelled))
    templates = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["data_url"] = _data_url
    page = templates.get_template(REPORT_FILE).render(
        title=title,
        facts=facts,
        is_training=bool(history),
        has_objects=bool(labelled),
        metrics=scores.metrics,
        rates=rates,
        charts=charts,
        classes=classes,
        rows=rows,
        matrix=confusions(images, threshold),
        matrix_names={index: classes[index] for index in sorted(commonest)},
        background=BACKGROUND,
        errors=errors[:MAX_ERRORS],
        error_count=len(errors),
        crops=[gallery.error_crop(error, value_range) for error in errors[:ERROR_CROPS]],
        short_name=_name_shortener(images),
        worst=[
            gallery.truth_and_detections(image, classes, threshold, value_range)
            for image in worst[:WORST_IMAGES]
            if any(gallery.mistakes(image, threshold))
        ],
        corners=[
            gallery.corners_and_proposals(image, predictor)
            for image in (labelled[:CORNER_IMAGES] if gallery.has_corners(predictor) else [])
        ],
        outcome_colors={"right": gallery.RIGHT, "false": gallery.WRONG, "missed": gallery.MISSED},
        error_colors=gallery.ERROR_COLORS,
        corner_colors=gallery.CORNER_COLORS,
    )
    return page.encode(errors="replace")  # a file name need not be valid Unicode


def write_report(
    path: Path,
    title: str,
    facts: dict[str, str],
    predictor: Predictor,
    scores: Scores,
    history: History | None = None,
) -> None:
    """Write `render_report`'s page in place of whatever is at `path`."""
    write_atomically(path, render_report(title, facts, predictor, scores, history))
