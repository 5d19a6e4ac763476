"""denet inspect, train, eval and demo."""

import html
import json
import re
import shutil
from dataclasses import replace

import pytest
import torch
from detectron2.structures import BoxMode
from PIL import Image
from small import NARROW

from denet_d2.checkpoint import read_info
from denet_d2.cli import commands
from denet_d2.engine import Trainer
from denet_d2.evaluation.scoring import Scores
from denet_d2.reports.history import read_history
from denet_d2.workflows import demo, validation
from denet_d2.workflows.evaluation import match_classes
from denet_d2.workflows.options import TrainingOptions
from denet_d2.workflows.plan import complete_options, pick_config, plan
from denet_d2.workflows.training import train

BRIEFLY = "--size", 96, "--epochs", 0.5, *NARROW
THREE, SEVEN = (["cat", "dog", "owl", "fox", "bee", "ant", "elk"][:n] for n in (3, 7))


def scores_of(denet, *args):
    status, output, _ = denet("eval", *args, "--json")
    assert status == 0
    return json.loads(output)


def squares(side, images, category=0):
    annotation = {
        "bbox": [0, 0, side, side],
        "bbox_mode": BoxMode.XYXY_ABS,
        "category_id": category,
    }
    return [{"height": 640, "width": 640, "annotations": [annotation]}] * images


def test_inspect(denet, awkward):
    classes = (awkward / "classes.txt").read_text(encoding="utf-8").splitlines()
    summary = json.loads(denet("inspect", awkward, "--json")[1])
    assert summary["classes"] == classes
    assert {name: s["images"] for name, s in summary["splits"].items()} == {
        "train": 24,
        "val": 6,
        "test": 5,
    }
    status, output, messages = denet("inspect", awkward, "--size", 96)
    assert status == 0 and all(name in output for name in classes) and "too small" in messages


def test_the_model_learns_and_the_best_one_is_kept(denet, run, awkward):
    assert scores_of(denet, run, awkward, "--split", "train")["AP50"] > 50
    aps = [row["AP"] for row in read_history(run) if "AP" in row]
    best = aps[-1] if aps[-1] > max(aps) - 3 else max(aps)  # 3 is chance, on six images
    assert scores_of(denet, run, awkward, "--split", "valid")["AP"] == pytest.approx(best, abs=0.1)
    assert scores_of(denet, run / "model.safetensors", awkward)["split"] == "test"


@pytest.mark.parametrize(("last", "kept"), [(10.0, [30]), (26.0, [30]), (27.0, [30, 27])])
def test_the_last_model_is_kept_unless_it_is_clearly_worse(
    denet, shapes, tmp_path, monkeypatch, last, kept
):
    score, aps, saved = validation.score_model, iter([30.0, last]), []

    def staged(*args):
        scores = score(*args)
        return Scores(scores.metrics | {"AP": next(aps)}, scores.class_ap, scores.images)

    save = Trainer.save_model
    monkeypatch.setattr(validation, "score_model", staged)
    monkeypatch.setattr(Trainer, "save_model", lambda *args: saved.append(save(*args)))
    status, output, _ = denet("train", shapes, "--out", tmp_path, *BRIEFLY)
    assert (
        status == 0 and f"AP {kept[-1]}.0" in output and len(saved) == len(kept) and not list(aps)
    )


