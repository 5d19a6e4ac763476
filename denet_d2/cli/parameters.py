"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..checkpoint import MODEL_FILE

Data = Annotated[Path, Argument(help="A COCO, Pascal VOC or YOLO folder, or its annotation file.")]
Model = Annotated[Path, Argument(help=f"A {MODEL_FILE} file, or the folder of its run.")]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. A GPU is used if there is one.")]
Size = Annotated[int | None, Option(help="The input's side in pixels, a multiple of 32.")]
Split = Annotated[str | None, Option(help="The split to score. By default test, or else val.")]
TrainSplit = Annotated[str | None, Option(help="The split to train on. By default train.")]
ValSplit = Annotated[str | None, Option(help="Picks the best model. By default val.")]
Epochs = Annotated[float | None, Option(help="Passes over the training images.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY VALUE]...", help="Config settings.")]
Models = Annotated[list[Path], Argument(help=f"{MODEL_FILE} files, or the folders of their runs.")]
ResultsFolder = Annotated[Path, Option(help="The folder for the table, the plots and any runs.")]
