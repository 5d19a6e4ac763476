"""Real processes that start at once, as forks of one that has imported the package."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

CONTEXT = multiprocessing.get_context("forkserver")


def start_server(datasets):
    """Detectron2 reads DETECTRON2_DATASETS on import, so all forks share it."""
    CONTEXT.set_forkserver_preload(["denet_d2.cli"])
    with patch.dict(os.environ, DETECTRON2_DATASETS=str(datasets)):
        forkserver.ensure_running()


def _child(arguments, folder, log, prepare):
    os.chdir(folder)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = arguments
    if prepare:
        prepare()
    if arguments[0] == "denet":
        runpy.run_module("denet_d2", run_name="__main__")
    else:
        runpy.run_path(arguments[0], run_name="__main__")


def exit_status(process):
    """A deadlock fails its test, rather than hanging the suite."""
    process.join(600)
    process.kill()
    return process.exitcode


def run_forked(*arguments, folder=".", prepare=None, meanwhile=None):
    """Runs a script or `denet`, and returns its exit status and all that it printed."""
    with tempfile.NamedTemporaryFile() as log:
        job = [*map(str, arguments)], folder, log.name, prepare
        process = CONTEXT.Process(target=_child, args=job)
        process.start()
        if meanwhile:
            meanwhile(process)
        return exit_status(process), Path(log.name).read_text()
