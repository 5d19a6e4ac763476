"""What a predictor finds in files, one image, page or frame at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.structures import Instances
from torch import Tensor

from ..errors import UserError
from ..inference import Predictor
from ..inference.sources import SourceFile, frames_in
from ..inference.video import Frame

Row = dict[str, Any]


@dataclass(frozen=True)
class Result:
    """The detections in one image, page or frame.

    Attributes:
        frame: None unless `file` is a video.
        classes: The names that `pred_classes` index.
        candidates: All that the predictor gave.
        found: Those of them that reach the threshold.
    """

    file: SourceFile
    frame: Frame | None
    classes: list[str]
    candidates: Instances
    found: Instances

    def row(self, found: Instances | None = None) -> Row:
        """What a line of JSON holds, for `found` if it is given."""
        found = self.found if found is None else found
        row: Row = {
            "file": str(self.file.path),
            "boxes": _rounded(found.pred_boxes.tensor, 3),
            "scores": _rounded(found.scores, 6),
            "labels": [self.classes[index] for index in found.pred_classes.tolist()],
        }
        if found.has("pred_masks"):
            row["masks"] = [result["segmentation"] for result in instances_to_coco_json(found, 0)]
        if found.has("pred_keypoints"):
            row["keypoints"] = _rounded(found.pred_keypoints, 3)
        if found.has("at_limit"):
            row["at_limit"] = True
        if self.file.page is not None:
            row["page"] = self.file.page
        if self.frame:
            row |= {"frame": self.frame.number, "time": round(self.frame.time, 6)}
        return row


Results = Iterable[Result | UserError]


def detect(predictor: Predictor, files: Iterable[SourceFile], threshold: float = 0) -> Results:
    """A result for each image, page and frame in turn, or the error of its file.

    `threshold` is the minimum score of a result's `found`, where it is above the predictor's.
    """
    waiting: deque[tuple[SourceFile, Frame | None]] = deque()  # tee would hold dozens of frames

    def images() -> Iterator[Any]:
        for file in files:
            for frame in frames_in(file) if file.is_video else [None]:
                waiting.append((file, frame if isinstance(frame, Frame) else None))
                yield frame.pixels if isinstance(frame, Frame) else frame or file

    for found in predictor.stream(images()):
        file, frame = waiting.popleft()
        if isinstance(found, UserError):
            yield found
        else:
            kept = found if threshold <= predictor.threshold else found[found.scores >= threshold]
            yield Result(file, frame, predictor.classes, found, kept)


class UniqueStems:
    """Gives the second of two equal names a number. Some file systems ignore case."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def __call__(self, stem: str) -> str:
        key, name = stem.casefold(), stem
        while name.casefold() in self._counts:
            self._counts[key] += 1
            name = f"{stem}-{self._counts[key]}"
        self._counts[name.casefold()] = 1
        return name


def _rounded(values: Tensor, decimals: int) -> list[Any]:
    # In numpy: each PyTorch call would hand the interpreter to a decoding thread.
    return values.numpy().astype(float).round(decimals).tolist()
