"""What an export puts in place of the model's own convolutions and NMS."""

from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from denet_d2.export.onnx_nms import standard_nms
from denet_d2.export.openvino_graph import save_openvino
from denet_d2.inference.runtimes import import_extra, openvino_core
from denet_d2.ops import batched_nms

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
BOXES, KEPT = 40, 25


def to_onnx(module, inputs, **options):
    program = torch.onnx.export(module.eval(), inputs, dynamo=True, verbose=False, **options)
    return program.model_proto


def in_openvino(model):
    compiled = openvino_core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda *inputs: compiled([x.numpy() for x in inputs]).to_tuple()


class Stages(torch.nn.Module):
    """Residuals from inside and outside the phases, a map read halfway, and a broadcast."""

    def __init__(self):
        super().__init__()
        self.narrow, self.down = torch.nn.Conv2d(3, 64, 3, 1, 1), torch.nn.Conv2d(64, 8, 3, 2, 1)
        self.wide = torch.nn.ModuleList(torch.nn.Conv2d(64, 64, 3, 1, 1) for _ in range(3))

    def forward(self, x):
        x = self.narrow(x)
        middle = F.relu(self.wide[1](F.relu(self.wide[0](x))) + x)
        return self.down(middle), F.relu(middle + self.wide[2](middle)) + x.amax(2, keepdim=True)


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    torch.manual_seed(0)
    module, free = Stages(), dict.fromkeys((2, 3), torch.export.Dim.AUTO)
    graph = to_onnx(module, (torch.zeros(1, 3, 8, 12),), dynamic_shapes=(free,))
    save_openvino(path := tmp_path_factory.mktemp("stages") / "model.xml", graph, [], winograd=True)
    model = openvino_core().read_model(path)
    return module, model, in_openvino(model)


def test_only_wide_convolutions_of_stride_1_are_rewritten(stages):
    convs = [node for node in stages[1].get_ops() if node.get_type_name() == "Convolution"]
    shapes = sorted(tuple(conv.get_input_shape(1)) for conv in convs)
    assert shapes == [(8, 64, 3, 3), (64, 3, 3, 3), *[(64, 64, 1, 3)] * 18]
    # Only the two maps that leave the phases are put together again.
    assert sum(node.get_type_name() == "Reshape" for node in stages[1].get_ops()) == 2


@settings(max_examples=25)
@given(height=st.integers(1, 14), width=st.integers(1, 9))
def test_phases_give_the_plain_result_at_any_size(stages, height, width):
    module, _, run = stages
    x = torch.randn(1, 3, height, width, generator=torch.Generator().manual_seed(0))
    for ours, expected in zip(run(x), module(x), strict=True):
        np.testing.assert_allclose(ours, expected.detach(), atol=2e-5)


class SearchBetweenLayers(torch.nn.Module):
    """What EfficientNet and ConvNeXt put between layers, and then arithmetic on found values."""

    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Conv2d(3, 8, 3), torch.nn.Conv2d(8, 2, 1)
        self.norm, self.head = torch.nn.LayerNorm(8), torch.nn.Linear(4, 3)

    def forward(self, x):
        x = F.silu(self.first(x))
        x = x * x.mean((2, 3), keepdim=True).sigmoid()
        x = F.gelu(self.norm(x.permute(0, 2, 3, 1))).permute(0, 3, 1, 2)
        scores, offsets = self.last(x).flatten(2).unbind(1)
        cells = scores.exp().topk(4).indices
        return self.head((offsets.gather(1, cells) - cells).abs().log())


def test_any_layer_may_be_rounded_but_not_the_search_or_the_boxes(tmp_path):
    graph = to_onnx(SearchBetweenLayers(), (torch.zeros(1, 3, 8, 8),))
    save_openvino(tmp_path / "model.xml", graph, [], winograd=False)
    exact, rounded = set(), set()
    for layer in ElementTree.parse(tmp_path / "model.xml").iterfind("layers/layer"):
        mark = layer.find("rt_info/attribute[@name='DisablePrecisionConversion']")
        (rounded if mark is None else exact).add(layer.get("type"))
    assert {"Convolution", "Sigmoid", "ReduceMean", "MVN", "Gelu"} <= rounded - exact
    assert {"Exp", "TopK", "GatherElements", "Subtract", "Abs", "Log"} <= exact - rounded


def at_each_threshold(nms, *inputs):
    return [result for threshold in (0, 0.25, 0.5, 1) for result in nms(*inputs, threshold, KEPT)]


class Suppress(torch.nn.Module):
    def forward(self, boxes, scores, classes):
        return at_each_threshold(partial(standard_nms, num_classes=1203), boxes, scores, classes)


@pytest.fixture(scope="module", params=["onnxruntime", "openvino"])
def exported_nms(request):
    inputs = torch.zeros(1, BOXES, 4), torch.zeros(1, BOXES), torch.zeros(1, BOXES).long()
    graph = to_onnx(Suppress(), inputs).SerializeToString()
    if request.param == "openvino":
        model = openvino_core().read_model(graph)
        assert all(output.partial_shape.is_static for output in model.outputs)
        return in_openvino(model)
    session = import_extra("onnxruntime").InferenceSession(graph)
    names = [value.name for value in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


@example(labels=[0], real=0, grid=100, seed=0)
@given(
    labels=st.lists(st.sampled_from([0, 1, 31, 32, 33, 1202]), min_size=1, max_size=4),
    real=st.integers(0, BOXES),
    grid=st.sampled_from([3, 10, 800]),
    seed=st.integers(0, 1000),
)
def test_the_standard_operator_keeps_what_ours_does(exported_nms, labels, real, grid, seed):
    rng = np.random.default_rng(seed)
    boxes = torch.Tensor(np.sort(rng.integers(grid, size=(BOXES, 2, 2)), 1)).view(1, -1, 4)
    scores, classes = torch.ones(1, BOXES), torch.from_numpy(rng.choice(labels, (1, BOXES)))
    scores[:, real:], boxes[:, real + 5 :] = -torch.inf, torch.nan
    expected = at_each_threshold(batched_nms, boxes, scores, classes)
    for ours, theirs in zip(exported_nms(boxes, scores, classes), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