def test_the_report_stands_alone_and_keeps_names_as_text(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "<b>shapes" not in page
    assert all(name in html.unescape(page) for name in [*read_info(run).classes, "<b>shapes"])
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    crops, worst = len(re.findall(r"<h3>\d+\. ", page)), page.count(" missed, ")
    assert len(links) == 3 + crops + 2 * (worst + 4) and 0 < crops <= 12 and 0 < worst <= 6
    assert all(link.startswith("data:image/") for link in links)


def test_eval_reads_the_current_labels_and_matches_classes_by_name(denet, run, awkward, tmp_path):
    data = shutil.copytree(awkward, tmp_path / "data")
    before = scores_of(denet, run, data)
    names = (data / "classes.txt").read_text(encoding="utf-8").splitlines()
    (data / "classes.txt").write_text("\n".join(names[::-1]), encoding="utf-8")
    assert scores_of(denet, run, data)["AP"] < before["AP"]
    for labels in data.glob("*/labels/*.txt"):
        rows = labels.read_text().splitlines()
        labels.write_text("\n".join(f"{2 - int(row[0])}{row[1:]}" for row in rows))
    assert scores_of(denet, run, data)["per_class"] == pytest.approx(before["per_class"])


def test_class_names_match_across_case_as_the_readers_join_them():
    assert match_classes(["Cat", "dog", "Dog", "owl"], ["dog", "cat"]) == [1, 0, 0, -1]
    assert match_classes(["A", "a", "B"], ["a", "A", "b"]) == [1, 0, -1]


def test_a_run_is_never_overwritten_and_resumes_with_its_options(denet, shapes, tmp_path):
    assert denet("train", shapes, "--out", tmp_path, "--resume", *BRIEFLY)[0] == 0
    model = (tmp_path / "model.safetensors").read_bytes()
    status, _, messages = denet("train", shapes, "--out", tmp_path, *BRIEFLY)
    assert status == 2 and "--resume" in messages
    assert (tmp_path / "model.safetensors").read_bytes() == model
    assert denet("train", shapes, "--out", tmp_path, "--resume", "--epochs", 1)[0] == 0
    assert torch.load(tmp_path / "model_final.pth")["iteration"] == 2
    assert read_info(tmp_path).cfg.INPUT.MIN_SIZE_TEST == 96


def test_fine_tuning_on_other_classes_without_a_validation_split(denet, run, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data", ignore=shutil.ignore_patterns("val", "test"))
    files = sorted(data.rglob("*"))
    status, _, messages = denet(
        "train", data, "--out", tmp_path / "out", "--model", run, "--epochs", 0.1
    )
    assert status == 0 and "2 images of train are held out" in messages
    info = read_info(tmp_path / "out")
    assert (info.classes, info.cfg.INPUT.MIN_SIZE_TEST) == (["box", "disc", "triangle"], 96)
    assert sorted(data.rglob("*")) == files


def test_eval_leaves_out_the_images_that_the_model_trained_on(denet, run, awkward, tmp_path):
    data = shutil.copytree(awkward, tmp_path / "moved", ignore=shutil.ignore_patterns("test"))
    shutil.copytree(data / "train", data / "val", dirs_exist_ok=True)
    shutil.rmtree(data / "train")
    assert scores_of(denet, run, data)["images"] == 6
    _, output, messages = denet("eval", run, data, "--split", "val", "--json")
    assert json.loads(output)["images"] == 30 and "trained on 24 images" in messages


def test_resuming_refuses_other_images_and_options(denet, run, awkward, tmp_path):
    data = shutil.copytree(awkward, tmp_path / "data", ignore=shutil.ignore_patterns("train0000*"))
    for arguments, words in [
        ([data], "other images"),
        ([awkward, "--size", 128], "another --size"),
        ([awkward, "SOLVER.IMS_PER_BATCH", 4], "IMS_PER_BATCH is 8"),
    ]:
        status, _, messages = denet("train", *arguments, "--out", run, "--resume")
        assert status == 2 and words in messages


def test_training_replaces_no_file_of_the_users(denet, shapes, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    before = sorted(shapes.iterdir())
    assert [denet("train", shapes, "--out", out, "--resume")[0] for out in (tmp_path, shapes)] == [
        2,
        2,
    ]
    assert (tmp_path / "config.yaml").read_text() == "mine" and sorted(shapes.iterdir()) == before


def test_a_config_file_keeps_its_schedule_and_a_model_file_does_not(run, tmp_path):
    (tmp_path / "mine.yaml").write_text("SOLVER: {IMS_PER_BATCH: 2, MAX_ITER: 50}")
    solver = plan(
        TrainingOptions(str(tmp_path / "mine.yaml"), 96), squares(100, 100), THREE, tmp_path
    ).SOLVER
    assert (solver.IMS_PER_BATCH, solver.MAX_ITER) == (2, 50)
    assert (
        plan(TrainingOptions(str(run), 96), squares(100, 9000), THREE, tmp_path).SOLVER.EPOCHS == 36
    )


@pytest.mark.parametrize("model", ["denet34_skip", "faster_rcnn_r18", "retinanet_r18"])
def test_other_models_work_in_every_command(denet, shapes, tmp_path, model):
    assert denet("train", shapes, "--out", tmp_path, "--model", model, *BRIEFLY)[0] == 0
    scores = scores_of(denet, tmp_path, shapes, "--split", "val")
    assert (scores["images"], list(scores["per_class"])) == (6, ["box", "disc", "triangle"])
    assert scores["AP"] == pytest.approx(read_history(tmp_path)[-1]["AP"], abs=1e-6)
    assert len(denet("predict", tmp_path, shapes / "test", "--json")[1].splitlines()) == 5


def test_the_demo_trains_scores_and_draws(denet, tmp_path, monkeypatch):
    brief = TrainingOptions(size=96, epochs=0.04, overrides=tuple(NARROW))
    monkeypatch.setattr(demo, "TrainingOptions", lambda **_: brief)
    status, output, _ = denet("demo", "--out", tmp_path)
    assert status == 0 and "triangle" in output and (tmp_path / "report.html").is_file()
    assert len(list((tmp_path / "detections").glob("*.jpg"))) == demo.PICTURES


def test_minutes_count_from_the_start_of_the_process(denet, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "STARTED", 1.0)
    status, _, messages = denet(
        "train", shapes, "--out", tmp_path, "--minutes", 60, "--size", 96, *NARROW
    )
    assert status == 2 and "no time to train" in messages


def test_the_report_draws_corners_on_a_photo_that_needs_no_border(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (data / "classes.txt").write_text("one\ntwo\nthree")
    for number in range(4):
        # At 96 px, its 64.4 rows round down to a multiple of 32.
        Image.effect_noise((960, 644), 50).save(data / f"{number}.jpg")
        (data / f"{number}.txt").write_text("0 0.5 0.5 0.4 0.4")
    train(data, tmp_path / "run", TrainingOptions(size=96, epochs=1, overrides=tuple(NARROW)))
    assert "proposals" in (tmp_path / "run/report.html").read_text()


def test_the_plan_follows_the_data_and_the_device(tmp_path):
    def planned(side, images, *overrides):
        options = complete_options(TrainingOptions(overrides=overrides), squares(side, images))
        cfg = plan(options, squares(side, images), SEVEN, tmp_path)
        assert (4 if side < 20 else 8) == cfg.MODEL.DENET.STRIDE
        baseline = plan(
            replace(options, model="faster_rcnn_r18"), squares(side, images), SEVEN, tmp_path
        )
        assert cfg.INPUT.AUGMENT == baseline.INPUT.AUGMENT
        assert (0.5 if side == 10 else 0) == cfg.INPUT.AUGMENT.MOSAIC
        assert cfg.MODEL.ROI_HEADS.NUM_CLASSES == 7
        return options.model, cfg.INPUT.MAX_SIZE_TEST, cfg.SOLVER.IMS_PER_BATCH, cfg.SOLVER.EPOCHS

    cpu, gpu = ("MODEL.DEVICE", "cpu"), ("MODEL.DEVICE", "cuda")
    assert planned(100, 200, *cpu) == ("denet18_plus", 320, 8, 60)
    assert planned(10, 5000, *cpu, "INPUT.SCALE", "0") == ("denet18_plus", 416, 8, 36)
    assert planned(11, 5000, *cpu) == ("denet18_plus", 960, 8, 36)  # a tile
    assert planned(100, 5000, *gpu) == ("denet34_plus", 512, 32, 36)
    assert planned(17, 5000, *gpu, "SOLVER.IMS_PER_BATCH", "4") == ("denet34_plus", 640, 4, 36)


def test_a_short_run_on_few_cores_takes_the_small_input(monkeypatch):
    monkeypatch.setattr("denet_d2.workflows.options.usable_cores", lambda: 2)
    options = TrainingOptions(scale=0, overrides=("MODEL.DEVICE", "cpu"))
    chosen = [complete_options(replace(options, minutes=m), squares(10, 9)) for m in (5, 10, None)]
    assert [one.size for one in chosen] == [320, 416, 416]


def test_a_short_run_takes_the_model_that_starts_warm(monkeypatch):
    monkeypatch.setattr("denet_d2.workflows.options.usable_cores", lambda: 2)
    short = TrainingOptions("denet18_plus", 320, minutes=5, overrides=("MODEL.DEVICE", "cpu"))
    cases = short, replace(short, minutes=10), replace(short, cold=True)
    chosen = [pick_config(options, squares(200, 20)) for options in cases]
    assert chosen == ["denet18_plus_fine", "denet18_plus", "denet18_plus"]


def test_a_dinov2_backbone_brings_its_model():
    overrides = "MODEL.DENET.BACKBONE", "timm/vit_base_patch14_dinov2.lvd142m"
    assert (
        complete_options(TrainingOptions(overrides=overrides), squares(99, 9)).model == "denet_vit"
    )


@pytest.mark.parametrize(
    ("category", "images", "overrides", "expected"),
    [
        (0, 90, (), (8, "ContextGrid", (1024, 512))),
        (1, 90, (), (4, "OffsetGrid", (256, 512))),
        (1, 5000, (), (4, "OffsetGrid", (256, 512))),
        (0, 90, ("MODEL.DENET.STRIDE", "4"), (4, "OffsetGrid", (256, 512))),
        (1, 90, ("MODEL.DENET.STRIDE", "8"), (8, "ContextGrid", (1024, 512))),
    ],
)
def test_a_rare_class_of_small_objects_gets_the_fine_stride(
    category, images, overrides, expected, tmp_path
):
    training = squares(200, images) + squares(40, 10, category) + squares(40, 1, 2)
    cfg = plan(TrainingOptions("denet18_plus", 320, overrides=overrides), training, THREE, tmp_path)
    denet = cfg.MODEL.DENET
    assert expected == (denet.STRIDE, denet.HEAD.GRID, denet.HEAD.FC_DIMS)
    assert cfg.INPUT.AUGMENT.MOSAIC == 0


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--model", "yolo"], "denet18_plus"),
        (["--size", 100], "multiple of 32"),
        (["--epochs", 0], "more than 0"),
        (["--epochs", 1, "--minutes", 1], "not both"),
        (["--train-split", "x"], "only: train, val, test"),
        (["SOLVER.LR", 1], "no setting SOLVER.LR"),
    ],
)
def test_a_mistake_exits_with_2_and_one_message(denet, shapes, tmp_path, args, words):
    status, output, messages = denet("train", shapes, "--out", tmp_path, *args)
    assert (status, output) == (2, "") and words in messages.splitlines()[-1]
