"""The error that entry points print without a traceback."""


class UserError(ValueError):
    """A fault in the user's input, data or settings. The message says what to change."""
