"""Whether a mirror image would change an object's class."""

import re
from collections import Counter

_SIDES = (
    *("left", "right", "clockwise", "anticlockwise", "counterclockwise", "cw", "ccw", "lh", "rh"),
    *("eastbound", "westbound", "starboard", "rechts", "linke", "rechte"),
    *("gauche", "droite", "izquierda", "izquierdo", "derecha", "derecho", "sinistra", "destra"),
    *("esquerda", "direita", "kiri", "kanan", "левый", "правый", "налево", "направо"),
)
_JOINED_SIDE = re.compile(
    r"^(left|right)(turn|hand|arrow|eye|foot|lane|side)|(turn|go|keep|arrow)(left|right)$|[左右]"
)
# Alone, these may be part of any name (West Highland terrier, cuff links, bright).
_OPPOSITES = re.compile(r"left|right|east|west|links|rechts|^[lr](?=hand|arm|leg|foot|eye|ear)")
# One character of any script, or a number.
_SYMBOL = re.compile(r".|\d+|zero|one|two|three|four|five|six|seven|eight|nine|ten")


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"[^\W\d_]+|\d+", spaced) or [name]


def one_sided_classes(classes: list[str]) -> list[str]:
    """The class names that make a horizontal flip unsafe, in their order.

    They speak of a side, or differ from another name only in a side, a letter or a number.
    """
    sideless = {name: _OPPOSITES.sub("|", name.casefold()) for name in classes}
    sided = Counter(stem for stem in sideless.values() if "|" in stem)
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
        or sided[sideless[name]] > 1
        or (len(stems[name]) < len(own) and numbered[stems[name]] > 1)
    ]
