"""Files of every released format keep loading. Never regenerate stored/: add a migration."""

import json
from pathlib import Path

import pytest
import torch
from detectron2.engine import HookBase
from safetensors.torch import save_file

from denet_d2.checkpoint import load_weights, read_info
from denet_d2.config import default_config
from denet_d2.modeling.build import build_detector
from denet_d2.workflows.options import TrainingOptions
from denet_d2.workflows.training import train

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


def fill(value):
    """The fixture holds a tensor's shape and type in place of its values."""
    if isinstance(value, dict) and "shape" in value:
        return torch.full(value["shape"], 2, dtype=getattr(torch, value["dtype"]))
    if isinstance(value, dict):
        return {int(k) if k.isdecimal() else k: fill(v) for k, v in value.items()}
    return value


def test_a_stored_run_resumes_whole(shapes, tmp_path):
    stored = json.loads(Path(__file__).with_name("stored").joinpath("runs/v1.json").read_text())
    checkpoint = fill(stored.pop("model_final.pth"))
    torch.save(checkpoint, tmp_path / "model_final.pth")
    for name, text in stored.items():
        (tmp_path / name).write_text(text)

    class Check(HookBase):
        def before_train(self):
            state, moments = self.trainer.state_dict(), self.trainer.optimizer.state
            torch.testing.assert_close(state["model"], checkpoint["model"])
            torch.testing.assert_close(
                state["optimizer"]["state"], checkpoint["optimizer"]["state"]
            )
            assert all(entry["exp_avg"].shape == weight.shape for weight, entry in moments.items())
            raise InterruptedError(self.trainer.steps_done)

    with pytest.raises(InterruptedError, match="3"):
        train(shapes, tmp_path, TrainingOptions(epochs=2), resume=True, hooks=[Check()])
