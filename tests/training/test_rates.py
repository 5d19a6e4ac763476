import json

import pytest
from detectron2.structures import BoxMode
from small import detections, score

from denet_d2.evaluation.rates import rates_at

A, B, C, NOWHERE = ([x, 0, x + 10, 10] for x in (0, 20, 40, 80))
XYXY = {"bbox_mode": BoxMode.XYXY_ABS}
UNDEFINED = {"precision": None, "recall": None, "F1": None}


def scores_of(labels, found):
    records = [
        {"image_id": n, "annotations": [{"bbox": b, "category_id": c} | XYXY for b, c in objects]}
        for n, objects in enumerate(labels)
    ]
    return score(records, [detections((99, 99), *f) for f in found], ["cat", "dog", "owl"])


def test_rates_count_the_detections_from_the_threshold_up():
    labels = [(A, 0), (B, 0), (C, 1)], []
    found = ([A, A, C, B], [0.9, 0.8, 0.5, 0.4], [0, 0, 0, 0]), ([NOWHERE], [0.7], [0])
    assert json.loads(json.dumps(rates_at(scores_of(labels, found), 0.5))) == {
        "threshold": 0.5,
        "precision": 25,
        "recall": pytest.approx(100 / 3),
        "F1": pytest.approx(200 / 7),
        "false_alarms_per_image": 1.5,
        "per_class_rates": {
            "cat": {"precision": 25, "recall": 50, "F1": pytest.approx(100 / 3)},
            "dog": {"precision": None, "recall": 0, "F1": 0},
            "owl": UNDEFINED,
        },
    }


def test_images_without_objects_give_false_alarms_and_no_recall():
    scores = scores_of([[], []], [([A, B, C], [0.9, 0.6, 0.1], [0, 2, 1]), ([], [], [])])
    rates = rates_at(scores, 0.5)
    assert rates["false_alarms_per_image"] == 1
    assert [rates[name] for name in UNDEFINED] == [0, None, None]
    assert rates_at(scores, 0.95).items() >= (UNDEFINED | {"false_alarms_per_image": 0}).items()
