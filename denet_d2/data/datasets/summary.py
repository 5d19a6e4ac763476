"""The figures and warnings of `denet inspect`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from denet_d2.data.datasets.load import Dataset
from denet_d2.data.fingerprints import fingerprints, were_trained_on

# Two cells of the stride-8 corner map: the least width and height of a proposal.
SMALL_PIXELS = 16
_MANY_SMALL = 0.2
_MIN_BOXES = 10  # a class with fewer may be a slip of the pen


def _shorter_sides(dicts: list[dict[str, Any]], input_size: int) -> Iterator[tuple[int, float]]:
    """Each box's class and shorter side, crowds aside, in an image of long side `input_size`."""
    for record in dicts:
        scale = input_size / max(record["height"], record["width"])
        for annotation in record["annotations"]:
            if not annotation.get("iscrowd"):
                x0, y0, x1, y1 = annotation["bbox"]
                yield annotation["category_id"], min(x1 - x0, y1 - y0) * scale


def small_share(
    dicts: list[dict[str, Any]], input_size: int, pixels: float = SMALL_PIXELS
) -> float:
    """The share of boxes that are under `pixels` wide or high in the input."""
    small = [side < pixels for _, side in _shorter_sides(dicts, input_size)]
    return sum(small) / max(len(small), 1)


def class_share_under(pixels: int, dicts: list[dict[str, Any]], input_size: int) -> float:
    """Like `small_share`, but each class counts alike, as it does in AP."""
    classes = defaultdict(list)
    for index, side in _shorter_sides(dicts, input_size):
        classes[index].append(side < pixels)
    shares = [fmean(small) for small in classes.values() if len(small) >= _MIN_BOXES]
    return sum(shares) / max(len(shares), 1)


def as_trained(
    training: list[dict[str, Any]], size: int, scale: float | None
) -> list[dict[str, Any]]:
    """The records with the size of their crops, by which their objects are judged small or not."""
    return (
        [r | {"width": size / scale, "height": size / scale} for r in training]
        if scale
        else training
    )


def summarize(dataset: Dataset, input_size: int, scale: float = 0) -> dict[str, Any]:
    """Plain values, ready for JSON."""
    splits = {
        name: _summarize_split(as_trained(dicts, input_size, scale), dataset.classes, input_size)
        for name, dicts in dataset.splits.items()
    }
    return {
        "format": dataset.format,
        "classes": dataset.classes,
        "input_size": input_size,
        "scale": scale,
        "splits": splits,
        "notes": dataset.notes,
        "warnings": list(_warnings(dataset, splits, input_size)),
    }


def _summarize_split(
    dicts: list[dict[str, Any]], classes: list[str], input_size: int
) -> dict[str, Any]:
    annotations = [annotation for record in dicts for annotation in record["annotations"]]
    per_class = Counter(annotation["category_id"] for annotation in annotations)
    per_image = [len(record["annotations"]) for record in dicts]
    return {
        "images": len(dicts),
        "boxes": len(annotations),
        "boxes_per_class": {name: per_class[index] for index, name in enumerate(classes)},
        "background_images": per_image.count(0),
        "most_boxes_in_an_image": max(per_image, default=0),
        "crowd_boxes": sum(annotation["iscrowd"] for annotation in annotations),
        "difficult_boxes": sum(annotation["difficult"] for annotation in annotations),
        "small_share": small_share(dicts, input_size),
    }


def _warnings(dataset: Dataset, splits: dict[str, Any], input_size: int) -> Iterator[str]:
    main = dataset.main_split
    if (share := splits[main]["small_share"]) >= _MANY_SMALL:
        yield (
            f"{share:.0%} of the objects in {main} are too small at an input size of {input_size}: "
            f"under {SMALL_PIXELS} px wide or high. A larger --size or --scale helps to find them."
        )
    if absent := [name for name, count in splits[main]["boxes_per_class"].items() if not count]:
        yield f"These classes have no box in {main}: {', '.join(absent)}."
    # trainval holds val by design.
    for name in ("val", "test"):
        if name in splits and name not in main:
            training = frozenset(fingerprints(dataset.splits[main]))
            if shared := sum(were_trained_on(dataset.splits[name], training)):
                yield f"Images of {name} that are in {main} too: {shared:,}."
