"""The dependencies and the native ops. The rest of the metadata is in pyproject.toml."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

# Detectron2 is needed too, but it is not on PyPI. Lower bounds would let pip replace its libraries.
DEPENDENCIES = [
    "filelock",
    "fvcore",
    "huggingface_hub",
    "imagecodecs",
    "jinja2",
    "matplotlib",
    "numpy",
    "openvino>=2026.5",
    "pillow",
    "psutil",
    # These two releases reject ground truth that has no "info" key.
    "pycocotools!=2.0.9,!=2.0.10",
    "pyyaml",
    "rich",
    "safetensors",
    "tabulate",
    "tifffile",
    "timm",
    # Detectron2 and fvcore call torch.jit.script on import, which 2.16 does not have.
    "torch<2.16",
    "typer",
    # OpenCV has four names on PyPI, and each would write over another's files.
    *([] if find_spec("cv2") else ["opencv-python-headless"]),
]
SOURCES = Path("denet_d2/csrc")
NVCC = shutil.which("nvcc", path=Path(CUDA_HOME, "bin")) if CUDA_HOME else None


def cuda_obstacle() -> str | None:
    """Why the CUDA kernels cannot be built, if they cannot."""
    if torch.version.cuda is None:
        return "this torch is built without CUDA"
    if NVCC is None:
        return f"there is no nvcc: install the CUDA {torch.version.cuda} toolkit, or set CUDA_HOME"
    major = torch.version.cuda.split(".")[0]
    if f"release {major}." not in subprocess.check_output([NVCC, "--version"], text=True):
        return f"torch needs CUDA {major}, unlike {NVCC}: set CUDA_HOME to such a toolkit"
    return None


def builds_cuda() -> bool:
    choice = os.environ.get("FORCE_CUDA")
    obstacle = "FORCE_CUDA is 0" if choice == "0" else cuda_obstacle()
    if obstacle and choice == "1":
        sys.exit(f"FORCE_CUDA is 1, but {obstacle}.")
    if obstacle:
        print(f"Building only the CPU kernels, because {obstacle}.")
    return obstacle is None


def toolkit_folders(flag: str) -> list[str]:
    """The folders that nvcc itself passes with `flag`, -I or -L.

    Torch looks only under CUDA_HOME, which misses conda's layout and an nvcc behind a link.
    """
    command = [str(NVCC), "--dryrun", "-c", "any.cu"]
    steps = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    return list(dict.fromkeys(re.findall(f'"{flag}([^"]+)"', steps)))


def choose_architectures() -> None:
    """Turing and everything after it, and this machine's GPUs. Torch would take only those."""
    local = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    wanted = {"7.5", "8.0", "9.0+PTX", *(f"{major}.{minor}" for major, minor in local)}
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", ";".join(sorted(wanted)))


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
        include_dirs=toolkit_folders("-I") if with_cuda else [],
        library_dirs=toolkit_folders("-L") if with_cuda else [],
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


if torch.__version__ < "2.9" or torch.__version__ >= "2.16":
    sys.exit(f"denet_d2 needs torch 2.9 to 2.15, not {torch.__version__}. See docs/install.md.")

setup(
    install_requires=DEPENDENCIES,
    ext_modules=[native_ops()],
    cmdclass={"build_ext": BuildExtension},
    # Timestamps do not show a change of torch. Ninja still skips the objects that are up to date.
    options={"build_ext": {"force": True}},
)
