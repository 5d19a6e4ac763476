"""What `denet train` starts from: which backbone, and a shipped detector or ImageNet."""

import logging
from dataclasses import replace
from statistics import fmean

from ..checkpoint.architecture import (
    ADAPTABLE,
    FROM_DATA,
    SHOWN_BY_TENSORS,
    architecture_of,
    differences,
)
from ..checkpoint.reading import training_images_of
from ..checkpoint.starters import STARTERS, shipped_file, starter_file
from ..config import load_config, named_configs
from ..data.fingerprints import were_trained_on
from ..data.labels import Record
from ..data.splits import fixed_order
from ..errors import UserError, unwrap
from ..evaluation.matching import MATCH_IOU, match, scored_objects
from ..inference import Predictor
from .options import TrainingOptions
from .surroundings import quiet_libraries

logger = logging.getLogger(__name__)

SAMPLED_IMAGES = 32
# COCO has 0.22 and more. Aquarium has 0.14, and there DINOv2 gains only 2 AP.
FAMILIAR = 0.18


def _is_changed(model: str, options: TrainingOptions) -> bool:
    """Whether the settings give the config of this name other weights or layers."""
    plain, own = (load_config(named_configs()[model], words) for words in ((), options.overrides))
    has_other_layers = differences(architecture_of(plain), own, (*FROM_DATA, *ADAPTABLE))
    return bool(has_other_layers) or any(map(SHOWN_BY_TENSORS.search, options.overrides[::2]))


def _knows(weights: str, records: list[Record]) -> bool:
    return any(were_trained_on(records, training_images_of(weights)))


@quiet_libraries("denet_d2.inference")
def familiar_share(records: list[Record]) -> float:
    """The share of an image's objects that starter_nano finds, under whatever name, on average."""
    sample = [record for record in fixed_order(records) if scored_objects(record)][:SAMPLED_IMAGES]
    predictor = Predictor(shipped_file("starter_nano"), "cpu", exact=True)
    found = map(unwrap, predictor.stream([record["file_name"] for record in sample]))
    return fmean((m.overlaps >= MATCH_IOU).any(0).mean() for m in map(match, sample, found))


def choose_backbone(
    options: TrainingOptions, training: list[Record], validation: list[Record]
) -> TrainingOptions:
    """Complete options, with denet_vit in place of the default model on everyday photos."""
    if options.model not in named_configs():  # MODEL.WEIGHTS is a model to fine-tune
        return options
    # Attention takes the square of a tile's area.
    if options.scale or any(
        _is_changed(str(name), options) for name in (options.model, "denet_vit")
    ):
        return options
    # Untrained heads need more steps than the slow model makes in a short run.
    if options.is_short() and (options.cold or _knows(str(shipped_file("starter")), validation)):
        return options
    share = familiar_share(training)
    finding = f"starter_nano finds {share:.0%} of the objects"
    if share < FAMILIAR:
        logger.info(f"{finding}: these are no everyday photos, so the faster ResNet is taken.")
        return options
    try:
        starter_file("starter")
    except UserError as error:
        logger.warning(f"denet_vit would suit these images, but is left out. {error}")
        return options
    logger.info(f"{finding}: on such everyday photos, the slower denet_vit is far more accurate.")
    return replace(options, model="denet_vit")


def warm_weights(model: str, options: TrainingOptions) -> str | None:
    """The shipped detector that the config named `model` starts from, as MODEL.WEIGHTS."""
    names = [name for name, own in STARTERS.items() if own == model]
    is_warm = names and not options.cold and not _is_changed(model, options)
    return str(shipped_file(names[0])) if is_warm else None


def keep_validation_unseen(
    options: TrainingOptions, model: str, validation: list[Record]
) -> TrainingOptions:
    """The options, with a cold start if the shipped detector has seen a validation image."""
    weights = warm_weights(model, options)
    if weights and _knows(weights, validation):
        logger.info("The shipped detectors know some validation images, so the start is cold.")
        return replace(options, cold=True)
    return options
