"""Detections in images, from a model file."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np
import torch
from detectron2.structures import Instances
from PIL import Image
from torch import nn

from ..checkpoint import ModelInfo, load_detector, read_info
from ..config import override
from ..config.limits import capacity
from ..config.queries import require_standalone
from ..data.depth import to_8_bits
from ..data.images import read_image
from ..data.labels import Record
from ..data.loaders import inference_batch_size
from ..data.mappers import InferenceMapper
from ..errors import UserError, attempt, unwrap
from ..pipeline import map_ahead
from .detectors import Detector, LimitWatch, fast_detector
from .drawing import draw_detections
from .exported import RUNTIMES, load_exported
from .live import Live
from .selection import Selection
from .sources import SourceFile, find_files, images_in, is_url, read_frames
from .tiles import with_tiles

logger = logging.getLogger(__name__)

# An image of this many inputs' sides that shows nothing may have objects too small to see.
MUCH_LARGER = 3
Source = str | Path | Image.Image | np.ndarray
Input = Source | SourceFile | UserError  # an error is passed on in its image's place


class Predictor:
    """Finds objects in paths, PIL images or BGR arrays.

    Each result is an `Instances` on the CPU with `pred_boxes` in the image's own pixels, `scores`
    and `pred_classes`, which index `classes`. It has the field `at_limit` if it may lack objects
    because there were too many.

    Args:
        model_path: A model file, the folder of a run, or an exported file.
        device: "cpu", "cuda" or "cuda:N". By default a GPU, if there is one.
        threshold: The least score. By default the one with the best F1 in validation.
        only: The names of the classes to keep.
        agnostic_nms: An IoU from which a box also suppresses weaker boxes of other classes, so that
            one object counts once.
        scale: Resize images by this factor and run on tiles, or with 0 shrink each to one input.
            By default, as the model was trained.
        max_objects: How many objects in one input the limits serve where they are static: on a
            GPU, and in other models than DeNet+. By default, the training data's most.
        exact: With True, a model file runs in PyTorch's own float32 layers, which is slower.
    """

    selection = Selection()

    def __init__(
        self,
        model_path: str | Path,
        device: str | None = None,
        threshold: float | None = None,
        *,
        only: Sequence[str] | None = None,
        agnostic_nms: float | None = None,
        scale: float | None = None,
        max_objects: int | None = None,
        exact: bool | None = None,
    ) -> None:
        detector: Detector
        # At another scale, objects may be of any size.
        any_size = None if scale is None else 0
        given = {
            "INPUT.SCALE": scale,
            "INPUT.MAX_OBJECT_SIZE": any_size,
            "TEST.MAX_OBJECTS": max_objects,
            "TEST.EXACT": exact,
        }
        settings = [word for pair in given.items() if pair[1] is not None for word in pair]
        if Path(model_path).suffix.lower() in RUNTIMES:
            if device not in (None, "cpu"):
                raise UserError("Here, exported models run on the CPU only.")
            if max_objects is not None:
                raise UserError(
                    "An exported model's limits are fixed. Give --max-objects to export."
                )
            detector, info = load_exported(Path(model_path))
            override(info.cfg, [*settings, "TEST.FOLLOW_CROWDS", False, "MODEL.DEVICE", "cpu"])
        else:
            info = read_info(model_path)
            override(info.cfg, [*settings, "MODEL.DEVICE", str(device or info.cfg.MODEL.DEVICE)])
            if info.cfg.MODEL.MASK_ON:  # masks are costly, so none is made only to be left out
                heads = info.cfg.MODEL.ROI_HEADS
                minimum = info.threshold if threshold is None else threshold
                heads.SCORE_THRESH_TEST = max(heads.SCORE_THRESH_TEST, minimum)
            detector = fast_detector(load_detector(info), info.cfg.TEST.EXACT)
        self._adopt(detector, info, threshold)
        self.selection = Selection.by_names(self.classes, only, agnostic_nms)

    @classmethod
    def from_model(cls, model: nn.Module, info: ModelInfo) -> "Predictor":
        """A predictor on a copy of a model in memory."""
        predictor = cls.__new__(cls)
        predictor._adopt(fast_detector(model, info.cfg.TEST.EXACT), info, None)
        return predictor

    def _adopt(self, detector: Detector, info: ModelInfo, threshold: float | None) -> None:
        require_standalone(info.cfg)
        self.info, self.untiled, self.model = info, detector, detector.model
        self.detector = with_tiles(
            LimitWatch(detector, capacity(info.cfg), info.threshold), info.cfg
        )
        self._hinted = False
        self.classes, self.trained_on = info.classes, info.trained_on
        self.threshold = info.threshold if threshold is None else threshold
        self.mapper = InferenceMapper.from_config(info.cfg)
        self.batch_size = inference_batch_size(info.cfg)

    def __call__(self, images: Source | Sequence[Source]) -> Any:
        """One `Instances` for one image, and a list of them for a list."""
        if isinstance(images, Source) or not isinstance(images, Iterable):
            return next(self._start([self._prepare(images)]))
        return list(map(unwrap, self.stream(images)))

    def stream(self, source: Iterable[Input] | str | Path | int) -> Iterator[Instances | UserError]:
        """Results in order and in flat memory. A file that cannot be read gives its error.

        Args:
            source: An iterable of images, which may reuse one array or PIL image; a video file;
                a folder of images and videos; a URL; or a camera's index. From a camera or a live
                stream the newest frame is taken each time, and those before it are dropped.
        """
        if isinstance(source, int) or is_url(source):
            frames = read_frames(cast(int | str, source))
            return (self(f) for f in frames) if isinstance(frames, Live) else self._batched(frames)
        if isinstance(source, str | Path):
            if not Path(source).exists():
                raise UserError(f"{source}: No such file or directory")
            return self._batched(images_in(find_files([Path(source)])))
        is_fixed = isinstance(source, list | tuple)
        return self._batched(source if is_fixed else map(self._snapshot, source))

    def draw(self, image: Source | SourceFile, found: Instances) -> Image.Image:
        """A new RGB picture of `image`, upright, with the boxes, labels and masks of `found`."""
        rgb = self.read(image)
        if rgb.shape[:2] != tuple(found.image_size):
            raise UserError("These detections are of another image: its size differs.")
        return draw_detections(rgb, found, self.classes)

    def read(self, image: Source | SourceFile) -> np.ndarray:
        """The H×W×3 uint8 RGB pixels that the model sees in `image`, before resizing."""
        if isinstance(image, np.ndarray):
            return cv2.cvtColor(self._to_bgr(image), cv2.COLOR_BGR2RGB)
        if isinstance(image, SourceFile):
            return read_image(image.path, self.mapper.value_range, image.page or 0)
        return read_image(image, self.mapper.value_range)

    def _batched(self, images: Iterable[Input]) -> Iterator[Instances | UserError]:
        prepared = map_ahead(self._prepare, images, 1 if self.mapper.scale else 2 * self.batch_size)
        running: Iterator[Instances | UserError] = iter(())
        while batch := list(islice(prepared, self.batch_size)):
            # A GPU works on this batch while the caller takes the results of the one before.
            finished, running = running, self._start(batch)
            yield from finished
        yield from running

    def _snapshot(self, image: Input) -> Input:
        """The image as it is now: a thread reads it later, when its source may have moved on."""
        if isinstance(image, Image.Image):
            return attempt(lambda: cv2.cvtColor(self.read(image), cv2.COLOR_RGB2BGR))
        return image.copy() if isinstance(image, np.ndarray) else image

    def _prepare(self, image: Input) -> Record:
        if isinstance(image := unwrap(image), SourceFile):
            return self.mapper.prepare(self.read(image) if image.page else image.path)
        if not isinstance(image, Source):
            raise UserError(
                f"Expected a path, a PIL image or an array, not {type(image).__name__}."
            )
        source = self._to_bgr(image) if isinstance(image, np.ndarray) else image
        return self.mapper.prepare(source, "BGR")

    def _to_bgr(self, pixels: np.ndarray) -> np.ndarray:
        """H×W×3 uint8, from any array that OpenCV reads an 8-bit or 16-bit file to."""
        channels = pixels.shape[2] if pixels.ndim == 3 else 1 if pixels.ndim == 2 else 0
        if (
            not pixels.size
            or pixels.dtype not in (np.uint8, np.uint16)
            or channels not in (1, 3, 4)
        ):
            raise UserError(
                "An array must hold uint8 or uint16 pixels, H×W×3 in BGR order (or grey, or BGRA), "
                f"but this one is {pixels.dtype} of shape {pixels.shape}."
            )
        if pixels.dtype == np.uint16:
            pixels = to_8_bits(
                pixels[..., :3] if channels == 4 else pixels, self.mapper.value_range
            )
        elif channels == 4:  # the reader treats all colours alike
            return read_image(Image.fromarray(pixels))
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if channels == 1 else pixels

    def _start(self, batch: Sequence[Record | UserError]) -> Iterator[Instances | UserError]:
        readable = [inputs for inputs in batch if not isinstance(inputs, UserError)]
        wait = self.detector.start(readable) if readable else list

        def results() -> Iterator[Instances | UserError]:
            outputs = iter(wait())
            for inputs in batch:
                if isinstance(inputs, UserError):
                    yield inputs
                else:
                    yield self._result(next(outputs))

        return results()

    def _result(self, output: Record) -> Instances:
        found = output["instances"].to("cpu")
        found, spec = found[found.scores >= self.threshold], self.mapper
        is_large = not spec.scale and max(found.image_size) >= MUCH_LARGER * spec.max_size > 0
        if is_large and not len(found) and not self._hinted:
            self._hinted = True
            logger.warning(
                f"Nothing is found in an image that is shrunk to {spec.max_size} px. If its "
                "objects are small, look closer with --scale, such as 1 (in Python, scale=1)."
            )
        if output.get("at_limit"):
            found.at_limit = torch.ones(len(found), dtype=torch.bool)
        return self.selection(found)
