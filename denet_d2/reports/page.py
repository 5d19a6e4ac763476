"""`report.html`: one page that needs no other file."""

import base64
import io
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from ..evaluation.matching import precision_recall
from ..evaluation.scoring import Scores
from ..files import write_atomically
from ..inference import Predictor
from . import gallery
from .history import History, series
from .plots import line_chart
from .tables import BACKGROUND, at_threshold, class_rows, confusions

REPORT_FILE = "report.html"
WORST_IMAGES, CORNER_IMAGES, MATRIX_CLASSES, CURVE_POINTS = 6, 4, 24, 200


def _data_url(content: bytes | Image.Image) -> str:
    """For an SVG file's bytes, or a picture."""
    kind = "svg+xml"
    if isinstance(content, Image.Image):
        content.save(buffer := io.BytesIO(), kind := "jpeg", quality=85)
        content = buffer.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _charts(scores: Scores, history: History, threshold: float) -> dict[str, bytes]:
    names = sorted({key for row in history for key in row if key.startswith("loss_")})
    losses = {
        name.removeprefix("loss_").replace("_", " "): series(history, name, "epoch")
        for name in names
    }
    curve = precision_recall(scores.images)
    shown = np.searchsorted(-curve.thresholds, np.linspace(-1, 0, CURVE_POINTS))
    shown = np.unique(shown[shown < len(curve.thresholds)])
    rates = {"F1": curve.f1, "precision": curve.precision, "recall": curve.recall}
    return {
        "Loss": line_chart(losses, "epoch", "loss", log=True),
        "Validation AP": line_chart(
            {name: series(history, name, "epoch") for name in ("AP", "AP50")}, "epoch", "AP"
        ),
        "Score threshold": line_chart(
            {
                name: (curve.thresholds[shown].tolist(), (100 * rate[shown]).tolist())
                for name, rate in rates.items()
            },
            "threshold",
            "percent",
            mark=threshold,
        ),
    }


def write_report(
    path: Path,
    title: str,
    facts: dict[str, str],
    predictor: Predictor,
    scores: Scores,
    history: History,
) -> None:
    """Describe the predictor's model by its validation `scores` and its run's `history`."""
    threshold, classes = predictor.threshold, predictor.classes
    rows = class_rows(scores, threshold)
    commonest = sorted(range(len(rows)), key=lambda index: -rows[index].objects)[:MATRIX_CLASSES]
    worst = sorted(scores.images, key=lambda image: -sum(gallery.mistakes(image, threshold)))
    typical = [image for image in scores.images if len(image.object_classes)][:CORNER_IMAGES]
    templates = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["data_url"] = _data_url
    page = templates.get_template(REPORT_FILE).render(
        title=title,
        facts=facts,
        metrics=scores.metrics,
        threshold=threshold,
        rates=at_threshold(precision_recall(scores.images), threshold),
        charts=_charts(scores, history, threshold),
        rows=rows,
        matrix=confusions(scores.images, threshold),
        matrix_names={index: classes[index] for index in sorted(commonest)},
        background=BACKGROUND,
        worst=[gallery.truth_and_detections(i, classes, threshold) for i in worst[:WORST_IMAGES]],
        corners=[
            gallery.corners_and_proposals(image, predictor)
            for image in (typical if gallery.has_corners(predictor) else [])
        ],
        outcome_colors={"right": gallery.RIGHT, "false": gallery.WRONG, "missed": gallery.MISSED},
        corner_colors=gallery.CORNER_COLORS,
    )
    # A file name need not be valid Unicode.
    write_atomically(path, page.encode(errors="replace"))
