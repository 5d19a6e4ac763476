import copy
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest.mock import Mock

import cv2
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from small import ROOT, assert_same_detections, lively_model, small_config

from denet_d2 import Predictor
from denet_d2.checkpoint import ModelInfo, load_detector, read_info, save_model
from denet_d2.errors import UserError
from denet_d2.export.agreement import agreement
from denet_d2.inference.exported import OpenvinoSession
from denet_d2.inference.runtimes import import_extra
from denet_d2.modeling.build import build_detector
from denet_d2.workflows import exporting


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    return exporting.export_model(run, tmp_path_factory.mktemp("onnx") / "model", format="onnx")


@pytest.fixture
def traced(exported, monkeypatch):
    """The graph of `run`, which further exports take in place of tracing it again."""
    graph = onnx.load(exported)
    del graph.metadata_props[:]
    monkeypatch.setattr(exporting, "to_onnx", lambda *args: copy.deepcopy(graph))
    return graph.graph


@pytest.fixture(scope="module")
def of_mixed_shapes(awkward, tmp_path_factory):
    folder = shutil.copytree(awkward, tmp_path_factory.mktemp("mixed") / "shapes")
    for photo, shape in zip(
        sorted(folder.glob("train/*/*.jpg")), [(320, 180), (150, 320)], strict=False
    ):
        cv2.imwrite(photo, cv2.resize(cv2.imread(photo), shape))
    return folder


def ap_of(denet, model, data):
    return json.loads(denet("eval", model, data, "--split", "train", "--json")[1])["AP"]


def test_onnx_has_standard_operators_and_scores_as_the_original(denet, run, exported, awkward):
    graph = onnx.load(exported)
    onnx.checker.check_model(graph)
    assert {node.domain for node in graph.graph.node} == {""} and not graph.functions
    assert str(ROOT).encode() not in exported.read_bytes()
    assert ap_of(denet, exported, awkward) == pytest.approx(ap_of(denet, run, awkward), abs=0.05)


def test_the_graph_suits_tensorrt_and_blanks_the_rows_past_count(exported, shapes):
    model = onnx.load(exported)
    graph = model.graph
    assert {node.op_type for node in graph.node if "image" in node.input} <= {"Cast", "Shape"}
    assert [output.name for output in graph.output] == ["boxes", "scores", "classes", "count"]
    nms = next(node for node in graph.node if node.op_type == "NonMaxSuppression")
    graph.output.append(onnx.ValueInfoProto(name=nms.input[0]))
    session = import_extra("onnxruntime").InferenceSession(model.SerializeToString())
    image = cv2.resize(cv2.imread(shapes / "train/images/train0000.jpg"), (32, 32))
    inputs = {"image": image, "size": np.float32([32, 32])}
    boxes, scores, classes, count, suppressed = session.run(None, inputs)
    assert suppressed.max() <= 32  # no class is moved to where float16 is coarse
    assert 0 < count < len(scores) and scores[:count].all()
    assert not boxes[count:].any() and not scores[count:].any() and {*classes[count:]} == {-1}


@pytest.mark.parametrize("shape", [(96, 96), (20, 96), (96, 50), (96, 14)])
def test_one_graph_serves_every_shape(run, exported, shapes, shape):
    photo = cv2.resize(cv2.imread(shapes / "train/images/train0000.jpg"), shape)
    found = [Predictor(path, "cpu", 0)(photo) for path in (exported, run)]
    assert_same_detections(found[0][:3], found[1][:3], 0.05)


def test_square_fixes_the_shape_and_the_first_format_still_runs(denet, run, shapes, tmp_path):
    assert denet("export", run, "--out", tmp_path, "--square")[0] == 0
    graph, photo = onnx.load(tmp_path / "model.onnx"), shapes / "train/images/train0000.jpg"
    assert [axis.dim_value for axis in graph.graph.input[0].type.tensor_type.shape.dim] == [
        96,
        96,
        3,
    ]
    about = json.loads(graph.metadata_props[0].value)
    del about["input_step"], about["config"]["TEST"]["PAD_TO_SQUARE"]
    graph.metadata_props[0].value = json.dumps(about)
    onnx.save(graph, tmp_path / "first.onnx")
    flat = cv2.resize(cv2.imread(photo), (96, 50))
    found = [Predictor(tmp_path / name, threshold=0)(flat) for name in ("first.onnx", "model.onnx")]
    assert_same_detections(*found)


