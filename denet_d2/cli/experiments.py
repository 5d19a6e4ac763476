"""The commands under `denet experiment`."""

from typing import Annotated

from typer import Option, Typer

from .output import print_results
from .parameters import (
    Data,
    Epochs,
    Json,
    Model,
    Models,
    Overrides,
    ResultsFolder,
    Size,
    Split,
    TrainSplit,
    ValSplit,
)

app = Typer(no_args_is_help=True, help="Rerun the paper's experiments, or compress a model.")


@app.command()
def rois(
    data: Data,
    models: Models,
    out: ResultsFolder,
    counts: Annotated[
        list[int] | None, Option("--rois", help="Repeat it. By default the paper's, 64 to 1024.")
    ] = None,
    split: Split = None,
    as_json: Json = False,
) -> None:
    """Coverage, speed and AP against the number of RoIs at test time (Table 5, Figure 2)."""
    from ..workflows import experiments

    results = experiments.vary_rois(data, models, out, counts or experiments.ROIS, split)
    print_results(results, as_json)


@app.command()
def coverage(
    data: Data,
    models: Models,
    out: ResultsFolder,
    count: Annotated[int, Option("--rois", help="How many of the best proposals count.")] = 300,
    split: Split = None,
    as_json: Json = False,
) -> None:
    """Coverage against IoU, for corner proposals and for an RPN (Table 7)."""
    from ..workflows import experiments

    print_results(experiments.cover(data, models, out, count, split), as_json)


@app.command()
def losses(
    data: Data,
    out: ResultsFolder,
    overrides: Overrides = None,
    weights: Annotated[
        list[str] | None, Option(help="CLASS,CORNER,BOX. Repeat it. By default the paper's seven.")
    ] = None,
    model: Annotated[str, Option(help="A name or a config.")] = "denet34",
    size: Size = None,
    epochs: Epochs = None,
    train_split: TrainSplit = None,
    val_split: ValSplit = None,
    split: Split = None,
    as_json: Json = False,
) -> None:
    """Train once for each set of loss weights (Table 4)."""
    from ..workflows import experiments
    from ..workflows.options import TrainingOptions

    options = TrainingOptions(
        model, size, epochs, None, train_split, val_split, tuple(overrides or ())
    )
    triples = weights or experiments.LOSS_WEIGHTS
    print_results(experiments.vary_losses(data, out, triples, options, split), as_json)


@app.command()
def svd(
    data: Data,
    model: Model,
    out: ResultsFolder,
    rank: Annotated[list[int] | None, Option(help="Repeat it. By default 256, 128, 64.")] = None,
    split: Split = None,
    as_json: Json = False,
) -> None:
    """Compress the FC head by truncated SVD, and report size, time and AP."""
    from ..workflows import experiments

    print_results(experiments.truncate(data, model, out, rank or experiments.RANKS, split), as_json)
