"""Pascal VOC: one XML file per image. Its pixels count from 1, and boxes include both ends."""

import re
from pathlib import PurePath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from denet_d2.data.datasets.findings import Findings
from denet_d2.data.datasets.per_image import SplitBuilder, loose_lists, read_lines
from denet_d2.data.datasets.records import Box, Labels, Sample, flag, number, stated_size
from denet_d2.data.datasets.split_names import split_in, split_named
from denet_d2.data.datasets.tree import Tree, folder_of, name_of, stem_of


def read_voc(tree: Tree, findings: Findings, given: str | None) -> Labels | None:
    """Any one XML file stands for the whole dataset, so `given` changes nothing."""
    samples = [sample for path in tree.files((".xml",)) if (sample := read_xml(path, findings))]
    if not samples and not findings.has_faults:
        return None
    image_of = {}
    for sample in samples:
        with findings.reading(sample.source):
            sample.image = image_of[sample.source] = _find_image(sample, tree, findings)

    def listed_image(name: str, near: str) -> str | None:
        xml = tree.find(name, near, (".xml",))
        return image_of.get(xml or "") or tree.find(name, near)

    builder = SplitBuilder((s for s in samples if s.source in image_of), tree, findings)
    for split, path in _image_sets(tree, findings) or loose_lists(tree):
        builder.add_list(split, path, listed_image)
    splits = builder.finish(unlabelled_is_background=False)
    names = {box.name for split in splits.values() for sample in split for box in sample.boxes}
    return Labels(sorted(names), splits)


def _find_image(sample: Sample, tree: Tree, findings: Findings) -> str:
    # The XML file's own name comes first, since <filename> goes stale when files are renamed.
    stem, near = stem_of(sample.source), folder_of(sample.source)
    stated = PurePath(sample.image.replace("\\", "/"))
    image = tree.find(str(stated.parent / (stem + stated.suffix)), near) or tree.find(stem, near)
    if stated.name and stem not in (stated.name, stated.stem):
        named = tree.find(sample.image, near)
        if image and named not in (None, image):
            what = "XML files paired by their own name although <filename> names another image"
            findings.count(what, sample.source)
        image = image or named
    if image is None:
        raise ValueError(f"its image {sample.image or stem!r} is missing")
    return image


def _image_sets(tree: Tree, findings: Findings) -> list[tuple[str, str]]:
    """(split, file) for the lists in ImageSets/Main, less the per-class ones."""
    paths = []
    for path in tree.files((".txt",)):
        if re.search(r"imagesets?(.main)?$", folder_of(path), re.IGNORECASE):
            with findings.reading(path):
                if not _is_per_class(path):
                    paths.append(path)
    # train_small.txt beside train.txt is a split of its own, not more of train.
    plain = {split_named(stem_of(path)) for path in paths} - {None}
    lists = []
    for path in paths:
        stem = stem_of(path)
        split = split_named(stem) or (split_in(stem) if split_in(stem) not in plain else None)
        lists.append((split or ("train" if len(paths) == 1 else stem), path))
    return lists


def _is_per_class(path: str) -> bool:
    """cat_train.txt lists every image of train with 1, 0 or -1."""
    return "_" in name_of(path) and all(
        re.search(r"\s(-1|0|1)$", line) for _, line in read_lines(path)
    )


def read_xml(path: str, findings: Findings) -> Sample | None:
    """One file's sample, whose `image` is still the bare <filename>. None if it is not VOC."""
    with findings.reading(path):
        try:
            root = ElementTree.parse(path).getroot()
        except (ElementTree.ParseError, LookupError) as error:
            raise ValueError(f"the XML is broken: {error}") from None
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
        if root.tag != "annotation" and root.find(".//bndbox") is None:
            findings.count("XML files skipped as not Pascal VOC", path)
            return None
        size = stated_size(_text(root, "size/height"), _text(root, "size/width"))
        sample = Sample(_text(root, "filename"), path, size=size, image_id=stem_of(path))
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
    if len(boxes := element.findall("bndbox")) != 1:
        raise ValueError(f"an object needs one <bndbox>, and this has {len(boxes)}")
    x0, y0, x1, y1 = (
        number(_text(boxes[0], tag), f"<{tag}>") for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = flag(_text(element, "difficult"), "<difficult>")
    return Box(name, (x0 - 1, y0 - 1, x1, y1), where, difficult=difficult)


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()
