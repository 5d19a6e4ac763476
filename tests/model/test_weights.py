"""ImageNet weights, model files and strict loading."""

import json
import os
import pickle
from collections import OrderedDict

import pytest
import torch
import torchvision
from detectron2.checkpoint import DetectionCheckpointer
from safetensors.torch import load_file, save_file
from small import SLIM, assert_same_detections, lively_model, sample, small_config

from denet_d2.checkpoint import ModelInfo, load_weights, read_info, save_model
from denet_d2.checkpoint.class_layers import CLASS_LAYERS
from denet_d2.checkpoint.model_file import describe, read_description
from denet_d2.checkpoint.pretrained import download, hub_name
from denet_d2.checkpoint.reading import read_weights
from denet_d2.data.catalog import _with_proposals
from denet_d2.errors import UserError
from denet_d2.modeling.build import build_detector

CLASSES = ["a", "b", "c"]


def random_resnet(depth):
    torch.manual_seed(0)
    resnet = getattr(torchvision.models, f"resnet{depth}")(zero_init_residual=True)
    for name, tensor in resnet.state_dict().items():
        if tensor.dim() == 1:
            tensor += torch.rand_like(tensor) / (1 if "var" in name else 5)
    return resnet.eval()


def detector(depth=18, *overrides, name="denet34_skip"):
    width = "64" if depth < 50 else "256"
    resnet = "MODEL.RESNETS.DEPTH", str(depth), "MODEL.RESNETS.RES2_OUT_CHANNELS", width
    return build_detector(small_config(name, *resnet, *overrides)).eval()


@torch.no_grad()
def assert_same_features(model, resnet):
    pixels = torch.randn(1, 3, 64, 96)
    expected = torch.nn.Sequential(*list(resnet.children())[:-2])(pixels)
    assert expected.std() > 0.01
    actual = model.backbone.bottom_up(pixels)["res5"]
    torch.testing.assert_close(actual, expected, atol=1e-4 * expected.max().item(), rtol=0)


@pytest.mark.parametrize(("depth", "suffix"), [(34, "pth"), (101, "pth"), (50, "safetensors")])
def test_a_local_resnet_gives_torchvisions_features(tmp_path, depth, suffix):
    resnet, model, path = random_resnet(depth), detector(depth), tmp_path / f"resnet.{suffix}"
    (torch.save if suffix == "pth" else save_file)(resnet.state_dict(), path)
    load_weights(model, str(path), CLASSES, for_training=True)
    assert_same_features(model, resnet)


def test_a_resnet_inside_another_librarys_checkpoint_loads(tmp_path):
    resnet, model = random_resnet(18), detector()
    wrapped = {f"module.{name}": tensor for name, tensor in resnet.state_dict().items()}
    torch.save({"state_dict": wrapped, "epoch": 3}, tmp_path / "timm.pth")
    load_weights(model, str(tmp_path / "timm.pth"), CLASSES, for_training=True)
    assert_same_features(model, resnet)
    torch.save({"net": wrapped, "epoch": 3}, tmp_path / "other.pth")
    with pytest.raises(UserError, match="neither a state dict"):
        load_weights(model, str(tmp_path / "other.pth"), CLASSES, for_training=True)


@pytest.fixture(scope="module")
def hub_resnet():
    try:
        path = download("timm/resnet18.tv_in1k")
    except UserError as error:
        pytest.skip(str(error))
    resnet = torchvision.models.resnet18().eval()
    resnet.load_state_dict(load_file(path))
    return resnet


@pytest.mark.parametrize("name", ["denet18_plus", "faster_rcnn_r18", "retinanet_r18"])
def test_hub_weights_load_by_name(hub_resnet, name):
    model = detector(name=name)
    load_weights(model, "timm/resnet18.tv_in1k", CLASSES, for_training=True)
    assert_same_features(model, hub_resnet)


def test_detectron2s_checkpointer_loads_hub_weights(hub_resnet, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    model = detector()
    DetectionCheckpointer(model).load("hf://timm/resnet18.tv_in1k")
    assert_same_features(model, hub_resnet)


def test_paths_are_not_taken_for_hub_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights").mkdir()
    assert not any(map(hub_name, ["output/model_final.pth", "weights/r34", "/a/b", "a/b/c", "./a"]))


def test_an_unreachable_hub_says_what_to_put_where(monkeypatch):
    def unreachable(*args):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(UserError, match=r"timm/resnet101.tv_in1k/resolve.*MODEL.WEIGHTS"):
        load_weights(detector(), "hf://timm/resnet101.tv_in1k", CLASSES, for_training=True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.pop("layer3.0.conv1.weight"), "1 missing.*res4.0.conv1.weight"),
        (lambda t: t.pop("bn1.running_var"), "1 missing.*stem.conv1.norm.running_var"),
        (lambda t: t.update({"conv1.weight": torch.ones(64, 1, 7, 7)}), "1 of another shape"),
        (lambda t: t.update(random_resnet(34).state_dict()), "unused.*res2.2"),
    ],
)
def test_a_resnet_that_does_not_fit_is_an_error(tmp_path, change, words):
    tensors = random_resnet(18).state_dict()
    change(tensors)
    torch.save(tensors, tmp_path / "resnet.pth")
    model = detector(18, "MODEL.BACKBONE.FREEZE_AT", "2")
    with pytest.raises(UserError, match=words):
        load_weights(model, str(tmp_path / "resnet.pth"), CLASSES, for_training=True)


