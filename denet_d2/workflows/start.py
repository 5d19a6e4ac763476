"""What `denet train` starts from: which backbone, and a shipped detector or ImageNet."""

import logging
import re
from dataclasses import replace

from ..checkpoint.reading import training_images_of
from ..checkpoint.starters import STARTERS, shipped_file
from ..data.fingerprints import were_trained_on
from ..data.images import dataset_value_range
from ..data.labels import Record
from ..errors import UserError
from ..inputs import InputSpec
from .backbone_probe import cut_objects, probe
from .options import TrainingOptions

logger = logging.getLogger(__name__)

# The transformer is three times as slow, so it must name this much more of the crops rightly.
CLEAR_GAIN = 0.15
# The settings under which a shipped detector's weights may not fit. The stride picks a config.
_OWN_MODEL = re.compile(
    r"MODEL\.(?!DEVICE|BACKBONE\.FREEZE_AT|DENET\.(STRIDE|SEARCH)|.*(THRESH|LOSS_WEIGHT))"
    r"|INPUT\.FORMAT"
)


def _has_own_model(options: TrainingOptions) -> bool:
    return any(map(_OWN_MODEL.match, options.overrides[::2]))


def choose_backbone(options: TrainingOptions, training: list[Record]) -> TrainingOptions:
    """Complete options, with denet_vit in place of the default model if that is clearly better."""
    given, keys = options.settings(), options.overrides[::2]
    # Attention takes the square of a tile's area.
    if options.scale or _has_own_model(options) or "MODEL.DENET.STRIDE" in keys:
        return options
    assert options.size
    value_range = given.INPUT.VALUE_RANGE or dataset_value_range(training)
    crops = cut_objects(training, InputSpec(options.size, options.size, value_range=value_range))
    resnet = probe("starter_r18", crops)
    finding = f"A ResNet's features name {resnet:.0%} of {len(crops.classes)} objects"
    if resnet + CLEAR_GAIN > 1:
        logger.info(f"{finding}, so no slower backbone is needed.")
        return options
    try:
        vit = probe("starter", crops)
    except UserError as error:
        logger.warning(f"denet_vit is not tried. {error}")
        return options
    is_clear = vit >= resnet + CLEAR_GAIN
    verdict = "denet_vit is worth its time" if is_clear else "the faster ResNet stays"
    logger.info(f"{finding}, and DINOv2's {vit:.0%}, so {verdict}.")
    return replace(options, model="denet_vit") if is_clear else options


def warm_weights(model: str, options: TrainingOptions) -> str | None:
    """The shipped detector that the config named `model` starts from, as MODEL.WEIGHTS."""
    names = [name for name, own in STARTERS.items() if own == model]
    is_warm = names and not options.cold and not _has_own_model(options)
    return str(shipped_file(names[0])) if is_warm else None


def keep_validation_unseen(
    options: TrainingOptions, model: str, validation: list[Record]
) -> TrainingOptions:
    """The options, with a cold start if the shipped detector has seen a validation image."""
    weights = warm_weights(model, options)
    if weights and any(were_trained_on(validation, training_images_of(weights))):
        logger.info("The shipped detectors know some validation images, so the start is cold.")
        return replace(options, cold=True)
    return options
