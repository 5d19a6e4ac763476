"""Checks samples against their images and turns them into Detectron2 dataset dicts."""

from typing import Any

from detectron2.structures import BoxMode

from .. import decoders
from .findings import Findings
from .image_check import Size, check_images
from .records import Sample, all_samples
from .tree import stem_of

MAX_BOXES_PER_IMAGE = 20_000


def to_dicts(
    splits: dict[str, list[Sample]],
    classes: list[str],
    findings: Findings,
    trust_sizes: bool = False,
) -> dict[str, list[dict[str, Any]]]:
    """Check the samples, decoding each image once.

    Args:
        splits: The samples that a reader found, by split name.
        classes: Class names, whose indices become `category_id`.
        findings: Receives the faults and the counts of mended boxes.
        trust_sizes: Whether to leave an image unread if its labels give its size.

    Returns:
        Dataset dicts by split name, less the faulty ones. Boxes are x0, y0, x1, y1 in the
        upright image's pixels.
    """
    samples = all_samples(splits)
    for sample in samples:
        if len(sample.boxes) > MAX_BOXES_PER_IMAGE:
            excess = f"{len(sample.boxes):,} boxes, over the limit of {MAX_BOXES_PER_IMAGE:,}"
            findings.fault(sample.source, f"{sample.image} has {excess} per image")
            findings.raise_faults("Cut such images into tiles. The images were not checked.")
    sizes = {s.image: s.size for s in samples if trust_sizes and s.size}
    sizes |= check_images([s.image for s in samples if s.image not in sizes], findings)
    class_ids = {name: index for index, name in enumerate(classes)}
    records = {
        sample: _record(sample, sizes[sample.image], class_ids, findings)
        for sample in samples
        if sample.image in sizes and _fits(sample, sizes[sample.image], findings)
    }
    return {name: [records[s] for s in split if s in records] for name, split in splits.items()}


def _fits(sample: Sample, size: Size, findings: Findings) -> bool:
    """Whether the image has the size that its labels state. If not, that is a fault."""
    if not sample.size or sample.size == size:
        return True
    swapped = sample.size == size[::-1]
    if swapped and sample.size_ignores_exif and _lies_on_its_side(sample.image):
        return True
    message = f"the image is {size[1]}x{size[0]}, but {sample.source} says "
    message += f"{sample.size[1]}x{sample.size[0]}, so where its boxes belong is unknown"
    message += " (was it labelled without its EXIF rotation?)" * swapped
    findings.fault(sample.image, message, of_image=True)
    return False


def _record(
    sample: Sample, size: Size, class_ids: dict[str, int], findings: Findings
) -> dict[str, Any]:
    height, width = size
    x_scale, y_scale = (width, height) if sample.normalised else (1, 1)
    annotations = []
    for box in sample.boxes:
        x0, y0, x1, y1 = box.xyxy
        x0, y0, x1, y1 = x0 * x_scale, y0 * y_scale, x1 * x_scale, y1 * y_scale
        if x0 > x1 or y0 > y1:
            findings.count("Boxes whose corners were put in order", sample.source, box.where)
            (x0, x1), (y0, y1) = sorted((x0, x1)), sorted((y0, y1))
        bbox = [max(x0, 0.0), max(y0, 0.0), min(x1, float(width)), min(y1, float(height))]
        if x1 <= x0 or y1 <= y0:
            findings.count("Boxes dropped for having no width or height", sample.source, box.where)
            continue
        if bbox[2] <= bbox[0] or bbox[3] <= bbox[1]:
            findings.count("Boxes dropped for lying outside the image", sample.source, box.where)
            continue
        # Rounding, and VOC files that count from 0, overshoot by up to a pixel.
        if max(-x0, -y0, x1 - width, y1 - height) > 1:
            findings.count("Boxes clipped to the image", sample.source, box.where)
        annotations.append(
            {
                "bbox": bbox,
                "bbox_mode": BoxMode.XYXY_ABS,
                "category_id": class_ids[box.name],
                "iscrowd": box.iscrowd,
                "difficult": box.difficult,
                **(box.extra or {}),
            }
        )
    return {
        "file_name": sample.image,
        "height": height,
        "width": width,
        "image_id": stem_of(sample.image) if sample.image_id is None else sample.image_id,
        "annotations": annotations,
    }


def _lies_on_its_side(path: str) -> bool:
    return decoders.decode(path, 1).orientation in (5, 6, 7, 8)


def with_unique_ids(
    records: list[dict[str, Any]], split: str, findings: Findings
) -> list[dict[str, Any]]:
    """Copies of the dataset dicts of `split`. If their ids clash, they are numbered from 1."""
    ids = {record["image_id"] for record in records}
    # pycocotools sorts the ids, so they must also be of one type.
    if len(ids) == len(records) and len(set(map(type, ids))) <= 1:
        return [dict(record) for record in records]
    findings.note(f"The image ids of {split} clash, so its images are numbered from 1.")
    return [record | {"image_id": index} for index, record in enumerate(records, 1)]
