"""The `denet` command."""

from ..errors import exit_on_user_error
from .commands import app


@exit_on_user_error()
def main() -> None:
    app(prog_name="denet")
