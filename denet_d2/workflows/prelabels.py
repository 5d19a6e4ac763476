"""`denet predict --labels`: a model-labelled dataset, for a person to correct."""

import logging
import re
import shutil
from collections.abc import Iterable

from PIL import Image

from ..data.decoders import decode
from ..data.label_formats import FORMATS, LabelledImage
from ..errors import UserError, unwrap
from ..files import LEDGER, OutputFolder
from ..inference import Predictor
from ..inference.sources import SourceFile
from ..pipeline import map_ahead
from .result_files import ROWS_FILE
from .results import Result, Results, UniqueStems

logger = logging.getLogger(__name__)

_LOSSY = (".jpg", ".jpeg", ".jfif", ".mpo", ".heic", ".heif", ".avif")
# What a list of names, XML or a URL would trip over.
_AWKWARD = re.compile(r'[\s\x00-\x1f\ud800-\udfff/\\"#%?]')


class Prelabels:
    """Writes `files` and their labels into `out`, in the format `kind`, or refuses at once."""

    def __init__(
        self, out: OutputFolder, files: Iterable[SourceFile], kind: str, predictor: Predictor
    ) -> None:
        if kind not in FORMATS:
            raise UserError(f"--labels must be one of {', '.join(FORMATS)}, not {kind!r}.")
        self._out, self._predictor, self._format = out, predictor, FORMATS[kind](predictor.classes)
        self._unique = UniqueStems()
        self._unique("classes")  # labelImg keeps classes.txt among the labels
        self._stems = {file: self._unique(_AWKWARD.sub("_", file.stem)) for file in files}
        self._check()

    def _check(self) -> None:
        folder, form = self._out.folder, self._format
        # Beside other labels, a reader might take these in place of a person's.
        ours = {*form.entries, ROWS_FILE} if (folder / LEDGER).exists() else set()
        if other := [path for path in folder.glob("[!.]*") if path.name not in ours]:
            raise UserError(f"--labels needs a folder of its own, but there is {other[0]}.")
        for name, text in form.class_files().items():
            if (folder / name).exists() and (folder / name).read_text("utf-8", "replace") != text:
                raise UserError(f"{folder / name} has other classes. Give another --out.")
        self._out.check(*form.index_files([], folder))
        for file, stem in self._stems.items():
            if not file.is_video and not self._is_corrected(stem):
                self._out.check(self._image_name(file, stem))

    def __call__(self, results: Results) -> Results:
        """Yield the results, while writing them."""
        jobs = ((result, self._stem(result)) for result in results)
        images: list[LabelledImage] = []
        kept = 0
        for done in map_ahead(lambda job: self._write(*job), jobs, self._predictor.batch_size):
            if isinstance(done, UserError):
                yield done
                continue
            if not images and not kept:  # an interrupted run leaves a usable dataset
                for name, text in self._format.class_files().items():
                    if not (self._out.folder / name).exists():
                        self._out.write(name, text)
            result, image = done
            images += [image] if image else []
            kept += image is None
            yield result
        if images:
            for name, text in self._format.index_files(images, self._out.folder).items():
                self._out.write(name, text)
        if kept:
            logger.warning(f"Kept {kept} label files that a person changed, with their images.")

    def _stem(self, result: Result | UserError) -> str:
        if isinstance(result, UserError):
            return ""
        stem = self._stems[result.file]
        return self._unique(f"{stem}_{result.frame.number:06d}") if result.frame else stem

    def _image_name(self, file: SourceFile, stem: str) -> str:
        lossy = file.is_video or file.path.suffix.lower() in _LOSSY
        return f"{self._format.images}/{stem}{'.jpg' if lossy else '.png'}"

    def _is_corrected(self, stem: str) -> bool:
        name = self._format.label_name(stem)
        return bool(name and (self._out.folder / name).exists() and not self._out.owns(name))

    def _write(self, item: Result | UserError, stem: str) -> tuple[Result, LabelledImage | None]:
        result = unwrap(item)
        if self._is_corrected(stem):
            return result, None
        name = self._image_name(result.file, stem)
        with self._out.writing(name, durable=False) as draft:
            if not result.frame and _opens_alike_everywhere(result.file):
                shutil.copyfile(result.file.path, draft)
            else:
                source = result.frame.pixels if result.frame else result.file
                Image.fromarray(self._predictor.read(source)).save(draft, quality=95)
        found = result.found[result.found.pred_boxes.nonempty(1)]
        indices, boxes = found.pred_classes.tolist(), found.pred_boxes.tensor.tolist()
        objects = list(zip(indices, boxes, strict=True))
        height, width = found.image_size
        image = LabelledImage(name.rpartition("/")[2], height, width, objects)
        if label := self._format.label_name(stem):
            self._out.write(label, self._format.label_text(image), durable=False)
        return result, image


def _opens_alike_everywhere(file: SourceFile) -> bool:
    """Labelling tools all read JPEG and PNG, but differ on EXIF's orientation."""
    with file.path.open("rb") as stream:
        is_common = stream.read(4).startswith((b"\xff\xd8", b"\x89PNG"))
    is_named_so = file.path.suffix.lower() in (".jpg", ".jpeg", ".png")
    return is_common and is_named_so and decode(file.path, 1).orientation not in range(2, 9)
