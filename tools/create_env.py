"""Builds the environment of `make env`. It runs on the system's Python, with no other package."""

import argparse
import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHANNEL = "conda-forge"
# conda-forge builds Detectron2 for CUDA 12. Unpinned, nvcc would be newer than that.
CUDA_PACKAGES = [
    "detectron2[build=cuda*]",
    "pytorch[build=cuda*]",
    "cuda-version=12.9",
    "cuda-nvcc",
    "cuda-libraries-dev",
]


def has_nvidia_driver() -> bool:
    """CONDA_OVERRIDE_CUDA decides, as it does for the solvers: empty means none."""
    if "CONDA_OVERRIDE_CUDA" in os.environ:
        return bool(os.environ["CONDA_OVERRIDE_CUDA"])
    tool = shutil.which("nvidia-smi")
    return tool is not None and subprocess.run([tool], capture_output=True).returncode == 0


def packages() -> list[str]:
    dependencies = (ROOT / "environment.yml").read_text().partition("dependencies:")[2]
    listed = re.findall(r"^ *- *(\S+)", dependencies, re.MULTILINE)
    return listed + (CUDA_PACKAGES if has_nvidia_driver() else ["detectron2[build=cpu*]"])


def create_with_rattler(prefix: Path, specs: list[str]) -> None:
    folder = ROOT / ".bootstrap"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", str(folder)]
    if subprocess.run([*pip, "py-rattler"]).returncode:
        sys.exit("Install pip for this Python (python3-pip on Debian), or micromamba, and retry.")
    sys.path.insert(0, str(folder))
    import rattler

    async def create() -> None:
        machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
        records = await rattler.solve([CHANNEL], specs, virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=sys.stderr.isatty())

    asyncio.run(create())


def create(prefix: Path, specs: list[str]) -> None:
    if (prefix / "conda-meta").is_dir():
        shutil.rmtree(prefix)
    tool = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    print(f"Creating {prefix} with {tool or 'py-rattler'}: {' '.join(specs)}", flush=True)
    if tool is None:
        create_with_rattler(prefix, specs)
        return
    options = ["--yes", "--quiet", "--prefix", str(prefix), "--override-channels", "-c", CHANNEL]
    if subprocess.run([tool, "create", *options, *specs]).returncode:
        sys.exit("That failed. To leave the GPU unused, run: CONDA_OVERRIDE_CUDA= make env")


def install_project(prefix: Path) -> None:
    tools = prefix / "bin"
    variables = {**os.environ, "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    if (tools / "nvcc").exists():
        # nvcc accepts only some compilers, so it gets the one that was installed with it.
        variables["CC"], variables["CXX"] = (
            str(next(tools.glob(f"*-conda-linux-gnu-{name}"))) for name in ("gcc", "g++")
        )
        variables.update(CUDA_HOME=str(prefix), FORCE_CUDA="1")
    options = ["--quiet", "--no-build-isolation", "--root-user-action", "ignore"]
    project = f"{ROOT}[dev,export,heic,video]"
    pip = [str(tools / "python"), "-m", "pip"]
    # The latest pillow-heif may ask for a newer Pillow than Detectron2 came with.
    installed = subprocess.check_output([*pip, "list", "--format=freeze"], text=True).split()
    kept = [pin for pin in installed if pin.lower().startswith("pillow==")]
    # `trackers` asks for opencv-python, which would write over the headless OpenCV.
    for wanted in ([*kept, "-e", project], ["--no-deps", "trackers"]):
        if status := subprocess.run([*pip, "install", *options, *wanted], env=variables).returncode:
            sys.exit(status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--install", action="store_true", help="compile and install the project")
    parser.add_argument("--only", nargs="+", help="these packages in place of environment.yml's")
    args = parser.parse_args()
    if args.install:
        install_project(args.prefix.resolve())
    else:
        create(args.prefix.resolve(), args.only or packages())