@pytest.mark.parametrize("value_range", [(), (1000, 5080)], ids=["8 bits", "16 bits"])
def test_the_docs_example_runs_without_torch(run, traced, shapes, tmp_path, value_range):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)[1]
    info = read_info(run)
    model = load_detector(info)
    info.cfg.INPUT.VALUE_RANGE = value_range
    save_model(tmp_path / "model.safetensors", model, info)
    exported = exporting.export_model(tmp_path, tmp_path, format="onnx")
    photo = cv2.imread(shapes / "train/images/train0000.jpg")[:200]
    cv2.imwrite(tmp_path / "photo.png", photo * np.uint16(16) + 1000 if value_range else photo)
    block = "import sys; sys.modules.update(torch=None, denet_d2=None)\n"
    lines = subprocess.check_output(
        [sys.executable, "-c", block + example], cwd=exported.parent, text=True
    )
    predictor = Predictor(run, "cpu")
    expected = predictor(photo)
    boxes = [json.loads(line[line.rindex("[") :]) for line in lines.splitlines()]
    # The example's plain resize gives slightly other pixels than ours.
    distances = np.abs(np.array(boxes)[:, None] - expected.pred_boxes.tensor.numpy()).max(2)
    assert distances[0].min() < 4
    assert lines.startswith(predictor.classes[expected.pred_classes[distances[0].argmin()]])


