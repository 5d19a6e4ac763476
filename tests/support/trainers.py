from small import small_config

from denet_d2.data import register_dataset
from denet_d2.engine import Trainer
from denet_d2.engine.hooks import SaveCheckpoints, StopOnSignal


class QuietTrainer(Trainer):
    def build_hooks(self):
        return [StopOnSignal(), SaveCheckpoints()]


def build_trainer(
    data, out, *overrides, name="denet18_plus", resume=False, limit=None, kind=QuietTrainer
):
    register_dataset("shapes", data)
    datasets = "DATASETS.TRAIN", "('shapes_train',)", "DATASETS.TEST", "('shapes_test',)"
    short = "SOLVER.MAX_ITER", "4", "SOLVER.IMS_PER_BATCH", "4", "OUTPUT_DIR", str(out)
    trainer = kind(small_config(name, *datasets, *short, *overrides), limit)
    trainer.resume_or_load(resume)
    return trainer
