"""`denet predict`: detections in files, and pictures of them."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from detectron2.evaluation.coco_evaluation import instances_to_coco_json
from detectron2.structures import Instances
from torch import Tensor

from ..data.images import read_image
from ..errors import UserError, attempt, unwrap
from ..files import replacing
from ..inference import Predictor
from ..inference.pipeline import map_ahead
from ..inference.sources import SourceFile, Video, find_files
from ..reports.drawing import draw_detections

Row = dict[str, Any]
Item = TypeVar("Item")


def _remembering(items: Iterable[Item], memory: deque[Item]) -> Iterator[Item]:
    # itertools.tee would hold dozens of video frames.
    for item in items:
        memory.append(item)
        yield item


def _rounded(values: Tensor, decimals: int) -> list[Any]:
    # In numpy: each PyTorch call would hand the interpreter to a decoding thread.
    return values.numpy().astype(float).round(decimals).tolist()


class FilePredictor:
    """Gives a row for each image or frame, or its error, and draws into `out` if there is one."""

    def __init__(self, predictor: Predictor, out: Path | None) -> None:
        self.predictor, self.out = predictor, out
        self._taken: set[str] = set()

    def __call__(self, sources: Sequence[Path]) -> Iterator[Row | UserError]:
        for source in sources:
            home = source if source.is_dir() else source.parent
            if self.out and home.resolve().is_relative_to(self.out.resolve()):
                raise UserError(f"--out {self.out} holds {source}. Give a folder of its own.")
        found = False
        for is_video, files in groupby(find_files(sources, self.out), lambda file: file.is_video):
            found = True
            yield from (self._videos if is_video else self._images)(files)
        if not found:
            raise UserError(f"There is no image or video in {', '.join(map(str, sources))}.")

    def _row(self, file: SourceFile, found: Instances) -> Row:
        row = {
            "file": str(file.path),
            "boxes": _rounded(found.pred_boxes.tensor, 3),
            "scores": _rounded(found.scores, 6),
            "labels": [self.predictor.classes[index] for index in found.pred_classes.tolist()],
        }
        if found.has("pred_masks"):
            row["masks"] = [result["segmentation"] for result in instances_to_coco_json(found, 0)]
        if found.has("pred_keypoints"):
            row["keypoints"] = _rounded(found.pred_keypoints, 3)
        return row

    def _target(self, file: SourceFile, suffix: str) -> Path | None:
        """Where to draw a file. Files of one name get a number, so that none replaces another."""
        if self.out is None:
            return None
        name, number = file.name.with_suffix(suffix), 1
        while str(name).casefold() in self._taken:
            number += 1
            name = file.name.with_name(f"{file.name.stem}-{number}{suffix}")
        self._taken.add(str(name).casefold())
        (self.out / name).parent.mkdir(parents=True, exist_ok=True)
        return self.out / name

    def _images(self, files: Iterable[SourceFile]) -> Iterator[Row | UserError]:
        def finish(job: tuple[SourceFile, Instances | UserError, Path | None]) -> Row:
            file, found, target = job[0], unwrap(job[1]), job[2]
            if target:
                picture = draw_detections(read_image(file.path), found, self.predictor.classes)
                with replacing(target, durable=False) as draft:
                    picture.save(draft, quality=90)
            return self._row(file, found)

        waiting: deque[SourceFile] = deque()
        results = self.predictor.stream(file.path for file in _remembering(files, waiting))
        paired = ((waiting.popleft(), found) for found in results)
        jobs = ((file, found, self._target(file, ".jpg")) for file, found in paired)
        if self.out is None:  # only drawing is worth the threads
            return (attempt(finish, job) for job in jobs)
        return map_ahead(finish, jobs, self.predictor.batch_size)

    def _videos(self, files: Iterable[SourceFile]) -> Iterator[Row | UserError]:
        for file in files:
            try:
                yield from self._frames(file)
            except UserError as error:
                yield error

    def _frames(self, file: SourceFile) -> Iterator[Row]:
        video, target = Video(file.path), self._target(file, ".mp4")
        waiting: deque[np.ndarray] = deque()
        writer = cv2.VideoWriter()
        with ExitStack() as stack:
            results = map(unwrap, self.predictor.stream(_remembering(video, waiting)))
            for number, found in enumerate(results):
                frame = waiting.popleft()
                if target and not number:
                    draft = stack.enter_context(replacing(target.absolute()))
                    stack.callback(writer.release)
                    codec, size = cv2.VideoWriter.fourcc(*"mp4v"), found.image_size[::-1]
                    if not writer.open(str(draft), codec, video.rate, size):
                        raise UserError(f"{target}: the video cannot be written")
                if target:
                    rgb = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
                    picture = draw_detections(rgb, found, self.predictor.classes)
                    writer.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))
                yield self._row(file, found) | {"frame": number}
        video.check_complete()
