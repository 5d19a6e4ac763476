"""Opens text, JSON and XML files. A broken one raises ValueError."""

import json
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element


def read_lines(path: str) -> list[tuple[str, str]]:
    """("line n", text) for each line that is neither blank nor a comment."""
    lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    return [
        (f"line {index}", text)
        for index, line in enumerate(lines, 1)
        if (text := line.strip()) and not text.startswith("# ")
    ]


def parse_json(data: bytes) -> Any:
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        raise ValueError(f"the JSON is broken: {error}") from None


def parse_xml(path: str) -> Element:
    """The root, with every tag in lower case and without its namespace."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"the XML is broken: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root
