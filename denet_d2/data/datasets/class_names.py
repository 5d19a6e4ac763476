"""Which spellings are one class."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from .findings import Findings
from .records import Box


def same_classes(names: Iterable[str]) -> list[list[str]]:
    """The distinct `names`, grouped where only case, spacing, Unicode form or a full stop differs.

    Names that differ only in a last, lone letter (a and A, sign_b and sign_B) stay apart.
    """
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[_plain(name).lower()].append(name)
    result: list[list[str]] = []
    for key, group in groups.items():
        is_letter = not key[-2:-1].isalpha() and len({_plain(name)[:-1] for name in group}) == 1
        lasts = defaultdict(list)
        for name in group:
            lasts[_plain(name)[-1:] if is_letter else ""].append(name)
        result += lasts.values()
    return result


def class_positions(names: list[str], among: list[str]) -> list[int]:
    """For each name, the index of its class in `among`, or -1. Spelling decides only a tie."""
    index = {name: position for position, name in enumerate(among)}
    for spellings in same_classes([*among, *names]):
        index |= {name: index.get(name, index.get(spellings[0], -1)) for name in spellings}
    return [index[name] for name in names]


def _plain(name: str) -> str:
    # In a set of characters, a full-width comma or a superscript 2 is a class of its own.
    name = unicodedata.normalize("NFKC" if len(name) > 1 else "NFC", name)
    return re.sub(r"(?<=\w{3})\.$", "", " ".join(name.split()))


def join_classes(classes: list[str], boxes: list[Box], findings: Findings) -> list[str]:
    """Give the `boxes` of each class its commonest spelling, and return the classes left."""
    uses = Counter(box.name for box in boxes)
    kept: dict[str, str] = {}
    for group in same_classes(classes):
        name = max(group, key=uses.__getitem__)
        kept |= dict.fromkeys(group, name)
        if len(group) > 1:
            findings.note(f"The classes {' and '.join(map(repr, group))} are joined as {name!r}.")
    for box in boxes:
        box.name = kept[box.name]
    return [name for name in dict.fromkeys(classes) if kept[name] == name]
