"""What a user sees when the compiled library is missing or does not fit."""

import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
import torch

from denet_d2.ops import extension, search_corners
from denet_d2.ops.extension import Extension


def stamp(version):
    return f"denet_d2 built for torch {version} on cpu;".encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "are not built"),
        (b"", "are damaged"),
        (stamp("1.13.1+cu117"), r"built for torch 1\.13\.1\+cu117, not 2"),
        (stamp(torch.__version__), "do not load"),
    ],
    ids=["missing", "empty", "another-torch", "unloadable"],
)
def test_an_unusable_library_says_what_to_do(monkeypatch, tmp_path, content, message):
    path = tmp_path / "_C.so"
    path.write_bytes(content or b"")
    loaded = extension.load_library(None if content is None else path)
    monkeypatch.setattr(extension, "EXTENSION", loaded)
    with pytest.raises(RuntimeError, match=f"{message}.*pip install --no-build-isolation"):
        search_corners(torch.zeros(1, 4, 3, 3))


def test_cuda_on_a_cpu_build_falls_back_with_a_warning(monkeypatch):
    monkeypatch.setattr(extension, "EXTENSION", Extension(devices=("cpu",)))
    with pytest.warns(UserWarning, match="FORCE_CUDA=1"):
        assert not extension.has_kernel("cuda")


def test_a_checkout_without_a_library_uses_the_installed_one(monkeypatch, tmp_path):
    installed = tmp_path / "site-packages/denet_d2" / f"_C{EXTENSION_SUFFIXES[0]}"
    installed.parent.mkdir(parents=True)
    installed.touch()
    monkeypatch.setattr(extension, "__file__", str(tmp_path / "denet_d2/ops/extension.py"))
    monkeypatch.setattr(sys, "path", [str(tmp_path), str(tmp_path / "site-packages")])
    assert extension.find_library() == installed


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux builds use OpenMP")
def test_the_cpu_kernels_are_built_to_run_in_parallel():
    # Without OpenMP, at::parallel_for compiles to a plain loop and nothing else would notice.
    assert b"omp_get_thread_num" in extension.find_library().read_bytes()
