"""Registers `denet_voc_{2007,2012}_{train,val,trainval,test}` on import, without reading them.

Detectron2 0.6's own VOC loader fails on numpy 2 and forgets the `difficult` flag.
"""

import os
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets.pascal_voc import CLASS_NAMES

from ..errors import UserError
from .datasets.checks import to_dicts
from .datasets.findings import Findings
from .datasets.records import Sample
from .datasets.voc import read_xml

VOC_CLASSES = list(CLASS_NAMES)


def load_voc_split(folder: Path, split: str, labelled: bool = True) -> list[dict[str, Any]]:
    """Read one split of the official Pascal VOC layout, trusting the sizes in its XML files."""
    advice = (
        f"Unpack Pascal VOC so that {folder} holds Annotations/, JPEGImages/ and "
        f"ImageSets/Main/{split}.txt, or point DETECTRON2_DATASETS at the parent of {folder.name}."
    )
    listing = folder / "ImageSets" / "Main" / f"{split}.txt"
    if not listing.is_file():
        raise UserError(f"{listing} is missing. {advice}")
    findings = Findings(str(folder))
    samples = []
    for stem in listing.read_text(encoding="utf-8-sig").split():
        xml, image = f"{folder}/Annotations/{stem}.xml", f"{folder}/JPEGImages/{stem}.jpg"
        if sample := read_xml(xml, findings) if labelled else Sample(image, str(listing)):
            sample.image = image
            samples.append(sample)
            if not Path(image).is_file():
                findings.fault(image, "the image is missing")
            for name in {box.name for box in sample.boxes}.difference(VOC_CLASSES):
                findings.fault(xml, f"{name!r} is not one of the 20 VOC classes")
    findings.raise_faults(advice)
    dicts = to_dicts({split: samples}, VOC_CLASSES, findings, trust_sizes=True)
    findings.raise_faults(advice)
    findings.log_notes()
    return dicts[split]


def _register_voc(root: Path) -> None:
    for year in (2007, 2012):
        folder = root / f"VOC{year}"
        for split in ("train", "val", "trainval", "test"):
            name = f"denet_voc_{year}_{split}"
            labelled = (year, split) != (2012, "test")  # only the test server has those labels
            DatasetCatalog.register(name, partial(load_voc_split, folder, split, labelled))
            MetadataCatalog.get(name).set(
                dirname=str(folder),
                split=split,
                year=year,
                thing_classes=VOC_CLASSES,
                evaluator_type="pascal_voc",
            )


_register_voc(Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser().absolute())
