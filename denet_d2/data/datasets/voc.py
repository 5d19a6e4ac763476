"""Pascal VOC: one XML file per image. Its pixels count from 1, and boxes include both ends."""

from pathlib import PurePath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from denet_d2.data.datasets.findings import Findings
from denet_d2.data.datasets.records import Box, Sample, flag, number, stated_size


def read_xml(path: str, findings: Findings) -> Sample | None:
    """One file's sample, whose `image` is still the bare <filename>. None if it is not VOC."""
    with findings.reading(path):
        try:
            root = ElementTree.parse(path).getroot()
        except (ElementTree.ParseError, LookupError) as error:
            raise ValueError(f"the XML is broken: {error}") from None
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
        if root.tag != "annotation":
            findings.count("XML files skipped as not Pascal VOC", path)
            return None
        size = stated_size(_text(root, "size/height"), _text(root, "size/width"))
        sample = Sample(_text(root, "filename"), path, size=size, image_id=PurePath(path).stem)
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
