import base64
import html
import io
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from detectron2.structures import BoxMode
from PIL import Image, ImageColor
from small import detections, score

from denet_d2.evaluation.matching import match
from denet_d2.reports import gallery
from denet_d2.reports.label_errors import (
    LOOSE_BOX,
    NO_LABEL,
    OTHER_CLASS,
    _agreeing_share,
    find_label_errors,
)
from denet_d2.reports.page import render_report
from denet_d2.reports.plots import line_chart

CLASSES = ["<i>cat", "dog"]
# As an exported model is in `denet eval`: no network, threshold 0, and classes of its own.
EXPORTED = SimpleNamespace(
    model=None,
    classes=["owl"],
    threshold=0,
    info=SimpleNamespace(threshold=0.5),
    mapper=SimpleNamespace(value_range=(0, 4000)),
)


def square(x, y=0, side=20):
    return [x, y, x + side, y + side]


def scene(labels, found, path="a.png", size=(100, 300)):
    """A dataset dict from (box, class) rows, and detections from (box, score, class) rows."""
    annotations = [
        {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": index, **dict(flags)}
        for box, index, *flags in labels
    ]
    record = {"file_name": str(path), "image_id": str(path), "annotations": annotations}
    columns = ([row[column] for row in found] for column in range(3))
    return record | {"height": size[0], "width": size[1]}, detections(size, *columns)


def errors_in(labels, found):
    errors = find_label_errors([match(*scene(labels, found))], 0.5)
    return [(e.kind, e.image.boxes[e.detection].tolist(), e.label) for e in errors]


def page_of(*scenes):
    for record, _ in scenes:
        pixels = np.full((record["height"], record["width"]), 2000, np.uint16)
        Image.fromarray(pixels).save(record["file_name"])
    return render_report("", {}, EXPORTED, score(*zip(*scenes, strict=True), CLASSES)).decode()


def test_each_kind_of_label_error_is_listed_once():
    labels = [(square(0), 0), (square(40), 0), (square(80, side=30), 1), (square(200), 1)]
    found = [(square(x), 0.9, index) for x, index in [(0, 0), (40, 1), (80, 1), (140, 0), (200, 1)]]
    second_guesses = [(square(140), 0.6, 1), (square(41), 0.5, 1)]
    assert sorted(errors_in(labels, found + second_guesses)) == [
        (OTHER_CLASS, square(40), 1),
        (LOOSE_BOX, square(80), 2),
        (NO_LABEL, square(140), None),
    ]


def test_firmer_disagreements_come_first():
    found = [(square(0), 0.6, 0), (square(40), 0.9, 0), (square(80), 0.01, 0)]
    assert [box for _, box, _ in errors_in([], found)] == [square(40), square(0)]
    labels = [(square(0, side=25), 0), (square(40, side=30), 0)]
    found = [(square(0), 0.9, 0), (square(40), 0.9, 0)]
    assert [label for _, _, label in errors_in(labels, found)] == [1, 0]


def test_the_kind_of_mistake_that_the_model_rarely_makes_comes_first():
    right = [(square(0, 30 * n), 0.55 + n / 25, 0) for n in range(10)]
    invented = [(square(40, 30 * n), 0.61 + n / 25, 0) for n in range(10)]
    labels = [(box, 0) for box, _, _ in right] + [(square(80), 1)]
    errors = errors_in(labels, [*right, *invented, (square(80), 0.6, 0)])
    assert [kind for kind, _, _ in errors] == [OTHER_CLASS] + 10 * [NO_LABEL]


def test_calibration_is_isotonic_regression():
    """The reference is its max-min formula."""
    rng = np.random.default_rng(0)
    strengths, agreeing = rng.beta(2, 3, 25), rng.beta(3, 2, 20)
    values = sorted([*strengths, *agreeing])
    agrees = np.isin(values, agreeing)
    expected = [
        max(min(agrees[a : b + 1].mean() for b in range(at, 45)) for a in range(at + 1))
        for at in map(values.index, strengths)
    ]
    assert _agreeing_share(strengths, agreeing) == pytest.approx(expected)


def test_right_labels_are_not_listed():
    """With a second guess of another class, a neighbour, a crowd and a difficult object."""
    labels = [(square(0), 0), (square(8), 1), (square(100, side=90), 0, ("iscrowd", 1))]
    labels += [(square(200), 0, ("difficult", 1)), (square(250), 0)]
    found = [(square(0), 0.9, 0), (square(0), 0.7, 1), (square(8), 0.8, 1), (square(120), 0.9, 0)]
    assert errors_in(labels, [*found, (square(200), 0.9, 0)]) == []


def test_an_exported_model_is_reported_by_the_datasets_classes_and_value_range(tmp_path):
    (tmp_path / "<b>").mkdir()
    right = scene([(square(0), 0)], [(square(0), 0.9, 0)], tmp_path / "a.png")
    found = [(square(40), 0.8, 1), (square(90), 0.3, 0)]
    page = page_of(right, scene([(square(40), 0)], found, tmp_path / "<b>" / "a.png"))
    assert "<i>cat" not in page and "<b>/" not in page and str(tmp_path) not in page
    text = " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())
    assert "1 <b>/a.png Another class <i>cat 40, 0, 60, 20 dog 0.80 40, 0, 60, 20" in text
    assert "50.0% of detections are right 50.0% of objects are found 0.50 false alarms" in text
    assert not any(word in text for word in ("owl", "Training", "Corners"))
    pictures = re.findall(r'data:image/jpeg;base64,([^"]*)', page)
    greys = [np.median(Image.open(io.BytesIO(base64.b64decode(data)))) for data in pictures]
    assert len(greys) >= 3 and greys == pytest.approx([127.5] * len(greys), abs=2)


@pytest.mark.parametrize("count", [0, 3])
def test_a_set_without_objects_is_reported_by_its_false_alarms(count, tmp_path):
    found = [(square(40 * n), 0.9, 1) for n in range(count)]
    page = page_of(scene([], found, tmp_path / "a.png"), scene([], [], tmp_path / "b.png"))
    assert f"<b>{count / 2:.2f}</b>false alarms per image" in page
    assert page.count(f'alt="{NO_LABEL}"') == count and "objects are found" not in page


@pytest.mark.parametrize(
    "box", [[900, 700, 1500, 1100], [0, 0, 40, 30], [2900, 1700, 3000, 2000], [0, 900, 3000, 1100]]
)
def test_a_crop_shows_the_box_on_its_object(box, tmp_path):
    photo = Image.new("RGB", (3000, 2000))
    photo.paste("red", box)
    photo.save(path := tmp_path / "a.jpg", quality=95, subsampling=0)
    (error,) = find_label_errors([match(*scene([], [(box, 0.9, 0)], path, (2000, 3000)))], 0.5)
    crop = np.array(gallery.error_crop(error, ())).astype(int)
    assert max(crop.shape) == gallery.CROP_SIDE

    def extent(color):
        points = np.argwhere(np.abs(crop - ImageColor.getrgb(color)).max(2) < 60)
        return [*points.min(0), *points.max(0)]

    assert extent("red") == pytest.approx(extent(gallery.ERROR_COLORS["model"]), abs=3)


@pytest.mark.parametrize("span", [(0.62, 0.9), (0.3, 2.5), (0.05, 8), (1e-6, 50)])
def test_a_loss_chart_has_several_ticks_and_its_legend_below(span):
    lines = {f"corner offset {n}": ([0, 1], span) for n in range(6)}
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        svg = ElementTree.fromstring(line_chart(lines, "epoch", "loss", log=True))

    def heights(name):
        groups = (group for group in svg.iter() if group.get("id", "").startswith(name))
        return [float(text.get("y")) for g in groups for text in g.iterfind(".//{*}text")]

    assert 3 <= len(heights("ytick")) <= 12
    assert min(heights("legend")) > max(heights("xtick"))
