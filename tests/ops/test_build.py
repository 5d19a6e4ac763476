"""What setup.py asks of pip and of nvcc."""

import os
import runpy
import sys

import pytest
import setuptools
import torch
from packaging.requirements import Requirement
from small import ROOT
from torch.torch_version import TorchVersion


@pytest.fixture
def run_setup(monkeypatch):
    """Returns the script's names, and the versions that it allows of each dependency."""
    given = {}
    monkeypatch.setattr(setuptools, "setup", given.update)
    monkeypatch.setenv("FORCE_CUDA", "0")

    def run():
        names = runpy.run_path(ROOT / "setup.py")
        return names, {r.name: r.specifier for r in map(Requirement, given["install_requires"])}

    return run


def test_pip_has_no_reason_to_replace_a_library(run_setup, monkeypatch):
    _, allowed = run_setup()
    assert not allowed["pillow"] and not allowed["numpy"]
    assert "2.9.0" in allowed["torch"] and "2.15.1" in allowed["torch"]
    assert "2.16.0" not in allowed["torch"]
    assert not any("opencv" in name for name in allowed) and not {"av", "pillow-heif"} & {*allowed}
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert "opencv-python-headless" in run_setup()[1]


@pytest.mark.parametrize("version", ["2.8.0+cu128", "2.16.0"])
def test_another_torch_stops_the_build(run_setup, monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    with pytest.raises(SystemExit, match="needs torch"):
        run_setup()


def test_kernels_built_beside_one_gpu_serve_the_others_too(run_setup, monkeypatch):
    choose = run_setup()[0]["choose_architectures"]
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    choose()
    assert os.environ["TORCH_CUDA_ARCH_LIST"] == "7.0;7.5;8.0;9.0+PTX"
