"""Builds the native ops. The package's metadata is in pyproject.toml."""

import os
import sys
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

SOURCES = Path("denet_d2/csrc")


def builds_cuda() -> bool:
    has_toolkit = CUDA_HOME is not None and any(Path(CUDA_HOME, "bin").glob("nvcc*"))
    possible = torch.version.cuda is not None and has_toolkit
    if os.environ.get("FORCE_CUDA") == "1" and not possible:
        missing = "a CUDA build of torch" if torch.version.cuda is None else "nvcc (set CUDA_HOME)"
        sys.exit(f"FORCE_CUDA=1 needs {missing}. Install it, or unset FORCE_CUDA.")
    return possible and os.environ.get("FORCE_CUDA") != "0"


def choose_architectures() -> None:
    """Without a GPU to look at, torch cannot choose, so cover Turing and everything after it."""
    if not torch.cuda.is_available():
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "7.5;8.0;9.0+PTX")


def files(*patterns: str) -> list[str]:
    return sorted(path.as_posix() for pattern in patterns for path in SOURCES.glob(pattern))


def native_ops() -> Extension:
    with_cuda = builds_cuda()
    sources = files("*.cpp", "cpu/*.cpp")
    if with_cuda:
        choose_architectures()
        sources += files("cuda/*.cpp", "cuda/*.cu")
    # at::parallel_for is a header template: without OpenMP it silently runs on one thread.
    openmp = (
        ["-fopenmp"] if torch.backends.openmp.is_available() and sys.platform == "linux" else []
    )
    return (CUDAExtension if with_cuda else CppExtension)(
        "denet_d2._C",
        sources,
        depends=files("**/*.h", "**/*.cuh"),
        define_macros=[
            ("DENET_TORCH_VERSION", torch.__version__),
            ("DENET_DEVICES", "cpu+cuda" if with_cuda else "cpu"),
        ],
        # Fused multiply-adds would round an IoU differently from one device to the next.
        extra_compile_args={
            "cxx": ["-O3", "-g0", "-ffp-contract=off", *openmp],
            "nvcc": ["-O3", "--fmad=false"],
        },
        extra_link_args=openmp,
    )


setup(
    ext_modules=[native_ops()],
    cmdclass={"build_ext": BuildExtension},
    # Timestamps do not show a change of torch. Ninja still skips the objects that are up to date.
    options={"build_ext": {"force": True}},
)
