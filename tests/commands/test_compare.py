import json

import pytest
from small import NARROW


def test_compare_trains_each_model_once_and_writes_a_table_and_plots(denet, shapes, tmp_path):
    models = "--model", "denet18_plus", "--model", "retinanet_r18"
    command = "compare", shapes, "--out", tmp_path, *models, "--size", 96, "--json", *NARROW
    status, output, _ = denet(*command, "--epochs", 1)
    rows = json.loads(output)
    assert status == 0
    assert [(row["model"], row["epochs"], row["split"]) for row in rows] == [
        ("denet18_plus", 1, "test"),
        ("retinanet_r18", 1, "test"),
    ]
    assert "| retinanet_r18" in (tmp_path / "comparison.md").read_text()
    assert len(list(tmp_path.glob("*_time.svg"))) == 2

    again = json.loads(denet(*command, "--epochs", 1)[1])
    assert [row["minutes"] for row in again] == [row["minutes"] for row in rows]
    status, _, messages = denet(*command, "--epochs", 2)
    assert status == 2 and "other options" in messages


@pytest.mark.parametrize("second", ["retinanet_r19:1", "retinanet_r18", "retinanet_r18:soon"])
def test_a_mistake_in_any_model_stops_before_training(denet, shapes, tmp_path, second):
    models = "--model", "denet18_plus:1", "--model", second
    assert denet("compare", shapes, "--out", tmp_path, *models)[0] == 2
    assert not list(tmp_path.iterdir())
