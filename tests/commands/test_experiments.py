import json

import pytest
from small import SLIM

from denet_d2 import Predictor


def rows_of(denet, *arguments):
    status, output, messages = denet("experiment", *arguments, "--json")
    assert status == 0, messages
    return json.loads(output)


def test_more_rois_cover_more(denet, run, awkward, tmp_path):
    few, many = rows_of(denet, "rois", awkward, run, "--out", tmp_path, "--rois", 1, "--rois", 256)
    # One box cannot cover the several objects of an image.
    assert few["coverage"] < 50 < many["coverage"] and few["AP"] < many["AP"]
    assert many["AP"] == json.loads(denet("eval", run, awkward, "--json")[1])["AP"]
    assert len(list(tmp_path.glob("rois*.svg"))) == 3 and (tmp_path / "rois.md").exists()


def test_coverage_falls_with_iou_and_takes_an_rpn(denet, run, awkward, tmp_path):
    rpn = tmp_path / "r|pn"
    options = "--model", "faster_rcnn_r18", "--size", 96, "--epochs", 0.3, *SLIM
    assert denet("train", awkward, "--out", rpn, *options)[0] == 0
    ours, theirs = rows_of(denet, "coverage", awkward, run, rpn, "--out", tmp_path, "--rois", 30)
    assert ours["IoU 0.9"] < ours["IoU 0.5"] > theirs["IoU 0.5"]
    assert r"r\|pn" in (tmp_path / "coverage.md").read_text()


def test_each_set_of_loss_weights_reaches_its_run(denet, shapes, tmp_path):
    options = "--out", tmp_path, "--size", 96, "--epochs", 0.3, *SLIM
    (row,) = rows_of(denet, "losses", shapes, "--weights", "2,30,0.1", *options)
    assert rows_of(denet, "losses", shapes, "--weights", "2,30,0.1", *options) == [row]
    model = Predictor(tmp_path / "2-30-0.1", "cpu").model
    assert (row["λt"], model.proposal_generator.loss.weight) == (30, 30)
    assert model.roi_heads.predictor.loss_weights == (2, 0.1)
    assert denet("experiment", "losses", shapes, "--weights", "1;2", *options)[0] == 2


def test_svd_shrinks_the_file_and_a_high_rank_keeps_the_ap(denet, run, awkward, tmp_path):
    ranks = "--rank", 100, "--rank", 1, "--split", "train"
    full, high, low = rows_of(denet, "svd", awkward, run, "--out", tmp_path, *ranks)
    assert full["MB"] > high["MB"] > low["MB"]
    assert high["AP"] == pytest.approx(full["AP"], abs=2) and low["AP"] != high["AP"]
    assert (
        denet("experiment", "svd", awkward, tmp_path / "rank1.safetensors", "--out", tmp_path)[0]
        == 2
    )
