"""docs/swaps.md, run as it is written, but on a few small images."""

import json
import math
import pickle
import re
import shlex

import pytest
import torch
from small import ROOT, SLIM, SMALL_INPUT, lively_model

from denet_d2.config import load_config

PAGE = (ROOT / "docs/swaps.md").read_text(encoding="utf-8")
SHORT = [*SLIM, *SMALL_INPUT, "SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2, "SEED", 0]
SHORT += ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0.0", "TEST.DETECTIONS_PER_IMAGE", 10]


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_page_runs_every_hybrid():
    hybrids = [path.name for path in (ROOT / "configs/hybrids").iterdir()]
    assert len(hybrids) >= 10 and all(name in "".join(blocks("sh")) for name in hybrids)


@pytest.mark.parametrize(
    "block", blocks("sh"), ids=lambda block: re.findall(r"(\w+)\.yaml", block)[-1]
)
def test_each_pipeline_trains_and_evaluates(fork, block, tmp_path):
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    for line in block.splitlines():
        _, script, flag, config, *settings = shlex.split(line, comments=True)
        status, log = fork(ROOT / script, flag, config, *SHORT, *settings, folder=tmp_path)
        assert status == 0, log
        name = config.split("/")[-1].removesuffix(".yaml")
        last = json.loads((tmp_path / f"output/{name}/metrics.json").read_text().splitlines()[-1])
        assert math.isfinite(last["total_loss"]) and last["total_loss"] > 0
        expected = {
            "denet18_mask_coco": {"loss_mask", "segm/AP", "loss_class_map"},
            "corner_keypoint_r18_coco": {"loss_keypoint", "keypoints/AP", "loss_corner"},
            "corner_cascade_r18_coco": {"loss_cls_stage2", "bbox/AP", "loss_corner"},
            "corner_proposals_r18_coco": {"coco_2017_val/box_proposals/AR@100", "loss_corner"},
        }
        assert expected.get(name, {"bbox/AP", "loss_cls"}) <= set(last)
    for file in tmp_path.glob("output/*/inference/*/box_proposals.pkl"):
        stored = pickle.loads(file.read_bytes())
        assert stored["ids"] == [1, 2, 3] and max(b.max(initial=0) for b in stored["boxes"]) > 96


@pytest.mark.parametrize("number", range(len(blocks("python"))))
def test_each_script_runs(fork, number, tmp_path):
    script = blocks("python")[number]
    (tmp_path / "script.py").write_text(script)
    # Detectron2's cosine schedule gives a rate of 0 to a run that is all warm-up.
    settings = *SHORT, "SOLVER.WARMUP_ITERS", 1, "OUTPUT_DIR", "out"
    status, log = fork("script.py", *settings, folder=tmp_path)
    assert status == 0, log
    if "Trainer" in script:
        weights = torch.load(tmp_path / "out/model_final.pth")["model"]
        # It starts at zero.
        assert weights["proposal_generator.head.outputs.weight"].abs().sum() > 0


def test_results_files_for_the_test_servers(fork, tmp_path):
    def write_results(config, dataset):
        data = "DATASETS.TEST", f"('{dataset}',)"
        out = tmp_path / dataset
        status, log = fork(
            ROOT / "train_net.py",
            "--config-file",
            config,
            "--eval-only",
            *SHORT,
            *data,
            "MODEL.WEIGHTS",
            weights_for(config),
            "OUTPUT_DIR",
            out,
        )
        assert status == 0, log
        return out / "inference" / dataset

    def weights_for(config):
        torch.save(
            {"model": lively_model(load_config(config, SHORT)).state_dict()}, tmp_path / "w.pth"
        )
        return tmp_path / "w.pth"

    folder = write_results("denet18_plus_coco.yaml", "coco_2017_test-dev")
    results = json.loads((folder / "coco_instances_results.json").read_text())
    assert {result["image_id"] for result in results} == {1, 2, 3}
    assert set(results[0]) == {"image_id", "category_id", "bbox", "score"}

    folder = write_results("denet18_plus_voc.yaml", "denet_voc_2012_test") / "results/VOC2012/Main"
    assert len(list(folder.iterdir())) == 20 and (folder / "comp4_det_test_cat.txt").exists()
    lines = [line.split() for file in folder.iterdir() for line in file.read_text().splitlines()]
    assert len(lines) == 20 and {line[0] for line in lines} == {"test0000", "test0001"}
    assert all(len(line) == 6 and min(map(float, line[2:])) >= 1 for line in lines)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("baselines/fast_rcnn_r18_coco.yaml", "Evaluating a ProposalNetwork"),
        ("hybrids/denet18_mask_coco.yaml", '"segmentation" for every object'),
    ],
)
def test_missing_labels_give_one_message(fork, shapes, tmp_path, config, words):
    data = "--register", "mine", shapes, "DATASETS.TRAIN", "('mine_train',)"
    status, log = fork(ROOT / "train_net.py", "--config-file", config, *data, folder=tmp_path)
    assert status == 2 and words in log and "Traceback" not in log


def test_the_commands_train_score_and_predict_masks(denet, mini_sets, tmp_path):
    data, every = mini_sets / "coco", ("MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0.0")
    options = "--out", tmp_path, "--size", 96, "--epochs", 1, *SLIM, *every, "SEED", 0
    status, _, messages = denet("train", data, "--model", "fast_rcnn_r18", *options)
    assert status == 2 and "train_net.py" in messages
    few = "TEST.DETECTIONS_PER_IMAGE", 5
    assert denet("train", data, "--model", "denet18_mask", *options, *few)[0] == 0
    assert "APmask" in json.loads(denet("eval", tmp_path, data, "--json")[1])
    image = data / "val2017/val0000.jpg"
    drawn = "--threshold", 0, "--json", "--out", tmp_path / "drawn"
    row = json.loads(denet("predict", tmp_path, image, *drawn)[1])
    assert [mask["size"] for mask in row["masks"]] == [[240, 320]] * 5
