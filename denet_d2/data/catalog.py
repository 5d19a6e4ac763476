"""Reading registered datasets, with a clear message for what is missing."""

import pickle
from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog, load_proposals_into_dataset

from ..errors import UserError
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
    try:
        return load_proposals_into_dataset([dict(record) for record in records], file)
    except (OSError, KeyError, EOFError, pickle.UnpicklingError) as error:
        raise UserError(
            f"Cannot read the proposals of every image of {name} from {file} ({error!r}). "
            f"Evaluating a ProposalNetwork on it writes inference/{name}/box_proposals.pkl."
        ) from error


def read_datasets(cfg: CfgNode, part: str) -> list[tuple[str, list[Record]]]:
    """The names and records of DATASETS.TRAIN or TEST, with stored proposals if the model asks."""
    names, files = cfg.DATASETS[part], cfg.DATASETS[f"PROPOSAL_FILES_{part}"]
    if not cfg.MODEL.LOAD_PROPOSALS:
        return [(name, get_records(name)) for name in names]
    if len(files) < len(names):
        raise UserError(f"DATASETS.PROPOSAL_FILES_{part} must name a file for each of {names}.")
    pairs = zip(names, files, strict=False)
    return [(name, _with_proposals(name, get_records(name), file)) for name, file in pairs]


def training_records(cfg: CfgNode) -> list[Record]:
    """The records of DATASETS.TRAIN, which must have the labels that the model learns."""
    records = [record for _, part in read_datasets(cfg, "TRAIN") for record in part]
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
