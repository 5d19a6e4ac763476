"""The checkpoints of one run, in Detectron2's layout."""

import io
import logging
from pathlib import Path
from typing import Any

import torch

from ..errors import UserError
from ..files import write_atomically
from .model_file import MODEL_FILE

logger = logging.getLogger(__name__)

FINAL = "model_final.pth"
KEPT = 3


class CheckpointStore:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    def _periodic(self) -> list[Path]:
        return sorted(self.folder.glob("model_" + "[0-9]" * 7 + ".pth"))

    def _all(self) -> list[Path]:
        return [*self._periodic(), *self.folder.glob(FINAL)]

    def refuse_to_overwrite(self, resume: bool, option: str) -> None:
        """Raise if training would replace a model here. `option` is what names the folder."""
        if self._all() and not resume:
            raise UserError(
                f"{self.folder} already holds a run. Add --resume to continue it, or give "
                f"another {option}."
            )
        if not self._all() and (self.folder / MODEL_FILE).exists():
            raise UserError(
                f"{self.folder} holds a model but no checkpoint to continue from. Give another "
                f"{option}; to fine-tune that model, name it as the model to start from."
            )

    def save(self, state: dict[str, Any], final: bool) -> None:
        name = FINAL if final else f"model_{state['iteration']:07d}.pth"
        # torch.save would hide the cause of a failed write, such as a full disk.
        buffer = io.BytesIO()
        torch.save(state, buffer)
        write_atomically(self.folder / name, buffer.getvalue())
        write_atomically(self.folder / "last_checkpoint", name)
        for old in self._periodic()[:-KEPT]:
            old.unlink()

    def load_latest(self) -> dict[str, Any] | None:
        """The readable checkpoint of the most steps, or None if there are no checkpoints."""
        states = []
        for path in self._all():
            try:
                states.append(torch.load(path, "cpu", weights_only=True, mmap=True))
            except Exception as error:  # what unpickling raises depends on the damage
                logger.warning(f"Passing over the damaged {path} ({type(error).__name__}).")
        if self._all() and not states:
            raise UserError(f"No checkpoint in {self.folder} can be read. Use another folder.")
        return max(reversed(states), key=lambda state: state.get("iteration", -1), default=None)
