import logging
import os
import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from small import NARROW

from denet_d2.cli import main
from denet_d2.workflows.options import TrainingOptions
from denet_d2.workflows.training import train

HERE = Path(__file__).parent
AWKWARD_CLASSES = ["<script>alert(1)</script>", "$\\bad$ [red]", "треугольник"]


def pytest_collection_modifyitems(items):
    """While one worker trains `run` for the first file, the other takes files that need none."""
    waiting = {item.path for item in items if "run" in item.fixturenames}
    first = items[0].path if items else None
    items.sort(key=lambda x: (x.path != first, x.path.parent != HERE, x.path in waiting))


@pytest.fixture
def denet(monkeypatch, capsys):
    """Runs the command line, and returns its exit status, output and messages."""
    logger = logging.getLogger("denet_d2")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["denet", *map(str, args)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def awkward(shapes, tmp_path_factory):
    """The shapes, under names that markup would swallow."""
    folder = shutil.copytree(shapes, tmp_path_factory.mktemp("data") / "<b>shapes")
    (folder / "classes.txt").write_text("\n".join(AWKWARD_CLASSES), encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def run(awkward, tmp_path_factory):
    """The folder of a model that has learnt the shapes from random weights."""
    base = tmp_path_factory.getbasetemp()
    out = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "run"
    wider = "MODEL.DENET.HEAD.FEATURES", "16", "MODEL.DENET.HEAD.FC_DIMS", "(128,)"
    fast = "SOLVER.BASE_LR", "0.003", "SOLVER.RESNET_LR_FACTOR", "0.3", "SOLVER.AMP.ENABLED", "True"
    options = TrainingOptions(size=96, epochs=60, overrides=(*NARROW, *wider, *fast))
    with FileLock(out.with_suffix(".lock")):  # the workers share it
        if not (out / "report.html").exists():
            train(awkward, out, options)
    return out
