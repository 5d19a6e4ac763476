"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[Path, Argument(help="A dataset's folder, or its annotation file.")]
Model = Annotated[Path, Argument(help="A model file, the folder of its run, or starter.")]
MoreData = Annotated[
    list[Path] | None, Option(help="Another dataset to join by class name. Repeat it.")
]
SkipBroken = Annotated[bool, Option("--skip-broken", help="Leave out a few unreadable images.")]
Scale = Annotated[
    float | None, Option(help="Resize images by this and use tiles; 0 shrinks each to one input.")
]
MaxObjects = Annotated[int | None, Option(help="Raise static limits to serve so many objects.")]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. A GPU is used if there is one.")]
Size = Annotated[int | None, Option(help="The input's side in pixels, a multiple of 32.")]
Split = Annotated[str | None, Option(help="The split to score. By default test, or else val.")]
TrainSplit = Annotated[str | None, Option(help="The split to train on. By default train.")]
ValSplit = Annotated[str | None, Option(help="Picks the best model. By default val.")]
Epochs = Annotated[float | None, Option(help="Passes over the training images.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY VALUE]...", help="Config settings.")]
Models = Annotated[list[Path], Argument(help="Model files, or the folders of their runs.")]
ResultsFolder = Annotated[Path, Option(help="The folder for the table, the plots and any runs.")]
