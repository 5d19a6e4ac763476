"""Both entry points in two real processes on Gloo, under each launcher."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import torch
from small import ROOT, SLIM, TINY_INPUT

ON_CPU = *SLIM, "MODEL.DEVICE", "cpu"


def train_net_arguments(out):
    config = ROOT / "train_net.py", "--config-file", "denet18_plus_coco.yaml"
    steps = "SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 4
    return config, (*ON_CPU, *TINY_INPUT, *steps, "OUTPUT_DIR", out)


def test_two_machines_write_once_and_score_each_image_once(fork, tmp_path):
    """Each machine has a folder of its own, so whatever the second one writes shows."""

    def machine(rank):
        config, settings = train_net_arguments(tmp_path / str(rank))
        url = f"file://{tmp_path}/meeting"
        return fork(
            *config, "--num-machines", 2, "--machine-rank", rank, "--dist-url", url, *settings
        )

    with ThreadPoolExecutor(2) as pool:
        (first, log), (second, other_log) = pool.map(machine, (0, 1))
    assert first == second == 0 and "2 processes" in log, log + other_log
    assert not (tmp_path / "1").exists()
    scored = torch.load(tmp_path / "0/inference/coco_2017_val/instances_predictions.pth")
    assert sorted(image["image_id"] for image in scored) == [1, 2, 3]


def test_denet_train_saves_on_a_signal_and_torchrun_continues(fork, shapes, tmp_path):
    def interrupt(process):
        while process.is_alive() and not list(tmp_path.glob("model_*.pth")):
            time.sleep(0.05)
        # As a job scheduler does. Each replica then gets the launcher's signal too.
        for each in [*psutil.Process(process.pid).children(), process]:
            os.kill(each.pid, signal.SIGTERM)
            time.sleep(0.02)

    command = "train", shapes, "--out", tmp_path, "--size", 96, "--resume", *ON_CPU
    endless = "--epochs", 1000, "SOLVER.CHECKPOINT_PERIOD", 2
    status, log = fork("denet", *command, *endless, "--num-gpus", 2, meanwhile=interrupt)
    assert status == 128 + signal.SIGTERM and "Traceback" not in log, log
    assert log.count("Continue with --resume") == 1
    steps = torch.load(tmp_path / (tmp_path / "last_checkpoint").read_text())["iteration"] + 1
    assert f"Saved step {steps}." in log

    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    shorter = "SOLVER.MAX_ITER", steps + 2
    arguments = *torchrun, "-m", "denet_d2", *command, *shorter
    result = subprocess.run([*map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.count("Best validation AP") == 1, result.stderr
    assert f"Resuming after step {steps}." in result.stderr and "2 processes" in result.stderr
    last = json.loads((tmp_path / "metrics.json").read_text().splitlines()[-1])
    assert last["iteration"] == steps + 1 and (tmp_path / "report.html").exists()


def test_a_mistake_in_two_processes_gives_one_message(fork, tmp_path):
    config, settings = train_net_arguments(tmp_path)
    status, log = fork(*config, "--num-gpus", 2, *settings, "MODEL.RESNETS.NORM", "SyncBN")
    assert status == 2 and log.count("SyncBN needs GPUs") == 1 and "Traceback" not in log, log
