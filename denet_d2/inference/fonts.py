"""Finding a font that has a text's characters."""

import logging
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution

logger = logging.getLogger(__name__)

# Pillow's own font has only Latin letters.
DEFAULT_FONT = str(
    distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
)


def font_for(text: str) -> str | None:
    """The path of a font on this machine with all the characters of `text`, if there is one."""
    # Without the score, there is one search for each class.
    return _search("".join(char for char in text if not char.isascii() and char.isprintable()))


@cache
def _search(characters: str) -> str | None:
    if _covers(DEFAULT_FONT, characters):
        return DEFAULT_FONT
    for path in _system_fonts():
        if _covers(path, characters + "a0."):
            return path
    logger.warning(f"No font here can draw {characters}. Install one, such as Noto Sans CJK.")
    return None


def _covers(path: str, characters: str) -> bool:
    from matplotlib.ft2font import FT2Font  # a run that draws nothing need not wait for it

    with suppress(OSError, RuntimeError):  # a file that FreeType cannot read
        font = FT2Font(path)
        return font.scalable and all(font.get_char_index(ord(char)) for char in characters)
    return False


@cache
def _system_fonts() -> list[str]:
    """Plain sans-serif ones first. Last Resort claims every character, and draws boxes."""
    from matplotlib.font_manager import findSystemFonts  # its first import takes seconds

    paths = [path for path in findSystemFonts() if "LastResort" not in path]
    return sorted(paths, key=lambda path: ("Sans" not in path, "Regular" not in path, path))
