"""How many planted label errors come first in the report's list.

python benchmarks/label_errors.py MODEL DATA [--split S] [--seeds 20] [--kinds removed class box]

Each seed spoils 5% of the labels, by each kind in turn: `removed` deletes the label, `class` gives
it another class, and `box` moves its edges until its IoU with the true box is 0.3 to 0.6. An error
counts as found if one of the first twice as many entries points at it. The errors that the dataset
already has compete for those places, and do not count.
"""

import argparse
from copy import deepcopy
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes, BoxMode, Instances, pairwise_iou

from denet_d2 import Predictor
from denet_d2.data import load_dataset
from denet_d2.data.labels import Record, boxes_and_classes
from denet_d2.data.splits import split_to_score
from denet_d2.evaluation.matching import match, precision_recall, scored_objects
from denet_d2.reports.label_errors import LabelError, find_label_errors

SHARE = 0.05
KINDS = "removed", "class", "box"


class Planted(NamedTuple):
    kind: str
    record: Record
    true_box: np.ndarray
    label_box: np.ndarray | None


def iou(first: np.ndarray, second: np.ndarray) -> float:
    return pairwise_iou(*(Boxes(torch.tensor(box[None])) for box in (first, second))).item()


def loosen(box: np.ndarray, record: Record, rng: np.random.Generator) -> np.ndarray:
    while True:
        moved = box + rng.uniform(-0.5, 0.5, 4) * np.tile(box[2:] - box[:2], 2)
        moved = moved.clip(0, [record["width"], record["height"]] * 2)
        if 0.3 <= iou(box, moved) <= 0.6:
            return moved


def spoil(records: list[Record], classes: int, kinds: list[str], seed: int) -> list[Planted]:
    """Change `records` in place."""
    rng, planted = np.random.default_rng(seed), []
    labels = [(record, label) for record in records for label in scored_objects(record)]
    for index, kind in zip(
        rng.permutation(len(labels))[: round(SHARE * len(labels))], cycle(kinds)
    ):
        record, label = labels[index]
        box = true_box = boxes_and_classes([label])[0][0]
        if kind == "removed":
            record["annotations"].remove(label)
        elif kind == "class":
            label["category_id"] = (label["category_id"] + rng.integers(1, classes)) % classes
        else:
            box = loosen(true_box, record, rng)
            label.update(bbox=box.tolist(), bbox_mode=BoxMode.XYXY_ABS)
        planted.append(Planted(kind, record, true_box, None if kind == "removed" else box))
    return planted


def points_at(entry: LabelError, error: Planted) -> bool:
    """Whether the entry names the spoilt label, or its detection is on the true object."""
    if entry.image.record is not error.record:
        return False
    if entry.label is not None and error.label_box is not None:
        return np.allclose(entry.image.object_boxes[entry.label], error.label_box)
    return iou(entry.image.boxes[entry.detection], error.true_box) >= 0.5


def measure(
    predictor: Predictor, records: list[Record], found: list[Instances], kinds: list[str], seed: int
) -> dict[str, float]:
    """The percentage of planted errors that are found, in all and by kind."""
    planted = spoil(records := deepcopy(records), len(predictor.classes), kinds, seed)
    images = list(map(match, records, found))
    first = find_label_errors(images, predictor.info.threshold)[: 2 * len(planted)]
    hits = np.array([any(points_at(entry, error) for entry in first) for error in planted])
    by_kind = {kind: hits[[error.kind == kind for error in planted]] for kind in kinds}
    return {name: 100 * part.mean() for name, part in ({"all": hits} | by_kind).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--split")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    args = parser.parse_args()
    predictor, dataset = Predictor(args.model, threshold=0), load_dataset(args.data)
    classes = dataset.classes
    if predictor.classes != classes:
        parser.error("The model must have the dataset's classes.")
    kinds = [kind for kind in args.kinds if kind != "class" or len(classes) > 1]
    split, records = split_to_score(dataset, args.split, predictor.trained_on)
    found = predictor([record["file_name"] for record in records])
    labels = sum(len(scored_objects(record)) for record in records)
    f1 = precision_recall(list(map(match, records, found))).f1.max()
    print(f"{split}: {labels} labels, best F1 {100 * f1:.1f}, {args.seeds} seeds")
    runs = [measure(predictor, records, found, kinds, seed) for seed in range(args.seeds)]
    for name in runs[0]:
        shares = [run[name] for run in runs]
        print(f"{name:8}{np.mean(shares):6.1f}% found ({min(shares):.0f} to {max(shares):.0f})")


if __name__ == "__main__":
    main()
