"""The fast forms of a model give the plain model's results. CUDA's are emulated without a GPU."""

import contextlib
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from small import SLIM, assert_same_detections, lively_model, sample, small_config

from denet_d2.data.labels import to_proposals
from denet_d2.engine.compilation import should_compile, static_parts
from denet_d2.inference.cuda_graphs import CudaGraphs
from denet_d2.inference.detectors import (
    CpuDetector,
    GraphDetector,
    accelerate,
    fast_detector,
    to_half,
)
from denet_d2.inference.folding import fold
from denet_d2.inference.fusion import fuse
from denet_d2.modeling.build import build_detector

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
BOTTLENECKS = "MODEL.RESNETS.DEPTH", "50", "MODEL.RESNETS.RES2_OUT_CHANNELS", "256"
FINE = "MODEL.DENET.STRIDE", "4", "MODEL.DENET.DECODER.CHANNELS", "(32,32,16)"
FINE += "MODEL.DENET.HEAD.CONTEXT_STRIDES", "(8,16)", "MODEL.DENET.HEAD.SCENE", "True"
FINE += "MODEL.DENET.HEAD.GRID", "OffsetGrid"
MODELS = [
    ("denet34_plus", *FINE),
    ("denet34",),
    ("denet34_wide",),
    ("denet18_plus",),
    ("denet34_skip", *BOTTLENECKS),
]


def batch_of(count, seed=0):
    return [sample(64, 40 + n, seed=seed + n) for n in range(count)]


def dense_outputs(model, batch):
    """The corner logits, and the head's logits and boxes for fixed RoIs."""
    features = model.backbone(model.preprocess_image(batch).tensor)
    generator = model.proposal_generator
    rois = torch.tensor([[3.0, 5, 40, 61], [20, 20, 39, 33]], device=model.device)
    head = model.roi_heads.predict(features, rois.expand(len(batch), 2, 4))
    return [
        t.cpu()
        for t in (generator.head(features[generator.in_feature]).logits, head.logits, head.boxes)
    ]


def assert_near(actual, expected, share):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == torch.float32
        assert (ours - theirs).abs().max() <= share * theirs.abs().max()


@pytest.mark.parametrize(
    "config",
    [
        *MODELS,
        ("faster_rcnn_r18",),
        ("denet_nano",),
        ("denet18_plus", "MODEL.DENET.BACKBONE", "timm/efficientvit_b0"),
    ],
    ids=lambda config: config[0],
)
@torch.no_grad()
def test_the_fast_detector_finds_what_the_plain_model_does(config):
    model = lively_model(small_config(*config))
    detector = fast_detector(model, exact=True)
    for batch in (batch_of(1), batch_of(3), [sample(96, 128)]):
        for fast, plain in zip(detector(batch), model(batch), strict=True):
            assert_same_detections(fast["instances"][:20], plain["instances"][:20], 0.02)


@pytest.mark.parametrize("config", MODELS, ids=lambda config: config[0])
@torch.no_grad()
def test_cudnns_layers_in_half_precision_when_emulated(config, monkeypatch):
    def emulate(name):
        names = [
            argument.name for argument in getattr(torch.ops.aten, name).default._schema.arguments
        ]

        def call(*values):
            a = dict(zip(names, values, strict=True))
            geometry = (a[key] for key in ("stride", "padding", "dilation", "groups"))
            out = F.conv2d(a["self"], a["weight"], a["bias"], *geometry)
            return F.relu(out + a.get("alpha", 0) * a.get("z", 0))

        monkeypatch.setattr(torch, name, call)

    emulate("cudnn_convolution_relu"), emulate("cudnn_convolution_add_relu")
    model = lively_model(small_config(*config))
    fast = fuse(fold(model))
    to_half(fast, torch.float16)
    assert_near(dense_outputs(fast, batch_of(2)), dense_outputs(model, batch_of(2)), 0.01)
    assert fast(batch_of(1))[0]["instances"].pred_boxes.tensor.dtype == torch.float32


