"""The options of `denet train`."""

import math
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path

from detectron2.config import CfgNode

from ..config import default_config, override
from ..devices import usable_cores
from ..errors import UserError

# At 64, RetinaNet convolves a 1×1 map, whose bfloat16 gradient oneDNN 3.7 gets wrong.
SIZES = range(96, 4097, 32)
SHORT_CORE_MINUTES = 20
LENGTH_KEYS = ("SOLVER.EPOCHS", "SOLVER.MAX_ITER")


@dataclass(frozen=True)
class TrainingOptions:
    """The options of `denet train`. None leaves the choice to `plan`."""

    model: str | None = None
    size: int | None = None
    epochs: float | None = None
    minutes: float | None = None
    train_split: str | None = None
    val_split: str | None = None
    overrides: tuple[str, ...] = ()
    scale: float | None = None
    skip_broken: bool = False
    cold: bool = False

    def __post_init__(self) -> None:
        if self.epochs is not None and self.minutes is not None:
            raise UserError("Give --epochs or --minutes, not both.")
        for name, length in {"--epochs": self.epochs, "--minutes": self.minutes}.items():
            if length is not None and not 0 < length < math.inf:
                raise UserError(f"{name} must be more than 0.")
        self.settings()  # checks the overrides
        if self.size is not None and self.size not in SIZES:
            raise UserError(
                f"--size must be a multiple of {SIZES.step}, from {SIZES[0]} to {SIZES[-1]}."
            )

    def settings(self) -> CfgNode:
        """The defaults with the overrides, before any model is chosen."""
        cfg = default_config()
        override(cfg, ["INPUT.SCALE", self.scale or 0, *self.overrides])
        return cfg

    def is_short(self) -> bool:
        """Whether the run has time for only some hundreds of steps."""
        core_minutes = (self.minutes or math.inf) * usable_cores()
        return self.settings().MODEL.DEVICE == "cpu" and core_minutes < SHORT_CORE_MINUTES

    def _by_key(self) -> dict[str, str]:
        return dict(zip(self.overrides[::2], self.overrides[1::2], strict=True))

    def overrides_since(self, saved: "TrainingOptions") -> tuple[str, ...]:
        """Those that the config of a run with the `saved` options may not hold."""
        old = saved._by_key()
        old = {key: old[key] for key in old.keys() - {*LENGTH_KEYS, "MODEL.DEVICE"}}
        return tuple(chain(*(pair for pair in self._by_key().items() if pair not in old.items())))

    def is_like(self, other: "TrainingOptions") -> bool:
        same_overrides = self._by_key() == other._by_key()
        return same_overrides and replace(self, overrides=other.overrides) == other

    def arguments(self) -> list[str]:
        """The options as the command line takes them."""
        given = {key: value for key, value in asdict(self).items() if value is not None}
        del given["overrides"], given["skip_broken"], given["cold"]
        words = [f"--{key.replace('_', '-')}={value}" for key, value in given.items()]
        return [*words, *["--cold"] * self.cold, "--", *self.overrides]

    def continuing(self, saved: "TrainingOptions", folder: Path) -> "TrainingOptions":
        """The options `saved` in `folder`, with this length and these overrides if given."""
        for name in ("model", "size", "scale", "train_split", "val_split"):
            if getattr(self, name) not in (
                None,
                getattr(saved, name) or (0 if name == "scale" else None),
            ):
                raise UserError(
                    f"The run in {folder} began with another --{name.replace('_', '-')}. Leave "
                    "that option out, or give another --out."
                )
        if self.cold and not saved.cold:
            raise UserError(f"The run in {folder} began without --cold. Give another --out.")
        settings = saved._by_key()
        if self.epochs or self.minutes:
            saved = replace(saved, epochs=self.epochs, minutes=self.minutes)
            settings = {key: value for key, value in settings.items() if key not in LENGTH_KEYS}
        overrides = tuple(chain(*(settings | self._by_key()).items()))
        return replace(
            saved, overrides=overrides, skip_broken=saved.skip_broken or self.skip_broken
        )
