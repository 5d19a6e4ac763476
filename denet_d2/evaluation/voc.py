"""Pascal VOC's own metric, and the files that its test server takes."""

from pathlib import Path

from detectron2.evaluation import PascalVOCDetectionEvaluator
from detectron2.utils import comm

from ..files import write_atomically


class VocMetrics(PascalVOCDetectionEvaluator):
    """VOC's own AP under the name "voc", whose AP50 is the usual VOC mAP."""

    def evaluate(self) -> dict[str, dict[str, float]] | None:
        results = super().evaluate()
        return results and {"voc": {key: float(value) for key, value in results["bbox"].items()}}


class VocResultFiles(PascalVOCDetectionEvaluator):
    """Writes a file for each class, for competition 4, which allows ImageNet weights."""

    def __init__(self, dataset_name: str, output_dir: str) -> None:
        super().__init__(dataset_name)
        self.folder = Path(output_dir, "results/VOC2012/Main")

    def evaluate(self) -> None:
        parts = comm.gather(self._predictions, dst=0)
        if comm.is_main_process():
            self.folder.mkdir(parents=True, exist_ok=True)
            for index, name in enumerate(self._class_names):
                text = "".join(f"{line}\n" for part in parts for line in part.get(index, []))
                write_atomically(self.folder / f"comp4_det_test_{name}.txt", text)
