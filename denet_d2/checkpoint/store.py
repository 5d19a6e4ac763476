"""The checkpoints of one run, in Detectron2's layout."""

import io
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode
from filelock import FileLock, Timeout

from ..config import stored_config
from ..errors import UserError
from ..files import OutputFolder, write_atomically
from ..processes import in_first_process
from .model_file import MODEL_FILE
from .reading import unpickle

logger = logging.getLogger(__name__)

FINAL, CONFIG_FILE = "model_final.pth", "config.yaml"
KEPT = 3


class CheckpointStore:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    def _periodic(self) -> list[Path]:
        return sorted(self.folder.glob("model_" + "[0-9]" * 7 + ".pth"))

    def checkpoints(self) -> list[Path]:
        return [*self._periodic(), *self.folder.glob(FINAL)]

    @contextmanager
    def claim(self, resume: bool) -> Iterator[None]:
        """Hold the folder for one run. All of its processes enter."""

        def take() -> None:
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(self.folder / ".lock").acquire(blocking=False))
            except Timeout:
                raise UserError(f"Another process is training in {self.folder}.") from None
            self.check(resume)

        with ExitStack() as stack:
            in_first_process(take)
            yield

    def check(self, resume: bool) -> None:
        """Refuse a folder in which training would replace anything. It touches nothing."""
        if self.checkpoints() and not resume:
            raise UserError(
                f"{self.folder} already holds a run. Add --resume to continue it, or train into "
                "another folder."
            )
        if not self.checkpoints() and (self.folder / MODEL_FILE).exists():
            raise UserError(
                f"{self.folder} holds a model but no checkpoint to continue from. Train into "
                "another folder; to fine-tune that model, name it as the model to start from."
            )
        OutputFolder(self.folder, "train", recognise=_is_a_whole_config).check(CONFIG_FILE)

    def recorded_config(self) -> CfgNode | None:
        """The config that the run last trained with, if it has a checkpoint."""
        if not self.checkpoints() or not (self.folder / CONFIG_FILE).is_file():
            return None
        return stored_config(yaml.safe_load((self.folder / CONFIG_FILE).read_bytes()))

    def record_config(self, cfg: CfgNode) -> None:
        write_atomically(self.folder / CONFIG_FILE, cfg.dump())

    def save(self, state: dict[str, Any], final: bool) -> None:
        name = FINAL if final else f"model_{state['iteration']:07d}.pth"
        # torch.save would hide the cause of a failed write, such as a full disk.
        buffer = io.BytesIO()
        torch.save(state, buffer)
        try:
            write_atomically(self.folder / name, buffer.getvalue())
            write_atomically(self.folder / "last_checkpoint", name)
        except OSError as error:
            kept = "The checkpoints before it are whole. " if self.checkpoints() else ""
            raise UserError(
                f"Cannot write {self.folder / name}: {error.strerror}. {kept}Once there is room "
                f"for {buffer.tell() / 1e6:.0f} MB, run the command with --resume."
            ) from error
        self.prune(KEPT)

    def prune(self, kept: int) -> None:
        """Delete all but the newest `kept` of the checkpoints before the final one."""
        for old in self._periodic()[::-1][kept:]:
            old.unlink()

    def load_latest(self) -> dict[str, Any] | None:
        """The readable checkpoint of the most steps, or None if there are no checkpoints."""
        states = []
        for path in self.checkpoints():
            try:
                states.append(unpickle(str(path), mmap=True))
            except UserError:
                logger.warning(f"Passing over the damaged {path}.")
        if states:
            return max(states, key=lambda state: state.get("iteration", -1))
        if self.checkpoints():
            raise UserError(f"No checkpoint in {self.folder} can be read. Use another folder.")
        return None


def _is_a_whole_config(path: Path) -> bool:
    """As a run records it. Nobody writes this key, which does nothing, by hand."""
    return b"\nGLOBAL:\n  HACK:" in path.read_bytes()
