"""The shipped detectors, and how `denet train` starts from them. These download two backbones."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from small import SLIM

import denet_d2
from denet_d2.checkpoint import read_info
from denet_d2.checkpoint.model_file import read_description
from denet_d2.checkpoint.pretrained import download
from denet_d2.checkpoint.starters import STARTERS, shipped_file, starter_description, starter_file
from denet_d2.data import load_dataset
from denet_d2.errors import UserError
from denet_d2.workflows import start
from denet_d2.workflows.options import TrainingOptions
from denet_d2.workflows.plan import complete_options, plan

ON_CPU = "MODEL.DEVICE", "cpu"
RESNET = "timm/resnet18.tv_in1k"
KNOWN = 5011 + 5008  # VOC2007 trainval by name, and by content, in which three are copies


def go_offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)


def test_the_files_are_small_and_hold_no_frozen_tensor():
    assert sum(shipped_file(name).stat().st_size for name in STARTERS) <= 25e6
    for name in STARTERS:
        description, tensors = starter_description(name), load_file(shipped_file(name))
        assert (len(description["classes"]), len(description["trained_on"])) == (20, KNOWN)
        assert {tensor.dtype for tensor in tensors.values() if tensor.dim() > 1} == {torch.half}
        if frozen := description.get("frozen"):
            assert not any(key.startswith(frozen["prefix"]) for key in tensors)


@pytest.mark.parametrize("name", STARTERS)
def test_each_finds_the_train_in_a_test_photo(denet, real_data, name):
    dataset = load_dataset(real_data / "VOC2007")
    train = dataset.classes.index("train")
    record = next(
        record
        for record in dataset.splits["test"]
        if [one["category_id"] for one in record["annotations"]] == [train]
    )
    status, output, _ = denet("predict", name, record["file_name"], "--json", "--threshold", 0)
    assert status == 0 and json.loads(output)["labels"][0] == "train"


def test_a_local_backbone_serves_offline_and_is_checked(tmp_path, monkeypatch):
    tensors, local = download(RESNET).read_bytes(), tmp_path / "resnet18.tv_in1k.safetensors"
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    go_offline(monkeypatch)
    with pytest.raises(UserError, match="DENET_BACKBONES"):
        starter_file("starter_r18")
    monkeypatch.setenv("DENET_BACKBONES", str(tmp_path))
    save_file({"conv1.weight": torch.ones(1)}, local)
    with pytest.raises(UserError, match="SHA-256"):
        starter_file("starter_r18")
    local.write_bytes(tensors)
    whole = load_file(starter_file("starter_r18"))
    assert whole["backbone.bottom_up.stem.conv1.weight"].equal(load_file(local)["conv1.weight"])


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path / "file")
    monkeypatch.chdir(shipped_file("starter_r18").parent)
    assert "frozen" not in read_description(read_info("starter_r18.safetensors").cfg.MODEL.WEIGHTS)


def test_a_copy_of_a_shipped_file_loads(tmp_path):
    copy = shutil.copyfile(shipped_file("starter_r18"), tmp_path / "copy.safetensors")
    assert denet_d2.Predictor(copy).info == denet_d2.Predictor("starter_r18").info


def test_a_users_run_keeps_its_name(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "starter_nano").mkdir()
    assert len(read_info("starter_nano").classes) == 20
    (tmp_path / "starter_nano/model.safetensors").symlink_to(run / "model.safetensors")
    assert len(read_info("starter_nano").classes) == 3


def test_a_warm_run_writes_a_whole_model_that_remembers_the_starters_images(shapes, tmp_path):
    frozen = {"SOLVER.BASE_LR": 0, "MODEL.BACKBONE.FREEZE_AT": 5}
    model = denet_d2.train(
        shapes, tmp_path, model="starter_r18", size=96, epochs=0.1, settings=frozen
    ).model_file
    tensors, first = load_file(model), load_file(starter_file("starter_r18"))
    for key in ("backbone.stages.0.conv.weight", "backbone.bottom_up.res5.1.conv2.weight"):
        assert tensors[key].equal(first[key].float())
    with pytest.raises(UserError, match="without --cold"):
        denet_d2.train(shapes, tmp_path, model="starter_r18", resume=True, cold=True)
    description = read_description(model)
    assert "SEED" not in description["config"]  # the recipe of the shipped file is not inherited
    assert "frozen" not in description and len(description["trained_on"]) == KNOWN + 24


@pytest.mark.parametrize(
    ("given", "weights"),
    [
        ({}, "starter_nano"),
        ({"overrides": ("SOLVER.BASE_LR", "0.1", "MODEL.DEVICE", "cpu")}, "starter_nano"),
        ({"overrides": ("MODEL.DENET.HEAD.NMS_CANDIDATES", "500")}, "starter_nano"),
        ({"cold": True}, "hf://"),
        ({"overrides": ("MODEL.DENET.STRIDE", "16")}, "hf://"),
        ({"overrides": ("MODEL.DENET.HEAD.FC_DIMS", "(8,)")}, "hf://"),
        ({"overrides": ("MODEL.WEIGHTS", "mine.pth")}, "mine.pth"),
    ],
)
def test_the_start_is_warm_unless_the_user_says_otherwise(shapes, tmp_path, given, weights):
    dataset = load_dataset(shapes)
    options = complete_options(TrainingOptions("denet_nano", **given), dataset.splits["train"])
    cfg = plan(options, dataset.splits["train"], dataset.classes, tmp_path)
    assert weights in cfg.MODEL.WEIGHTS


def test_the_start_is_cold_if_it_knows_a_validation_image(real_data, tmp_path):
    splits, options = load_dataset(real_data / "VOC2007").splits, TrainingOptions("denet_nano")
    unseen, seen = splits["test"][:5], splits["trainval"][:1]
    assert not start.keep_validation_unseen(options, "denet_nano", unseen).cold
    assert start.keep_validation_unseen(options, "denet_nano", unseen + seen).cold
    Image.open(seen[0]["file_name"]).save(copy := tmp_path / Path(seen[0]["file_name"]).name)
    assert start.keep_validation_unseen(
        options, "denet_nano", [seen[0] | {"file_name": str(copy)}]
    ).cold


@pytest.mark.parametrize(
    ("data", "given", "model"),
    [
        ("coco", {}, "denet_vit"),
        ("bccd", {}, "denet18_plus"),
        ("coco", {"minutes": 0.01, "cold": True, "overrides": ON_CPU}, "denet18_plus"),
        ("coco", {"scale": 1}, "denet18_plus"),
        ("coco", {"overrides": tuple(SLIM)}, "denet18_plus"),
    ],
)
def test_everyday_photos_get_the_transformer(real_data, data, given, model):
    training = load_dataset(real_data / data).splits["train"]
    options = TrainingOptions("denet18_plus", 320, **given)
    assert start.choose_backbone(options, training, []).model == model


def test_the_resnet_stays_if_the_transformer_cannot_be_had(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(start, "familiar_share", lambda _: 1)
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    go_offline(monkeypatch)
    assert start.choose_backbone(TrainingOptions("denet18_plus"), [], []).model == "denet18_plus"
    assert "DENET_BACKBONES" in caplog.text