@pytest.fixture
def graphed(monkeypatch):
    """Makes a GraphDetector on the CPU. `recorded` has cuDNN's settings at each recording."""
    record = CudaGraphs._record

    def emulate(self, *inputs):
        """Like a CUDA graph, it reads and writes only the tensors that it saw when recording."""
        recording = record(self, *inputs)

        def replay():
            results = self.detect(recording.pixels, recording.sizes)
            for buffer, value in zip(recording.detections, results, strict=True):
                buffer.copy_(value)

        recording.graph.replay = replay
        return recording

    @contextlib.contextmanager
    def capture(*args, **kwargs):
        yield
        cudnn = torch.backends.cudnn
        make.recorded.append((cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32))

    def make(model):
        folded, to = fold(model), torch.Tensor.to
        monkeypatch.setattr(torch, "cuda", MagicMock(CUDAGraph=MagicMock, graph=capture))
        detector = GraphDetector(folded)
        monkeypatch.setattr(torch.Tensor, "to", lambda *args, **kw: to(*args, **kw).clone())
        return detector

    monkeypatch.setattr(CudaGraphs, "_record", emulate)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *args: None)
    make.recorded = []
    return make


def assert_same_outputs(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same_detections(ours["instances"][:20], theirs["instances"][:20], 0.02)


@torch.no_grad()
def test_batches_in_flight_keep_their_own_results_when_graphs_are_emulated(graphed):
    detector = graphed(lively_model(small_config("denet18_plus", *SLIM)))
    batches = [batch_of(2), batch_of(2, seed=5), batch_of(1, seed=9)]
    for wait, batch in zip([*map(detector.start, batches)], batches, strict=True):
        for fast, plain in zip(wait(), detector.model(batch), strict=True):
            assert_same_detections(fast["instances"], plain["instances"])
    assert len(graphed.recorded) == 2 and detector.precision == "float16"


@torch.no_grad()
def test_an_image_that_overflows_half_precision_gets_float32s_boxes(graphed):
    model = lively_model(small_config("denet18_plus", *SLIM))
    # A channel that answers only to bright, even areas, and of which the next layers hear little.
    resnet = model.backbone.bottom_up
    resnet.stem.conv1.weight[0], resnet.stem.conv1.norm.weight[0] = 500, 1
    resnet.stem.conv1.norm.bias[0] = 0
    for conv in (resnet.res2[0].conv1, resnet.res2[0].shortcut):
        conv.weight[:, 0] *= 1e-5
    detector, noise = graphed(model), [sample(64, 64)]
    bright = [{"image": noise[0]["image"] // 4 + 192}]
    detector(noise)
    assert detector.precision == "float16"
    for wait in [detector.start(bright), detector.start(bright)]:
        assert_same_outputs(wait(), model(bright))
    assert detector.precision == "float32"
    assert_same_outputs(detector(noise), model(noise))

    resnet.stem.conv1.weight[0] = 1e6
    assert graphed(model).precision == "float32"


@pytest.mark.parametrize("name", ["denet18_plus", "denet18_mask", "graphed"])
def test_calls_may_enter_and_leave_inference_mode(name, request):
    make = request.getfixturevalue(name) if name == "graphed" else fast_detector
    model = lively_model(small_config(name.replace("graphed", "denet18_plus"), *SLIM))
    with torch.inference_mode():
        detector = make(model)
        first = detector(batch_of(1))
    assert_same_outputs(detector(batch_of(1)), first)


@pytest.mark.parametrize("deterministic", [False, True])
def test_recording_keeps_the_users_cudnn_settings(graphed, deterministic):
    detector = graphed(lively_model(small_config("denet18_plus", *SLIM)))
    with torch.backends.cudnn.flags(True, deterministic=deterministic, allow_tf32=False):
        detector(batch_of(1))
        assert not torch.backends.cudnn.benchmark
    assert graphed.recorded == [(not deterministic, deterministic, False)]


@needs_gpu
@pytest.mark.parametrize("config", MODELS, ids=lambda config: config[0])
@torch.no_grad()
def test_cuda_graphs_in_half_precision(config):
    model = lively_model(small_config(*config))
    expected = dense_outputs(model, batch_of(2))
    eager, detector = accelerate(model.cuda()), fast_detector(model)
    to_half(eager, torch.float16)
    assert_near(dense_outputs(eager, batch_of(2)), expected, 0.01)
    batches = [batch_of(2), batch_of(2, seed=5), batch_of(1, seed=9)]
    for wait, batch in zip([*map(detector.start, batches)], batches, strict=True):
        for fast, plain in zip(wait(), eager(batch), strict=True):
            assert_same_detections(fast["instances"], plain["instances"].to("cpu"))
    assert detector.precision == "float16"


@needs_gpu
def test_cuda_graphs_leave_inference_mode_and_half_precision():
    model = lively_model(small_config("denet18_plus")).cuda()
    model.pixel_std /= 1e5
    detector = fast_detector(model)
    with torch.inference_mode():
        detector(batch_of(1))
    detector(batch_of(1))
    assert detector.precision == "float32"


@needs_gpu
def test_cuda_training_never_synchronises():
    model = build_detector(small_config("denet18_plus", "MODEL.DEVICE", "cuda"))
    batch = [sample(64, 64, [[4, 8, 30, 50]]), sample(64, 64)]
    sum(model(batch).values()).backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda"):
            loss = sum(model(batch).values())
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_the_static_parts_compile_whole_and_copies_leave_the_compiler_behind():
    model, graphs = build_detector(small_config("denet18_plus")), []
    for part in static_parts(model):
        part.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    for boxes in ([], [[4, 8, 30, 50]] * 3):
        model([sample(64, 64, boxes)] * 2)
    fast_detector(model)(batch_of(1))
    assert len(graphs) == 3
    assert not should_compile("auto", torch.device("cpu"), 10**6, 0)
    assert not should_compile("auto", torch.device("cuda"), 100, 60)


@pytest.mark.parametrize("threshold", ["0", "1"], ids=["some", "none"])
@pytest.mark.parametrize("name", ["denet18_mask", "corner_keypoint_r18", "denet18_svd", "rcnn_r18"])
@torch.no_grad()
def test_the_fast_detector_serves_hybrids_however_much_they_find(name, threshold):
    few = "MODEL.ROI_HEADS.SCORE_THRESH_TEST", threshold, "TEST.DETECTIONS_PER_IMAGE", "3"
    model = lively_model(small_config(name, *SLIM, *few))
    rows = np.array([[4.0, 4, 30, 40, 0], [10, 20, 38, 60, 0]])[: 2 * (threshold == "0")]
    batch = [x | {"proposals": to_proposals(rows, x["image"])} for x in batch_of(1)]
    fast, plain = (run(batch)[0]["instances"] for run in (fast_detector(model, True), model))
    assert len(fast) == len(plain) == 3 * (threshold == "0")
    assert set(fast.get_fields()) == set(plain.get_fields())
    torch.testing.assert_close(fast.scores, plain.scores, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["denet18_plus_fine", "denet_nano", "faster_rcnn_r18"])
@torch.no_grad()
def test_bfloat16_is_near_float32_and_does_not_depend_on_the_batch(name):
    model = lively_model(small_config(name, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", "0"))
    detector, batch = CpuDetector(fold(model), torch.bfloat16, False), batch_of(3)
    together, (alone,) = detector(batch), detector(batch[1:2])
    assert alone["instances"].pred_boxes.tensor.dtype == torch.float32
    assert_same_detections(together[1]["instances"], alone["instances"], 0)
    plain = model(batch[1:2])[0]["instances"]
    torch.testing.assert_close(alone["instances"].scores[:5], plain.scores[:5], atol=0, rtol=0.1)
    if name.startswith("denet"):
        assert_near(dense_outputs(detector.model, batch), dense_outputs(model, batch), 0.05)
