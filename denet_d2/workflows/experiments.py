"""`denet experiment`: the paper's tables and figure, and Fast R-CNN's compression."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.evaluation import inference_on_dataset

from ..checkpoint import ModelInfo, load_detector, read_info, save_model
from ..checkpoint.lookup import find_model
from ..config import Family
from ..data import Dataset, load_dataset
from ..data.loaders import InferenceBatches
from ..data.splits import split_to_score
from ..errors import UserError
from ..evaluation.coverage import IOU_THRESHOLDS, CoverageEvaluator
from ..inference import Predictor
from ..reports.results import Results, results_folder
from .comparison import check_reusable, complete_for_all, measure, train_apart
from .evaluation import evaluate
from .options import TrainingOptions

ROIS = (64, 144, 256, 400, 576, 784, 1024)
# λs, λt and λb.
LOSS_WEIGHTS = ("1,1,1", "1,10,1", "1,10,10", "1,100,0.1", "1,100,1", "1,100,10", "1,500,1")
LOSS_KEYS = ("HEAD.CLASS_LOSS_WEIGHT", "CORNERS.LOSS_WEIGHT", "HEAD.BOX_LOSS_WEIGHT")
RANKS = (256, 128, 64)


def _with_rois(model: Path, count: int) -> ModelInfo:
    info = replace(read_info(model), threshold=0)
    settings = info.cfg.MODEL
    if Family(info.cfg).one_stage:
        raise UserError(f"{model} is a RetinaNet, which has no RoIs.")
    if info.cfg.INPUT.SCALE:
        raise UserError(f"{model} runs on tiles, so an image has no fixed number of RoIs.")
    if count < 1:
        raise UserError("--rois must be at least 1.")
    settings.DENET.SEARCH.MAX_BOXES = settings.RPN.POST_NMS_TOPK_TEST = count
    settings.RPN.PRE_NMS_TOPK_TEST = max(settings.RPN.PRE_NMS_TOPK_TEST, count)
    info.cfg.TEST.FOLLOW_CROWDS, info.cfg.TEST.MAX_OBJECTS = False, 0  # or they would raise it
    return info


def _predictor(info: ModelInfo) -> Predictor:
    return Predictor.from_model(load_detector(info), info)


def _coverage(
    predictor: Predictor, info: ModelInfo, dataset: Dataset, split: str | None
) -> list[float]:
    """At each of `IOU_THRESHOLDS`."""
    _, records = split_to_score(dataset, split, info.trained_on)
    evaluator = CoverageEvaluator(predictor.model, records, info.cfg.MODEL.DENET.SEARCH.MAX_BOXES)
    loader = InferenceBatches(info.cfg, records)
    (shares,) = inference_on_dataset(predictor.model, loader, evaluator).values()
    return list(shares.values())


def vary_rois(
    data: Path, models: Sequence[Path], out: Path, counts: Sequence[int], split: str | None
) -> Results:
    """Table 5 and Figure 2."""
    plots = {"rois_coverage.svg": "coverage", "rois_speed.svg": "images/s", "rois_ap.svg": "AP"}
    files = results_folder(out, "experiment rois", "rois", *plots)
    cases = [(model, count, _with_rois(model, count)) for model in models for count in counts]
    dataset, rows = load_dataset(data), []
    for model, count, info in cases:
        predictor = _predictor(info)
        coverage = _coverage(predictor, info, dataset, split)[0]
        row = {"model": str(model), "RoIs": count, "coverage": coverage}
        row |= (measured := measure(predictor, dataset, split))
        rows.append(row | {"images/s": 1000 / measured["ms per image"]})
    results = Results(rows, ("model", "RoIs", "coverage", "images/s", "AP", "AP50"))
    results.write_table(files, "rois")
    for name, column in plots.items():
        results.write_plot(files, name, "RoIs", column)
    return results


def cover(data: Path, models: Sequence[Path], out: Path, count: int, split: str | None) -> Results:
    """Table 7."""
    files = results_folder(out, "experiment coverage", "coverage", "coverage.svg")
    infos = {str(model): _with_rois(model, count) for model in models}
    dataset, columns = load_dataset(data), [f"IoU {iou}" for iou in IOU_THRESHOLDS]
    rows: list[dict[str, Any]] = []
    points = []
    for name, info in infos.items():
        shares = _coverage(_predictor(info), info, dataset, split)
        rows.append({"model": name, "RoIs": count, **dict(zip(columns, shares, strict=True))})
        for iou, share in zip(IOU_THRESHOLDS, shares, strict=True):
            points.append({"model": name, "IoU": iou, "coverage": share})
    results = Results(rows, ("model", "RoIs", *columns))
    results.write_table(files, "coverage")
    Results(points, ()).write_plot(files, "coverage.svg", "IoU", "coverage")
    return results


def _loss_weights(text: str) -> list[float]:
    try:
        weights = [float(word) for word in text.split(",")]
    except ValueError:
        weights = []
    if len(weights) != len(LOSS_KEYS) or not all(0 <= weight < 1e9 for weight in weights):
        raise UserError(f"Write --weights {text} as CLASS,CORNER,BOX, such as 1,100,0.1.")
    return weights


def vary_losses(
    data: Path, out: Path, triples: Sequence[str], shared: TrainingOptions, split: str | None
) -> Results:
    """Table 4. Finished runs in `out` are reused."""
    files = results_folder(out, "experiment losses", "losses", "losses.svg")
    cases, dataset, rows = list(map(_loss_weights, triples)), load_dataset(data), []
    shared = complete_for_all(shared, dataset, split)
    runs = []
    for weights in cases:
        names = [f"{weight:g}" for weight in weights]
        pairs = [(f"MODEL.DENET.{key}", name) for key, name in zip(LOSS_KEYS, names, strict=True)]
        # With one seed, the runs see the same samples.
        overrides = sum(pairs, ("SEED", "0", *shared.overrides))
        folder, options = out / "-".join(names), replace(shared, overrides=overrides)
        check_reusable(folder, options, dataset)
        runs.append((weights, names, folder, options))
    for weights, names, folder, options in runs:
        train_apart(data, folder, options)
        row: dict[str, Any] = dict(zip(("λs", "λt", "λb"), weights, strict=True))
        row["model"] = f"λs {names[0]}, λb {names[2]}"
        rows.append(row | evaluate(Predictor(folder, threshold=0), dataset, split))
    results = Results(rows, ("λs", "λt", "λb", "AP", "AP50"))
    results.write_table(files, "losses")
    results.write_plot(files, "losses.svg", "λt", "AP50")
    return results


def truncate(
    data: Path, model: Path, out: Path, ranks: Sequence[int], split: str | None
) -> Results:
    """Writes a model file for each rank, and scores it beside the full model."""
    info, files = read_info(model), {"full": find_model(model)}
    head = info.cfg.MODEL.DENET.HEAD
    if not Family(info.cfg).sparse or head.SVD_RANK:
        raise UserError(f"{model} has no sparse head of full rank to compress.")
    if min(ranks) < 1:
        raise UserError("--rank must be at least 1.")
    names = {rank: f"rank{rank}.safetensors" for rank in ranks}
    others = "svd.svg", *names.values()
    folder = results_folder(out, "experiment svd", "svd", *others, inputs=[files["full"]])
    dataset, rows = load_dataset(data), []
    split_to_score(dataset, split, info.trained_on)  # a wrong name must not wait for the files
    for rank, name in names.items():
        head.SVD_RANK, files[str(rank)] = rank, out / name
        with folder.writing(name) as draft:
            save_model(draft, load_detector(info), info)
    for name, file in files.items():
        row = {"model": str(model), "rank": name, "MB": file.stat().st_size / 1e6}
        rows.append(row | measure(Predictor(file, threshold=0), dataset, split))
    results = Results(rows, ("rank", "MB", "ms per image", "AP", "AP50"))
    results.write_table(folder, "svd")
    results.write_plot(folder, "svd.svg", "MB", "AP")
    return results
