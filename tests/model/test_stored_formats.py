"""Files of every released format keep loading. Never regenerate stored/: add a migration."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from denet_d2.checkpoint import load_weights, read_info
from denet_d2.config import default_config
from denet_d2.modeling.build import build_detector

STORED = sorted(Path(__file__).with_name("stored").glob("*.json"))


def keys_of(node, prefix=""):
    for key, value in node.items():
        yield from keys_of(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.stem)
def test_a_stored_model_file_loads_whole(stored, tmp_path):
    description, shapes = json.loads(stored.read_text()).values()
    tensors = {name: torch.full(shape, index) for index, (name, shape) in enumerate(shapes.items())}
    save_file(tensors, tmp_path / "model.safetensors", {"denet_d2": json.dumps(description)})
    info = read_info(tmp_path)
    assert (info.classes, info.threshold, info.trained_on) == (list("abc"), 0.25, {"0123456789ab"})
    assert set(keys_of(description["config"])) <= set(keys_of(default_config()))
    model = build_detector(info.cfg)
    load_weights(model, info.cfg.MODEL.WEIGHTS, info.classes)
    torch.testing.assert_close(model.state_dict(), tensors, check_dtype=False, check_device=False)