@pytest.mark.parametrize(
    ("int8", "winograd", "loss"),
    [(False, False, 3), (False, True, 3), (True, True, 6), (True, False, 6)],
)
def test_openvino_scores_nearly_as_the_original(
    denet, run, traced, awkward, of_mixed_shapes, tmp_path, int8, winograd, loss
):
    options = ["--int8", of_mixed_shapes] if int8 else []
    options.append("--winograd" if winograd else "--no-winograd")
    status, output, _ = denet("export", run, "--format", "openvino", "--out", tmp_path, *options)
    assert (status, output.strip()) == (0, str(tmp_path / "model.xml"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.bin", "model.xml"]
    predictor, photos = (
        Predictor(tmp_path / "model.xml", threshold=0),
        [*awkward.glob("train/*/*.jpg")],
    )
    assert (predictor.detector.precision == "int8") == int8
    assert (', 1, 3"' in (tmp_path / "model.xml").read_text()) == winograd  # a kernel's shape
    assert 'name="DisablePrecisionConversion"' in (tmp_path / "model.xml").read_text()
    with ThreadPoolExecutor(4) as pool:
        for threaded, alone in zip(
            list(pool.map(predictor, photos)), predictor(photos), strict=True
        ):
            assert_same_detections(threaded, alone)
    # More shapes than are compiled for one by one.
    original = Predictor(run, "cpu", 0)
    for crop in [np.s_[:100], np.s_[:, :80], np.s_[:200], np.s_[:, :150]]:
        crops = [cv2.imread(photo)[crop] for photo in photos[:6]]
        assert agreement(original(crops), predictor(crops), 0.7, 0.15).float().mean() > 0.5
    assert ap_of(denet, tmp_path / "model.xml", awkward) > ap_of(denet, run, awkward) - loss


def test_only_the_first_shapes_and_the_frequent_ones_are_compiled_for(monkeypatch):
    core, model = Mock(), Mock()
    monkeypatch.setattr("denet_d2.inference.runtimes.openvino_core", lambda: core)
    session = OpenvinoSession(model)

    def compiled_after(heights):
        for height in heights:
            session._request_for((height, 96, 3))
        return [call.args[0]["image"][0] for call in model.clone().reshape.call_args_list]

    assert compiled_after([1, 2, 3, 4, 1] + [5] * 99) == [1, 2]
    assert compiled_after([5, 5]) == [1, 2, 5]
    assert compiled_after([6, 7, 8] * 200) == [1, 2, 5, 6, 7]
    assert core.compile_model.call_count == 6


def test_a_signal_is_safe_after_openvino_predictors_are_freed(run, traced, tmp_path):
    path = exporting.export_model(run, tmp_path, format="openvino")
    program = f"""
import gc, os, signal
from denet_d2 import Predictor
first, second = Predictor({str(path)!r}), Predictor({str(path)!r})
del first, second
gc.collect()
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
os.kill(os.getpid(), signal.SIGTERM)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "handled\n"


def test_the_papers_model_exports_with_its_whole_search(shapes, tmp_path):
    cfg = small_config("denet34_skip", "TEST.DETECTIONS_PER_IMAGE", "20")
    save_model(tmp_path / "paper.safetensors", lively_model(cfg), ModelInfo(cfg, list("abc"), 0))
    path = exporting.export_model(
        tmp_path / "paper.safetensors", tmp_path / "paper.onnx", format="onnx"
    )
    photo = shapes / "train/images/train0000.jpg"
    assert_same_detections(
        Predictor(path)(photo), Predictor(tmp_path / "paper.safetensors", "cpu")(photo), 0.05
    )


@pytest.mark.parametrize("kind", ["onnx", "openvino"])
@pytest.mark.parametrize("layer", ["stem", "fc_head"])
def test_an_export_with_wrong_weights_is_not_written(run, traced, tmp_path, kind, layer):
    weights = max(traced.initializer, key=lambda t: len(t.raw_data) * (layer in t.name))
    assert layer in weights.name
    weights.raw_data = bytes(len(weights.raw_data))
    with pytest.raises(UserError, match="too few"):
        exporting.export_model(run, tmp_path, format=kind)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("tensor", "stage"), [("roi_boxes", "search"), ("head_boxes", "head boxes"), ("boxes", "nms")]
)
def test_an_export_with_a_quarter_of_its_boxes_wrong_is_not_written(
    run, traced, tmp_path, tensor, stage
):
    rows = 100 if tensor == "boxes" else read_info(run).cfg.MODEL.DENET.SEARCH.MAX_BOXES
    shifts = np.float32(np.arange(rows)[:, None] % 4 == 1) * 8
    traced.initializer.append(numpy_helper.from_array(shifts, "shifts"))
    place, node = next((n, node) for n, node in enumerate(traced.node) if tensor in node.output)
    node.output[0] = "right"
    traced.node.insert(place + 1, helper.make_node("Add", ["right", "shifts"], [tensor]))
    with pytest.raises(UserError, match=rf"{stage} [78]\d%.*too few"):
        exporting.export_model(run, tmp_path, format="openvino")


@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
def test_only_an_export_is_replaced(run, traced, tmp_path, name):
    out, abandoned = tmp_path / name, tmp_path / ".partial-0123456789ab.bin"
    exporting.export_model(run, out)
    abandoned.touch()
    exporting.export_model(run, out)
    assert not abandoned.exists()
    foreign = {
        ".onnx": helper.make_model(traced).SerializeToString(),
        ".xml": b"<annotation><filename>denet_d2.jpg</filename></annotation>",
        ".bin": b"other weights",
    }
    for file in sorted(tmp_path.iterdir()):
        ours = file.read_bytes()
        file.write_bytes(foreign[file.suffix])
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        with pytest.raises(UserError, match=f"Not replacing {file}"):
            exporting.export_model(run, out)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
        file.write_bytes(ours)


def test_copies_of_one_detection_do_not_agree(run, shapes):
    found = Predictor(run, "cpu", 0)(shapes / "train/images/train0000.jpg")
    assert agreement([found], [found], 0.7, 0.15).tolist() == [True] * 20
    assert agreement([found], [found[[0] * 10]], 0.7, 0.15).sum() == 2


def test_mistakes_exit_with_2(denet, run, shapes, tmp_path):
    (tmp_path / "broken.onnx").write_text("no model")
    assert denet("eval", tmp_path / "broken.onnx", shapes)[0] == 2
    assert denet("export", run, "--out", tmp_path, "--format", "tflite")[0] == 2
    assert denet("export", run, "--out", tmp_path, "--int8", shapes)[0] == 2
    assert denet("export", run, "--out", tmp_path, "--winograd")[0] == 2
    (tmp_path / "model.bin").write_text("mine")
    assert denet("export", run, "--out", tmp_path, "--format", "openvino")[0] == 2


def test_an_input_that_fits_no_square_is_not_exported(tmp_path):
    cfg = small_config("denet34_skip")
    cfg.INPUT.MAX_SIZE_TEST = 128
    save_model(tmp_path / "model.safetensors", build_detector(cfg), ModelInfo(cfg, list("abc")))
    with pytest.raises(UserError, match="fits one square"):
        exporting.export_model(tmp_path, tmp_path, format="onnx")


def test_a_model_that_finds_nothing_is_checked_by_its_dense_outputs(tmp_path, monkeypatch):
    cfg = small_config("denet34_skip", "TEST.DETECTIONS_PER_IMAGE", "1")
    model, trace = build_detector(cfg).eval(), cache(exporting.to_onnx)
    save_model(tmp_path / "model.safetensors", model, ModelInfo(cfg, list("abc")))
    monkeypatch.setattr(exporting, "to_onnx", lambda _, *sizes: copy.deepcopy(trace(model, *sizes)))
    path = exporting.export_model(tmp_path, tmp_path, format="onnx")
    assert not len(Predictor(path, threshold=0)(np.zeros((64, 64, 3), np.uint8)))
    model.proposal_generator.head.logits.bias.data -= 1
    save_model(tmp_path / "model.safetensors", model, ModelInfo(cfg, list("abc")))
    with pytest.raises(UserError, match="corner logits 0%"):
        exporting.export_model(tmp_path, tmp_path, format="onnx")
