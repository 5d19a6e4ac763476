"""`denet demo`: train, evaluate and draw, in a few minutes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.engine import HookBase

from ..data import load_dataset
from ..data.shapes import write_shapes
from ..data.splits import split_to_score
from ..errors import unwrap
from ..files import OutputFolder
from ..inference import Predictor
from ..inference.sources import SourceFile
from .evaluation import evaluate
from .options import TrainingOptions
from .pictures import Pictures
from .results import detect
from .training import train

PICTURES = 12
PICTURES_FOLDER = "detections"


def demo(
    out: Path, data: Path | None, minutes: float | None, hooks: Sequence[HookBase] = ()
) -> dict[str, Any]:
    """Run on `data`, or on generated shapes. A second call continues the first one's run."""
    options = TrainingOptions(minutes=minutes or 4)
    pictures = OutputFolder(out / PICTURES_FOLDER, "demo")
    # Which images are drawn is known only after training, which is too late to refuse.
    pictures.check(*(path.name for path in pictures.folder.glob("*.jpg")))
    if data is None:
        data, options = out / "shapes", TrainingOptions(size=192, minutes=minutes or 1.5)
        write_shapes(data, {"train": 400, "val": 40, "test": 60})
    train(data, out, options, resume=True, hooks=hooks)
    predictor, dataset = Predictor(out), load_dataset(data)
    _, records = split_to_score(dataset, None, predictor.trained_on)
    images = [Path(record["file_name"]) for record in records[:PICTURES]]
    files = [SourceFile(path, Path(path.name)) for path in images]
    for result in Pictures(pictures, files)(detect(predictor, files), predictor):
        unwrap(result)
    return evaluate(Predictor(out, threshold=0), dataset)