def test_settings_that_would_spoil_imagenet_features_are_errors(tmp_path):
    path = str(tmp_path / "resnet.pth")
    torch.save(random_resnet(50).state_dict(), path)
    for key, value in [("MODEL.RESNETS.STRIDE_IN_1X1", "True"), ("MODEL.PIXEL_STD", "[1.,1.,1.]")]:
        with pytest.raises(UserError, match=key):
            load_weights(detector(50, key, value), path, CLASSES, for_training=True)
    with pytest.raises(UserError, match="not a trained detector"):
        load_weights(detector(50), path, CLASSES)


@pytest.fixture(params=["denet34_skip", "denet18_plus", "faster_rcnn_r18", "retinanet_r18"])
def saved(request, tmp_path):
    cfg = small_config(
        request.param, "OUTPUT_DIR", "/home/private", "MODEL.WEIGHTS", "/home/private"
    )
    model, path = lively_model(cfg), tmp_path / "model.safetensors"
    save_model(path, model, ModelInfo(cfg, CLASSES, 0.25))
    return cfg, model, path


def test_a_model_file_rebuilds_the_model_and_holds_no_paths(saved):
    cfg, model, path = saved
    info = read_info(path.parent)
    assert (info.classes, info.threshold) == (CLASSES, 0.25)
    assert (info.cfg.MODEL.DENET, info.cfg.INPUT) == (cfg.MODEL.DENET, cfg.INPUT)
    assert "private" not in json.dumps(read_description(path))
    info.cfg.MODEL.DEVICE = "cpu"
    rebuilt = build_detector(info.cfg)
    load_weights(rebuilt, info.cfg.MODEL.WEIGHTS, CLASSES)
    torch.testing.assert_close(rebuilt.state_dict(), model.state_dict(), atol=0, rtol=0)


def tuned_to(classes, name, folder):
    """A model of CLASSES, and one that starts from it."""
    uncut = "MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0", "MODEL.RETINANET.SCORE_THRESH_TEST", "0"
    model = lively_model(cfg := small_config(name, *SLIM, *uncut, "TEST.DETECTIONS_PER_IMAGE", "9"))
    for key, tensor in model.state_dict().items():
        if CLASS_LAYERS.search(key):
            tensor.normal_(0, 0.1)
    save_model(path := folder / "model.safetensors", model, ModelInfo(cfg, CLASSES))
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = cfg.MODEL.RETINANET.NUM_CLASSES = len(classes)
    tuned = build_detector(cfg).eval()
    with pytest.raises(UserError, match="other classes"):
        load_weights(tuned, str(path), classes)
    load_weights(tuned, str(path), classes, for_training=True)
    return model, tuned


LAYOUTS = ["denet34_skip", "faster_rcnn_r18", "retinanet_r18", "denet18_mask", "corner_cascade_r18"]


@pytest.mark.parametrize("name", LAYOUTS)
@torch.no_grad()
def test_classes_in_another_order_find_the_same(name, tmp_path):
    models = tuned_to(["c", "a", "b"], name, tmp_path)
    expected, actual = (model([sample(64, 64)])[0]["instances"] for model in models)
    actual.pred_classes = torch.tensor([2, 0, 1])[actual.pred_classes]
    assert_same_detections(actual, expected)
    assert not expected.has("pred_masks") or actual.pred_masks.equal(expected.pred_masks)


@pytest.mark.parametrize("name", ["denet18_plus_fine", "denet34_skip"])
@torch.no_grad()
def test_a_new_class_starts_as_the_mean_of_the_known_ones(name, tmp_path):
    def logits(model):
        features = model.backbone(model.preprocess_image([sample(64, 64)]).tensor)
        return model.roi_heads.predict(features, torch.tensor([[[3.0, 5, 40, 61]]])).logits[0, 0]

    old, new = map(logits, tuned_to(["x", "c"], name, tmp_path))
    torch.testing.assert_close(new, torch.stack([old[:3].mean(), old[2], *old[3:]]))


