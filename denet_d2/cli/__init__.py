"""The `denet` command."""

import sys
import warnings

from ..allocator import keep_freed_memory
from ..errors import exit_on_user_error
from ..workflows.surroundings import showing_messages
from .commands import app


@exit_on_user_error()
def main() -> None:
    keep_freed_memory()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.filterwarnings("ignore", "torch.meshgrid")  # from Detectron2 0.6's anchors
    with showing_messages(always=True):
        app(prog_name="denet")
