"""The commands: each parses its arguments, calls one workflow and prints.

Each imports its workflow itself, so that help and mistakes do not wait for PyTorch.
"""

import json
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from .._started import STARTED
from . import experiments, output
from .parameters import (
    Data,
    Device,
    Epochs,
    Json,
    MaxObjects,
    Model,
    MoreData,
    Overrides,
    ResultsFolder,
    Scale,
    Size,
    SkipBroken,
    Split,
    TrainSplit,
    ValSplit,
)

app = Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

app.add_typer(experiments.app, name="experiment")


def print_version(asked: bool) -> None:
    if asked:
        print(version("denet_d2"))
        raise Exit


@app.callback()
def denet(
    _: Annotated[
        bool, Option("--version", callback=print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train and run DeNet object detectors."""


@app.command()
def inspect(
    data: Data,
    add_data: MoreData = None,
    skip_broken: SkipBroken = False,
    size: Size = None,
    as_json: Json = False,
) -> None:
    """Check a dataset, and count its images and boxes."""
    from ..data import load_dataset
    from ..data.datasets import summarize
    from ..workflows.options import TrainingOptions
    from ..workflows.plan import complete_options

    dataset = load_dataset([data, *(add_data or ())], skip_broken=skip_broken)
    chosen = complete_options(TrainingOptions(size=size), dataset.splits[dataset.main_split])
    summary = summarize(dataset, int(chosen.size or 0), chosen.scale or 0)
    if as_json:
        print(json.dumps(summary))
    else:
        output.print_summary(summary)
    for warning in summary["warnings"]:
        output.messages.print(warning, style="yellow")


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(help="The folder for the model, report and checkpoints.")],
    overrides: Overrides = None,
    model: Annotated[
        str | None,
        Option(help="A name such as denet_nano, a config, or a model file to tune."),
    ] = None,
    backbone: Annotated[str | None, Option(help="timm/NAME, in place of the ResNet.")] = None,
    cold: Annotated[bool, Option("--cold", help="Start from ImageNet, not a detector.")] = False,
    size: Size = None,
    scale: Scale = None,
    epochs: Epochs = None,
    minutes: Annotated[float | None, Option(help="The time for the whole command.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out, if any.")] = False,
    train_split: TrainSplit = None,
    val_split: ValSplit = None,
    add_data: MoreData = None,
    skip_broken: SkipBroken = False,
    num_gpus: Annotated[int, Option(help="Processes on each machine, one for each GPU.")] = 1,
    num_machines: Annotated[int, Option(help="Run the command on each of them.")] = 1,
    machine_rank: Annotated[int, Option(help="This machine's number, from 0.")] = 0,
    dist_url: Annotated[str, Option(help="tcp://FIRST_MACHINE:PORT.")] = "auto",
) -> None:
    """Train a detector, keep its best weights and write a report."""
    from .. import api
    from ..config import default_config, override

    words = list(overrides or ())
    override(default_config(), words)  # names a faulty pair
    run = api.train(
        [data, *(add_data or ())],
        out,
        model=model,
        backbone=backbone,
        cold=cold,
        size=size,
        scale=scale,
        epochs=epochs,
        minutes=minutes,
        resume=resume,
        train_split=train_split,
        val_split=val_split,
        skip_broken=skip_broken,
        settings=dict(zip(words[::2], words[1::2], strict=True)),
        num_gpus=num_gpus,
        num_machines=num_machines,
        machine_rank=machine_rank,
        dist_url=dist_url,
        started=STARTED,
    )
    if run.metrics:
        print(
            f"Best validation AP {run.metrics['AP'] or 0:.1f}, AP50 {run.metrics['AP50'] or 0:.1f}"
        )
        print(f"Model:  {run.model_file}\nReport: {run.report_file}")


@app.command("eval")
def evaluate(
    model: Model,
    data: Data,
    split: Split = None,
    out: Annotated[
        Path | None, Option(help="A folder for a report with likely label errors.")
    ] = None,
    add_data: MoreData = None,
    skip_broken: SkipBroken = False,
    scale: Scale = None,
    max_objects: MaxObjects = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Score a model on a dataset: COCO's metrics, precision and recall."""
    from .. import api

    scores = api.evaluate(
        model,
        [data, *(add_data or ())],
        split=split,
        out=out,
        scale=scale,
        max_objects=max_objects,
        skip_broken=skip_broken,
        device=device,
    )
    if as_json:
        print(json.dumps(scores))
    else:
        output.print_scores(scores)


@app.command()
def predict(
    model: Model,
    sources: Annotated[list[Path], Argument(help="Images, videos and folders of them.")],
    out: Annotated[Path | None, Option(help="The folder for pictures and JSON Lines.")] = None,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="The least score. By default that of the best F1.")
    ] = None,
    only: Annotated[list[str] | None, Option(help="Keep only this class. Repeat it.")] = None,
    agnostic_nms: Annotated[
        float | None,
        Option(metavar="IOU", help="NMS across classes, such as 0.5, so an object counts once."),
    ] = None,
    labels: Annotated[
        str | None, Option(help="coco, yolo or voc: make --out a model-labelled dataset.")
    ] = None,
    csv: Annotated[bool, Option("--csv", help="Write boxes and counts as CSV to --out.")] = False,
    coco: Annotated[
        Path | None, Option(help="Write COCO results, with the ids of this COCO file, to --out.")
    ] = None,
    draw: Annotated[bool, Option(help="Write pictures and videos to --out.")] = True,
    scale: Scale = None,
    max_objects: MaxObjects = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Find objects in images and videos. Exits with 2 if some file could not be read."""
    from ..workflows import prediction

    summary = prediction.predict(
        model,
        sources,
        out,
        threshold=threshold,
        only=only or None,
        agnostic_nms=agnostic_nms,
        draw=draw,
        csv=csv,
        coco=coco,
        labels=labels,
        scale=scale,
        max_objects=max_objects,
        device=device,
        report=partial(output.print_row, as_json=as_json),
    )
    if summary.images > 1 and not as_json:
        output.messages.print(f"In {summary.images:,} images: {output.counted(summary.counts)}")
    if summary.errors:
        raise Exit(2)


@app.command()
def compare(
    data: Data,
    out: ResultsFolder,
    model: Annotated[list[str], Option(help="NAME:MINUTES, or NAME with --epochs. Repeat it.")],
    overrides: Overrides = None,
    size: Size = None,
    scale: Scale = None,
    epochs: Epochs = None,
    train_split: TrainSplit = None,
    val_split: ValSplit = None,
    split: Split = None,
    as_json: Json = False,
) -> None:
    """Train several models alike, and compare their accuracy and speed."""
    from ..workflows import comparison
    from ..workflows.options import TrainingOptions

    options = TrainingOptions(
        None, size, epochs, None, train_split, val_split, tuple(overrides or ()), scale
    )
    output.print_results(comparison.compare(data, out, model, options, split), as_json)


@app.command()
def export(
    model: Model,
    out: Annotated[Path, Option(help="The file to write: NAME.onnx, or NAME.xml for OpenVINO.")],
    kind: Annotated[str | None, Option("--format", help="onnx, or openvino for NAME.xml.")] = None,
    int8: Annotated[Path | None, Option(help="Quantise for OpenVINO on this dataset.")] = None,
    check: Annotated[Path | None, Option(help="Compare with the original on this dataset.")] = None,
    square: Annotated[bool, Option("--square", help="Give the input one fixed shape.")] = False,
    winograd: Annotated[
        bool | None,
        Option(help="Faster in OpenVINO but slower to start. On from 512 px, except with AMX."),
    ] = None,
    max_objects: MaxObjects = None,
) -> None:
    """Write a model that runs without PyTorch, from pixels to final boxes."""
    from ..workflows import exporting

    print(
        exporting.export_model(
            model,
            out,
            format=kind,
            int8=int8,
            check=check,
            square=square,
            winograd=winograd,
            max_objects=max_objects,
        )
    )


@app.command()
def bench(
    models: Annotated[
        list[str] | None, Argument(help="Names, model files or exported files.")
    ] = None,
    batch: Annotated[list[int] | None, Option(help="A batch size. By default 1, 8 and 32.")] = None,
    seconds: Annotated[float, Option(help="How long each row is timed.")] = 2,
    peers: Annotated[bool, Option(help="Time Faster R-CNN and RetinaNet too.")] = True,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Time models beside Faster R-CNN and RetinaNet. It needs no data and no weights."""
    from ..workflows import benchmarking

    rows = benchmarking.benchmark(models or (), batch or (), device, seconds, peers)
    if as_json:
        print(json.dumps(rows))
    else:
        output.print_timings(rows)


@app.command("demo")
def run_demo(
    out: Annotated[Path, Option(help="The folder for everything.")] = Path("output/demo"),
    data: Annotated[Path | None, Option(help="Your dataset, in place of the shapes.")] = None,
    minutes: Annotated[float | None, Option(help="The time for training.")] = None,
) -> None:
    """Generate a small dataset, train, evaluate, and draw some detections."""
    from ..reports.page import REPORT_FILE
    from ..workflows import demo
    from ..workflows.progress import ProgressBar

    output.print_scores(demo.demo(out, data, minutes, [ProgressBar()]))
    print(f"Pictures: {out / demo.PICTURES_FOLDER}\nReport:   {out / REPORT_FILE}")
