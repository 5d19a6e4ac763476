"""Decodes a dataset's images to find damaged ones."""

from ...errors import UserError
from ..file_cache import cached
from ..images import page_count, read_reduced
from .findings import Findings

Size = tuple[int, int]


def check_images(images: list[str], findings: Findings) -> dict[str, Size]:
    """The height and width of each image that decodes. The others are faults."""
    sizes = {}
    for image, result in cached("size and pages", _size_and_pages, images).items():
        if isinstance(result, UserError):
            findings.fault(image, str(result).removeprefix(f"{image}: "), of_image=True)
            continue
        height, width, pages = result
        sizes[image] = height, width
        if pages > 1:
            findings.count("Images of several pages, of which only the first is read", image)
    return sizes


def _size_and_pages(image: str) -> tuple[int, int, int]:
    # The smallest scale still reads every byte, so truncation shows. Any value range will do.
    return *read_reduced(image, 1, (0, 1))[1], page_count(image)
