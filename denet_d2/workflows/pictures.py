"""The drawn images and videos of `denet predict` and `denet demo`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from typing import cast

import numpy as np

from ..errors import UserError, unwrap
from ..files import OutputFolder
from ..inference import Predictor
from ..inference.sources import SourceFile
from ..inference.video import import_av
from ..pipeline import map_ahead
from ..reports.video import video_writer
from .results import Result, Results, UniqueStems

MAX_JPEG_SIDE = 65_500


class Pictures:
    """Draws `files` into `out`, under their own names. It refuses at once if it may not."""

    def __init__(self, out: OutputFolder, files: Iterable[SourceFile]) -> None:
        unique = {".jpg": UniqueStems(), ".mp4": UniqueStems()}
        self._out, self._names = out, {}
        for file in files:
            suffix = ".mp4" if file.is_video else ".jpg"
            self._names[file] = unique[suffix](file.stem) + suffix
        out.check(*self._names.values())

    def __call__(self, results: Results, predictor: Predictor) -> Results:
        """Yield the results, while drawing them."""
        for video, group in groupby(results, _video_of):
            if video is None:
                yield from map_ahead(partial(self._image, predictor), group, predictor.batch_size)
                continue
            try:
                yield from self._video(predictor, cast(Iterator[Result], group))
            except UserError as error:
                yield error
            except import_av().FFmpegError as error:
                yield UserError(f"{video.path}: its video cannot be written: {error.strerror}")

    def _image(self, predictor: Predictor, item: Result | UserError) -> Result:
        result = unwrap(item)
        picture, name = predictor.draw(result.file, result.found), self._names[result.file]
        if max(picture.size) > MAX_JPEG_SIDE:
            name = name.removesuffix(".jpg") + ".png"
        with self._out.writing(name, durable=False) as draft:
            picture.save(draft, quality=90)
        return result

    def _video(self, predictor: Predictor, results: Iterator[Result]) -> Iterator[Result]:
        with ExitStack() as stack:
            for result in results:
                assert result.frame
                if result.frame.number == 0:
                    draft = stack.enter_context(self._out.writing(self._names[result.file]))
                    add = stack.enter_context(video_writer(draft, result.frame))
                add(np.asarray(predictor.draw(result.frame.pixels, result.found)), result.frame)
                yield result


def _video_of(result: Result | UserError) -> SourceFile | None:
    return result.file if isinstance(result, Result) and result.frame else None
