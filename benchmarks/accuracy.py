"""AP after minutes of `denet train` with its defaults, beside an earlier release's.

Run it on an idle machine. The same command continues where it stopped.
"""

import argparse
import json
import statistics
import subprocess
import sys
from itertools import product
from pathlib import Path

from tabulate import tabulate

from denet_d2 import evaluate
from denet_d2.data import load_dataset
from denet_d2.data.labels import Record
from denet_d2.data.splits import fixed_order
from denet_d2.evaluation.coco import to_coco

# The options of training, the split to score, and the minutes of this checkout and of the baseline.
SUITE = {
    "aquarium": (["--val-split", "test"], "val", (2.5, 5), 5),
    "bccd": (["--train-split", "trainval"], "test", (2.5, 5), 5),
    "web_screenshots": ([], "test", (2.5,), 5),
    "coco_people": ([], "test", (2.5,), 5),
    "aquarium_50": ([], "test", (2.5,), 2.5),
}


def write_splits(folder: Path, classes: list[str], splits: dict[str, list[Record]]) -> None:
    for split, records in splits.items():
        (folder / split).mkdir(parents=True)
        labels = to_coco(records, classes, shapes=False)
        for image, record in zip(labels["images"], records, strict=True):
            image["file_name"] = Path(record["file_name"]).name
            (folder / split / image["file_name"]).symlink_to(record["file_name"])
        (folder / split / "_annotations.coco.json").write_text(json.dumps(labels))


def prepare(name: str, data: Path, out: Path) -> Path:
    """The dataset's folder. Two of them are other splits of the images in `data`."""
    if name not in ("coco_people", "aquarium_50"):
        return data / name
    if not (folder := out / name).exists():
        dataset = load_dataset(data / name.removesuffix("_50"))
        train, val = (fixed_order(dataset.splits[split]) for split in ("train", "val"))
        if name == "coco_people":
            splits = {"train": train, "val": val[::2], "test": val[1::2]}
        else:
            splits = {"train": train[:50], "val": dataset.splits["test"], "test": val}
        write_splits(folder, dataset.classes, splits)
    return folder


def score(checkout: Path, name: str, folder: Path, minutes: float, seed: int, run: Path) -> Record:
    options, split, *_ = SUITE[name]
    if not (saved := run / "scores.json").exists():
        command = ["-m", "denet_d2", "train", folder, "--out", run, "--minutes", minutes, *options]
        words = map(str, [*command, "--resume", "SEED", seed])
        subprocess.run([sys.executable, *words], cwd=checkout, stdout=2, check=True)
        saved.write_text(json.dumps(evaluate(run, folder, split=split)))
    return json.loads(saved.read_bytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the datasets")
    parser.add_argument("out", type=Path)
    parser.add_argument("--baseline", type=Path, help="another checkout, with its ops built")
    parser.add_argument("--baseline-only", action="store_true")
    parser.add_argument("--sets", nargs="+", choices=SUITE, default=list(SUITE))
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    out, rows = args.out.resolve(), []
    checkouts = {
        "baseline": args.baseline,
        "this": not args.baseline_only and Path(__file__).parents[1],
    }
    for name, (side, checkout) in product(args.sets, checkouts.items()):
        folder = prepare(name, args.data.resolve(), out)
        *_, own, baseline = SUITE[name]
        for minutes in () if not checkout else own if side == "this" else [baseline]:
            runs = [
                score(
                    checkout, name, folder, minutes, seed, out / f"{name}-{side}-{minutes}-{seed}"
                )
                for seed in range(args.seeds)
            ]
            means = [statistics.mean(run[metric] for run in runs) for metric in ("AP", "AP50")]
            rows.append([name, side, minutes, *means])
    print(tabulate(rows, ["Data", "Checkout", "Minutes", "AP", "AP50"], "github", floatfmt=".1f"))
