"""Reading registered datasets, with a clear message for what is missing."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode
from detectron2.utils.file_io import PathManager

from ..errors import UserError
from ..pickles import load_arrays
from .fingerprints import fingerprints
from .labels import Record


def get_records(name: str) -> list[Record]:
    """The dataset dicts of a registered dataset, whose images all exist."""
    if name.startswith("voc_20") and f"denet_{name}" in DatasetCatalog:
        raise UserError(f"Use denet_{name}: Detectron2's {name} forgets the difficult objects.")
    if name not in DatasetCatalog:
        raise UserError(
            f"No dataset is registered as '{name}'. Register a folder with "
            "denet_d2.data.register_dataset, or with `train_net.py --register NAME FOLDER`."
        )
    metadata = MetadataCatalog.get(name)
    labels, images = metadata.get("json_file"), metadata.get("image_root")
    if labels and "://" not in labels and not Path(labels).is_file():
        raise UserError(
            f"The dataset {name} is missing. Put its labels at {Path(labels).absolute()} and its "
            f"images in {Path(images or '').absolute()}, or set DETECTRON2_DATASETS to the folder "
            "that holds coco/."
        )
    records = DatasetCatalog.get(name)
    if not records:
        raise UserError(f"The dataset {name} has no images.")
    missing = [record["file_name"] for record in records if not Path(record["file_name"]).is_file()]
    if missing:
        raise UserError(
            f"{len(missing)} of the {len(records)} images of {name} are missing. Put them where "
            f"the labels expect them, such as {Path(missing[0]).absolute()}."
        )
    return records


def _with_proposals(name: str, records: list[Record], file: str) -> list[Record]:
    """As Detectron2's `load_proposals_into_dataset`, which would run any code in the file."""
    try:
        with PathManager.open(file, "rb") as stream:
            stored = load_arrays(stream)
        # Detectron 1 has other names.
        ids = stored.get("ids", stored.get("indexes"))
        logits = stored.get("objectness_logits", stored.get("scores"))
        proposals = {
            str(image_id): {
                "proposal_boxes": boxes[scores.argsort()[::-1]],
                "proposal_objectness_logits": np.sort(scores)[::-1],
                "proposal_bbox_mode": BoxMode(stored.get("bbox_mode", BoxMode.XYXY_ABS)),
            }
            for image_id, boxes, scores in zip(ids, stored["boxes"], logits, strict=True)
        }
        return [record | proposals[str(record["image_id"])] for record in records]
    except Exception as error:  # what unpickling raises depends on the damage
        raise UserError(
            f"Cannot read the proposals of every image of {name} from {file} ({error!r}). "
            f"Evaluating a ProposalNetwork on it writes inference/{name}/box_proposals.pkl."
        ) from error


def read_datasets(cfg: CfgNode, part: str, only: str = "") -> dict[str, list[Record]]:
    """The records of DATASETS.TRAIN or TEST by name, with stored proposals if the model asks."""
    names, files = getattr(cfg.DATASETS, part), cfg.DATASETS[f"PROPOSAL_FILES_{part}"]
    datasets = {name: get_records(name) for name in ([only] if only else names)}
    if not cfg.MODEL.LOAD_PROPOSALS:
        return datasets
    if len(files) < len(names):
        raise UserError(f"DATASETS.PROPOSAL_FILES_{part} must name a file for each of {names}.")
    return {n: _with_proposals(n, own, files[names.index(n)]) for n, own in datasets.items()}


def training_records(cfg: CfgNode) -> list[Record]:
    """The records of DATASETS.TRAIN, which must have the labels that the model learns."""
    datasets = read_datasets(cfg, "TRAIN")
    records = [record for name in cfg.DATASETS.TRAIN for record in datasets[name]]
    labelled = [record for record in records if record.get("annotations")]
    if not labelled:
        raise UserError(f"The training data {list(cfg.DATASETS.TRAIN)} has no boxes.")
    for key, field in {"MASK_ON": "segmentation", "KEYPOINT_ON": "keypoints"}.items():
        for record in labelled if cfg.MODEL[key] else ():
            if not all(a.get("iscrowd") or field in a for a in record["annotations"]):
                raise UserError(
                    f'MODEL.{key} needs COCO\'s "{field}" for every object, but one in '
                    f"{record['file_name']} has none."
                )
    return labelled if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS else records


def data_digest(records: Sequence[Record]) -> str:
    """A hash of the images' content and their labels, whatever their names, places and order."""
    fields = "bbox", "category_id", "iscrowd", "difficult", "segmentation", "keypoints"
    hashes = []
    for image, record in zip(fingerprints(records), records, strict=True):
        labels = [[label.get(key) for key in fields] for label in record.get("annotations", [])]
        hashes.append(hashlib.sha256(json.dumps([image, labels], default=str).encode()).digest())
    return hashlib.sha256(b"".join(sorted(hashes))).hexdigest()


def class_names(datasets: Sequence[str], num_classes: int) -> list[str]:
    """The class list that the datasets share, which must fit a model of `num_classes`."""
    lists = {name: MetadataCatalog.get(name).get("thing_classes") for name in datasets}
    distinct = {tuple(classes) for classes in lists.values() if classes}
    if len(distinct) > 1:
        raise UserError(f"The datasets {', '.join(lists)} do not have the same classes.")
    classes = list(distinct.pop()) if distinct else [str(index) for index in range(num_classes)]
    if len(classes) != num_classes:
        raise UserError(
            f"{', '.join(lists)}: the data has {len(classes)} classes, but the model has "
            f"{num_classes}. Set MODEL.ROI_HEADS.NUM_CLASSES (MODEL.RETINANET.NUM_CLASSES for "
            f"RetinaNet) to {len(classes)}."
        )
    return classes
