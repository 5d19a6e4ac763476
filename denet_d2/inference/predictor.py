"""Detections in images, from a model file."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from detectron2.structures import Instances
from PIL import Image
from torch import nn

from ..checkpoint import ModelInfo, load_detector, read_info
from ..config import require_whole_detector
from ..data.labels import Record
from ..data.loaders import inference_batch_size
from ..data.mappers import InferenceMapper
from ..errors import UserError, unwrap
from .detectors import Detector, fast_detector
from .exported import RUNTIMES, load_exported
from .pipeline import map_ahead

Source = str | Path | Image.Image | np.ndarray


class Predictor:
    """Finds objects in paths, PIL images or BGR arrays.

    Each result is an `Instances` on the CPU with `pred_boxes` in the image's own pixels, `scores`
    and `pred_classes`, which index `classes`. Detections under `threshold` are left out; by
    default it is the one with the best F1 in validation. `model_path` may be an exported file too.
    """

    def __init__(
        self, model_path: str | Path, device: str | None = None, threshold: float | None = None
    ) -> None:
        detector: Detector
        if Path(model_path).suffix.lower() in RUNTIMES:
            if device not in (None, "cpu"):
                raise UserError("Here, exported models run on the CPU only.")
            detector, info = load_exported(Path(model_path))
        else:
            info = read_info(model_path)
            info.cfg.MODEL.DEVICE = str(device or info.cfg.MODEL.DEVICE)
            if info.cfg.MODEL.MASK_ON:  # masks are costly, so none is made only to be left out
                heads = info.cfg.MODEL.ROI_HEADS
                least = info.threshold if threshold is None else threshold
                heads.SCORE_THRESH_TEST = max(heads.SCORE_THRESH_TEST, least)
            detector = fast_detector(load_detector(info))
        self._adopt(detector, info, threshold)

    @classmethod
    def from_model(cls, model: nn.Module, info: ModelInfo) -> "Predictor":
        """A predictor on a copy of a model in memory."""
        predictor = cls.__new__(cls)
        predictor._adopt(fast_detector(model), info, None)
        return predictor

    def _adopt(self, detector: Detector, info: ModelInfo, threshold: float | None) -> None:
        require_whole_detector(info.cfg)
        self.detector, self.model = detector, detector.model
        self.classes, self.trained_on = info.classes, info.trained_on
        self.threshold = info.threshold if threshold is None else threshold
        self.mapper = InferenceMapper.from_config(info.cfg)
        self.batch_size = inference_batch_size(info.cfg)

    def __call__(self, images: Source | Sequence[Source]) -> Any:
        """One `Instances` for one image, and a list of them for a list."""
        if isinstance(images, Source) or not isinstance(images, Iterable):
            return next(self._start([self._prepare(images)]))
        return list(map(unwrap, self.stream(images)))

    def stream(self, images: Iterable[Source]) -> Iterator[Instances | UserError]:
        """Results in order and in flat memory. An unreadable image gives its error."""
        prepared = map_ahead(self._prepare, images, 2 * self.batch_size)
        running: Iterator[Instances | UserError] = iter(())
        while batch := list(islice(prepared, self.batch_size)):
            # A GPU works on this batch while the caller takes the results of the one before.
            finished, running = running, self._start(batch)
            yield from finished
        yield from running

    def _prepare(self, image: Source) -> Record:
        if not isinstance(image, Source):
            raise UserError(
                f"Expected a path, a PIL image or an array, not {type(image).__name__}."
            )
        source = _from_opencv(image) if isinstance(image, np.ndarray) else image
        return self.mapper.prepare(source, "BGR")

    def _start(self, batch: Sequence[Record | UserError]) -> Iterator[Instances | UserError]:
        readable = [inputs for inputs in batch if not isinstance(inputs, UserError)]
        wait = self.detector.start(readable) if readable else list

        def results() -> Iterator[Instances | UserError]:
            outputs = iter(wait())
            for inputs in batch:
                if isinstance(inputs, UserError):
                    yield inputs
                else:
                    found = next(outputs)["instances"].to("cpu")
                    yield found[found.scores >= self.threshold]

        return results()


def _from_opencv(pixels: np.ndarray) -> np.ndarray | Image.Image:
    """BGR pixels, or a PIL image for the image reader to convert."""
    channels = pixels.shape[2] if pixels.ndim == 3 else 1 if pixels.ndim == 2 else 0
    if not pixels.size or pixels.dtype != np.uint8 or channels not in (1, 3, 4):
        raise UserError(
            "An array must hold uint8 pixels, H×W×3 in BGR order (or grey, or BGRA), but this one "
            f"is {pixels.dtype} of shape {pixels.shape}."
        )
    if channels == 4:
        return Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA))
    return pixels if channels == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
