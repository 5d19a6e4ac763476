"""Pascal VOC: one XML file per image. Its pixels count from 1, and boxes include both ends."""

import math
import re
from functools import cache
from xml.etree.ElementTree import Element

from .findings import Findings
from .parsing import parse_xml, read_lines
from .per_image import SplitBuilder, find_image, loose_lists
from .records import (
    Box,
    Corners,
    Labels,
    Sample,
    centred,
    flag,
    numbers,
    rotated,
    stated_size,
    used_names,
)
from .split_names import split_in, split_named
from .tree import Tree, folder_of, name_of, stem_of

_PRESENCE = re.compile(r"\s+(-1|0|1)$")


def read_voc(tree: Tree, findings: Findings, given: str | None) -> Labels | None:
    """Read every XML file in `tree`. A `given` one stands for the whole dataset."""
    if given and not read_xml(given, findings) and not findings.has_faults:
        return None
    samples = [sample for path in tree.files((".xml",)) if (sample := read_xml(path, findings))]
    if not samples and not findings.has_faults:
        return None
    image_of = {}
    for sample in samples:
        with findings.reading(sample.source):
            sample.image = image_of[sample.source] = find_image(sample, tree, findings)

    @cache
    def listed_image(name: str, near: str) -> str | None:
        xml = tree.find(name, near, (".xml",))
        return image_of.get(xml or "") or tree.find(name, near)

    builder = SplitBuilder((s for s in samples if s.source in image_of), tree, findings)
    plain, per_class = _image_sets(tree, findings)
    for split, path in (lists := plain or loose_lists(tree)):
        builder.add_list(split, path, listed_image)
    for split, path in [] if lists or tree.legacy else per_class:
        builder.add_list(
            split, path, lambda line, file: listed_image(_PRESENCE.sub("", line), folder_of(file))
        )
    splits = builder.finish(unlabelled_is_background=False)
    return Labels(used_names(splits), splits)


def _image_sets(
    tree: Tree, findings: Findings
) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """(split, file) for the plain lists in ImageSets/Main, and for the per-class ones."""
    paths, per_class = [], []
    for path in tree.files((".txt",)):
        if re.search(r"imagesets?(.main)?$", folder_of(path), re.IGNORECASE):
            with findings.reading(path):
                if not _is_per_class(path):
                    paths.append(path)
                elif split := split_named(stem_of(path).rpartition("_")[2]):
                    per_class.append((split, path))
    # train_small.txt beside train.txt is a split of its own, not more of train.
    plain = {split_named(stem_of(path)) for path in paths} - {None}
    lists = []
    for path in paths:
        stem = stem_of(path)
        split = split_named(stem) or (split_in(stem) if split_in(stem) not in plain else None)
        lists.append((split or ("train" if len(paths) == 1 else stem), path))
    return lists, per_class


def _is_per_class(path: str) -> bool:
    """cat_train.txt lists every image of train with 1, 0 or -1."""
    return "_" in name_of(path) and all(_PRESENCE.search(line) for _, line in read_lines(path))


def read_xml(path: str, findings: Findings) -> Sample | None:
    """One file's sample, whose `image` is still the bare <filename>. None if it is not VOC."""
    with findings.reading(path):
        root = parse_xml(path)
        if root.tag != "annotation" and root.find(".//bndbox") is None:
            findings.count("XML files skipped as not Pascal VOC", path)
            return None
        size = stated_size(_text(root, "size/height"), _text(root, "size/width"))
        sample = Sample(_text(root, "filename"), path, size=size, image_id=stem_of(path))
        sample.size_ignores_exif = _text(root, "owner/name") == "Label Studio"
        for index, element in enumerate(root.iter("object"), 1):
            where = f"object {index}"
            with findings.reading(path, where):
                sample.boxes.append(_box(element, where))
        return sample
    return None


def _box(element: Element, where: str) -> Box:
    # Only direct children count: a <part> (head, hand, foot) has a name and a box of its own.
    if not (name := _text(element, "name")):
        raise ValueError("<name> is missing")
    difficult = flag(_text(element, "difficult"), "<difficult>")
    return Box(name, _corners(element), where, difficult=difficult)


def _corners(element: Element) -> Corners:
    if len(boxes := element.findall("bndbox") or element.findall("robndbox")) != 1:
        raise ValueError(f"an object needs one <bndbox>, and this has {len(boxes)}")
    if boxes[0].tag == "robndbox":  # roLabelImg's
        x, y, width, height, radians = _numbers(boxes[0], "cx", "cy", "w", "h", "angle")
        return rotated(centred(x, y, width, height), math.degrees(radians))
    x0, y0, x1, y1 = _numbers(boxes[0], "xmin", "ymin", "xmax", "ymax")
    (x0, x1), (y0, y1) = _span(x0, x1), _span(y0, y1)
    rotation = _text(element, "attributes/attribute[name='rotation']/value")  # CVAT's
    return rotated((x0, y0, x1, y1), rotation or _text(element, "rotation"))


def _span(first: float, last: float) -> tuple[float, float]:
    """The lower end loses 1, whichever it is. From 6 to 5 is how VOC writes no width."""
    return (first, last - 1) if first - 1 > last else (first - 1, last)


def _numbers(element: Element, *tags: str) -> list[float]:
    return numbers([_text(element, tag) for tag in tags], [f"<{tag}>" for tag in tags])


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()
