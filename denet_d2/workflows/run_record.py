"""What a run of `denet train` was made from, which its folder remembers."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from ..checkpoint.reading import training_images_of
from ..data import Dataset
from ..data.catalog import data_digest
from ..data.fingerprints import fingerprints
from ..data.labels import Record
from ..data.splits import training_and_validation
from ..errors import UserError
from ..files import write_atomically
from ..processes import in_first_process
from .options import TrainingOptions
from .plan import base_config, complete_options, pick_config
from .start import choose_backbone, keep_validation_unseen

RUN_FILE = "denet_run.json"
Splits = tuple[list[Record], list[Record]]


@dataclass(frozen=True)
class RunRecord:
    """Two runs with equal records are the same experiment.

    Attributes:
        options: With the model and the size chosen.
        digest: A hash of what the options only name: images, labels, config and local weights.
            The runs of release 0.4 have none.
        inherited: The fingerprints of the images that the first weights were trained on.
    """

    options: TrainingOptions
    digest: str | None = None
    inherited: frozenset[str] = frozenset()

    @classmethod
    def begin(cls, options: TrainingOptions, dataset: Dataset) -> tuple[Self, Splits]:
        """The record of a new run, and the images that it trains and validates on."""
        weights = options.settings().MODEL.WEIGHTS
        if options.model and "MODEL.WEIGHTS" not in options.overrides:
            weights = base_config(options.model).MODEL.WEIGHTS
        inherited = training_images_of(weights)
        training, validation = cls(options, "", inherited).splits(dataset)
        asked, options = options, complete_options(options, training)
        if not asked.model:
            options = in_first_process(lambda: choose_backbone(options, training, validation))
        cfg = base_config(model := pick_config(options, training))
        options = keep_validation_unseen(options, model, validation)
        cfg.MODEL.DEVICE = ""
        files = fingerprints([{"file_name": weights}]) if Path(weights).is_file() else []
        sources = data_digest(training + validation), dataset.classes, cfg.dump(), files
        digest = hashlib.sha256(repr(sources).encode()).hexdigest()
        return cls(options, digest, inherited), (training, validation)

    def splits(self, dataset: Dataset) -> Splits:
        names = self.options.train_split, self.options.val_split
        version = 1 if self.digest is None else 2
        return training_and_validation(dataset, *names, self.inherited, version)

    def save(self, folder: Path) -> None:
        origin = {"digest": self.digest, "inherited": sorted(self.inherited)}
        write_atomically(folder / RUN_FILE, json.dumps(asdict(self.options) | origin, indent=2))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (folder / RUN_FILE).is_file():
            return None
        try:
            saved = json.loads((folder / RUN_FILE).read_bytes())
            origin = saved.pop("digest", None), frozenset(saved.pop("inherited", ()))
            return cls(TrainingOptions(**saved | {"overrides": tuple(saved["overrides"])}), *origin)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(f"{folder / RUN_FILE} is no record of a run: {error}") from error
