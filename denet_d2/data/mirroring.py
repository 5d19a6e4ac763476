"""Whether a mirror image would change an object's class."""

import re
from collections import Counter

_SIDES = (
    *("left", "right", "clockwise", "anticlockwise", "counterclockwise", "cw", "ccw", "lh", "rh"),
    *("east", "west", "eastbound", "westbound", "starboard", "links", "rechts", "linke", "rechte"),
    *("gauche", "droite", "izquierda", "izquierdo", "derecha", "derecho", "sinistra", "destra"),
    *("esquerda", "direita", "kiri", "kanan", "левый", "правый", "налево", "направо"),
)
_JOINED_SIDE = re.compile(
    r"^(left|right)(turn|hand|arrow|eye|foot|lane|side)|(turn|go|keep|arrow)(left|right)$|[左右]"
)
# One character of any script, or a number.
_SYMBOL = re.compile(r".|\d+|zero|one|two|three|four|five|six|seven|eight|nine|ten")


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"[^\W\d_]+|\d+", spaced) or [name]


def one_sided_classes(classes: list[str]) -> list[str]:
    """The names that speak of a side, or that only a letter or a number tells from another."""
    words = {name: _words(name) for name in classes}
    stems = {
        name: tuple(word for word in own if not _SYMBOL.fullmatch(word))
        for name, own in words.items()
    }
    numbered = Counter(stem for name, stem in stems.items() if len(stem) < len(words[name]))
    return [
        name
        for name, own in words.items()
        if any(word in _SIDES or _JOINED_SIDE.search(word) for word in own)
        or (len(stems[name]) < len(own) and numbered[stems[name]] > 1)
    ]