@pytest.mark.parametrize("classes", [["b"], ["a", "b", "c", "d"]], ids=len)
@pytest.mark.parametrize("name", LAYOUTS[1:])
def test_stock_layers_take_any_number_of_classes(name, classes, tmp_path):
    old, new = (model.state_dict() for model in tuned_to(classes, name, tmp_path))
    for key, tensor in new.items():
        is_known = torch.isin(tensor, old[key]).float().mean()
        assert is_known >= (0.75 if CLASS_LAYERS.search(key) else 1)


def test_weights_that_name_no_classes_get_new_class_layers(tmp_path, caplog):
    model = lively_model(cfg := small_config("denet18_plus", *SLIM))
    torch.save(model.state_dict(), path := tmp_path / "model.pth")
    cfg.MODEL.ROI_HEADS.NUM_CLASSES = 1
    load_weights(tuned := build_detector(cfg), str(path), ["x"], for_training=True)
    assert not tuned.roi_heads.predictor.class_logits.weight.any()
    assert "start afresh" in caplog.text


@pytest.mark.parametrize("suffix", ["pth", "safetensors"])
def test_a_truncated_file_is_an_error(tmp_path, suffix):
    path = tmp_path / f"resnet.{suffix}"
    (torch.save if suffix == "pth" else save_file)({"layer1.x": torch.ones(1000)}, path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UserError, match="damaged"):
        load_weights(detector(), str(path), CLASSES, for_training=True)


def test_a_newer_format_is_refused(tmp_path):
    save_file({}, tmp_path / "model.safetensors", {"denet_d2": '{"format_version": 99}'})
    with pytest.raises(UserError, match="Upgrade"):
        read_info(tmp_path)


def zeroed(path, start, end):
    content = bytearray(path.read_bytes())
    content[start:end] = bytes(len(content[start:end]))
    path.write_bytes(content)


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_file_with_zeroed_tensors_is_refused(tmp_path, version):
    cfg, path = small_config("denet18_plus", *SLIM), tmp_path / "model.safetensors"
    model = lively_model(cfg)
    save_model(path, model, ModelInfo(cfg, CLASSES))
    if version == 1:
        description = read_description(path) | {"format_version": 1}
        del description["crc32"]
        save_file(load_file(path), path, {"denet_d2": json.dumps(description)})
    load_weights(model, str(path), CLASSES)
    zeroed(path, -path.stat().st_size * 3 // 4 if version == 1 else -100, None)
    with pytest.raises(UserError, match=r"tensors in .* are damaged"):
        load_weights(model, str(path), CLASSES)


@pytest.mark.parametrize(
    "change",
    [
        "{",
        "[" * 9999,
        "[]",
        {"classes": 3},
        {"classes": []},
        {"threshold": "x"},
        {"config": 1},
        {"format_version": "1"},
        {"config": {"MODEL": 5}},
        {"trained_on": None},
    ],
    ids=range(10),
)
def test_a_faulty_description_gives_a_message(tmp_path, change):
    sound = describe(ModelInfo(small_config("denet34"), CLASSES))
    text = change if isinstance(change, str) else json.dumps(sound | change)
    save_file({}, tmp_path / "model.safetensors", {"denet_d2": text})
    with pytest.raises(UserError, match=r"description in .* is damaged"):
        read_info(tmp_path)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_file_of_weights_or_proposals_runs_code(tmp_path):
    content = {"model": {"x": MakesAFolder(tmp_path / "made")}, "__author__": "x"}
    (tmp_path / "w.pkl").write_bytes(pickle.dumps(content))
    torch.save(content, tmp_path / "w.pth")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "whole.pth")
    for name in ("w.pkl", "w.pth", "whole.pth"):
        with pytest.raises(UserError, match="holds Python objects"):
            read_weights(str(tmp_path / name))
    with pytest.raises(UserError, match="only arrays and plain values"):
        _with_proposals("mine", [], str(tmp_path / "w.pkl"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_of_the_model_zoos_kind_loads(tmp_path, protocol):
    cfg = small_config("faster_rcnn_r18", *SLIM)
    source, model = lively_model(cfg), build_detector(cfg)
    arrays = OrderedDict((name, tensor.numpy()) for name, tensor in source.state_dict().items())
    (tmp_path / "w.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "x"}, protocol))
    load_weights(model, str(tmp_path / "w.pkl"), CLASSES)
    torch.testing.assert_close(model.state_dict(), source.state_dict())


@pytest.mark.parametrize("content", [torch.ones(2), [1, 2], {"model": "resnet"}], ids=range(3))
def test_a_sound_file_of_another_kind_is_not_called_damaged(tmp_path, content):
    torch.save(content, tmp_path / "w.pth")
    with pytest.raises(UserError, match="neither a state dict"):
        read_weights(str(tmp_path / "w.pth"))
