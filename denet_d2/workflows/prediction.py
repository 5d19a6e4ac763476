"""`denet predict`: detections in files, as rows, pictures or a dataset."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import UserError
from ..files import OutputFolder
from ..inference import Predictor
from ..inference.sources import find_files
from .pictures import Pictures
from .prelabels import Prelabels
from .result_files import JSON_LINES, ROWS_FILE, coco_file, csv_files
from .results import Row, detect


@dataclass
class Summary:
    """`images` counts pages and frames too, and `counts` the objects of each class in them."""

    images: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    errors: list[UserError] = field(default_factory=list)


def predict(
    model: str | Path,
    sources: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    threshold: float | None = None,
    only: Sequence[str] | None = None,
    agnostic_nms: float | None = None,
    draw: bool = True,
    csv: bool = False,
    coco: str | Path | None = None,
    labels: str | None = None,
    scale: float | None = None,
    max_objects: int | None = None,
    device: str | None = None,
    report: Callable[[Row | UserError], object] = lambda _: None,
) -> Summary:
    """Find objects in files, as `denet predict` does.

    A bad argument raises a UserError before anything is written. A file that cannot be read is
    listed in the summary's `errors`, and the rest are done.

    Args:
        model, threshold, only, agnostic_nms, scale, max_objects, device: As for `Predictor`.
        sources: Images, videos and folders of them.
        out: The folder for `predictions.jsonl` and what the next four ask for.
        draw: Whether to write each source with its boxes. A dataset's images are never drawn on.
        csv: Whether to write `predictions.csv` and `counts.csv`.
        coco: A COCO file, with whose ids to write `coco_results.json`, whatever the threshold.
        labels: "coco", "yolo" or "voc", to make `out` a model-labelled dataset.
        report: Called with each image's row, as in `predictions.jsonl`, and with each error.
    """
    paths = [Path(sources)] if isinstance(sources, str | Path) else [*map(Path, sources)]
    only = [only] if isinstance(only, str) else only
    if out is not None:
        _check_folder(Path(out), paths)
    elif csv or coco or labels:
        raise UserError("--csv, --coco and --labels need --out, the folder for the results.")
    if labels and (csv or coco):
        raise UserError("--labels cannot go with --csv or --coco, whose files look like labels.")
    files = find_files(paths, None if out is None else Path(out))
    predictor = Predictor(
        model,
        device,
        0 if coco else threshold,
        only=only,
        agnostic_nms=agnostic_nms,
        scale=scale,
        max_objects=max_objects,
    )
    threshold = predictor.info.threshold if threshold is None else threshold

    results = detect(predictor, files, threshold)
    if out is not None:
        inputs = [model, *(file.path for file in files), *([coco] if coco else [])]
        folder = OutputFolder(out, "predict", inputs)
        wanted = [name for name in predictor.classes if only is None or name in only]
        tables = [JSON_LINES, *(csv_files(wanted) if csv else [])]
        tables += [coco_file(Path(coco), wanted)] if coco else []
        folder.check(*(table.name for table in tables))
        if labels:
            results = Prelabels(folder, files, labels, predictor)(results)
        elif draw:
            results = Pictures(folder, files)(results, predictor)
        for table in tables:
            results = table.store(results, folder)

    summary = Summary()
    for result in results:
        if isinstance(result, UserError):
            summary.errors.append(result)
            report(result)
        else:
            summary.images += 1
            summary.counts.update((row := result.row())["labels"])
            report(row)
    return summary


def _check_folder(out: Path, sources: Sequence[Path]) -> None:
    for source in sources:
        home = source if source.is_dir() else source.parent
        if home.resolve().is_relative_to(out.resolve()):
            raise UserError(f"--out {out} holds {source}. Give a folder of its own.")
        # The rest alone would take the place of all the earlier rows.
        if not os.path.lexists(source) and (out / ROWS_FILE).exists():
            raise UserError(f"{source} does not exist, so {out} is left as it is.")
