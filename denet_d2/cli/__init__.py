"""The `denet` command."""

from ..devices import keep_freed_memory
from ..errors import exit_on_user_error
from .commands import app


@exit_on_user_error()
def main() -> None:
    keep_freed_memory()
    app(prog_name="denet")
