"""What a checkpoint holds of a `Trainer`, and which trainer may continue from it."""

from typing import Any

from detectron2.utils import comm

from ..checkpoint.architecture import architecture_of, differences
from ..checkpoint.weights import trained_architecture
from ..errors import UserError

CHECKPOINT_VERSION = 1


def snapshot(trainer: Any) -> dict[str, Any]:
    """Tensors and plain values. All processes call it."""
    return {
        "iteration": trainer.steps_done - 1,
        "format_version": CHECKPOINT_VERSION,
        "model": trainer.model.state_dict(),
        "optimizer": trainer.optimizer.state_dict(),
        "scaler": trainer.scaler.state_dict(),
        "classes": trainer.classes,
        "trained_on": sorted(trainer.trained_on),
        "data": trainer.data_digest,
        "design": architecture_of(trainer.cfg),
        "seed": trainer.seed,
        "images_per_batch": trainer.cfg.SOLVER.IMS_PER_BATCH,
        "images_per_pass": trainer.micro_batch,
        # RetinaNet keeps this running mean outside its state dict, and each process has its own.
        "loss_normalizers": comm.all_gather(getattr(trainer.model, "loss_normalizer", None)),
        "seconds": trainer.seconds,
    }


def restore(trainer: Any, state: dict[str, Any]) -> None:
    refusal = f"Cannot resume the run in {trainer.cfg.OUTPUT_DIR}"
    if state.get("format_version") != CHECKPOINT_VERSION:
        raise UserError(f"{refusal}: another trainer, or a newer denet_d2, wrote it.")
    if state["classes"] != trainer.classes:
        raise UserError(f"{refusal}: its classes are {state['classes']}, not {trainer.classes}.")
    if state.get("data", trainer.data_digest) != trainer.data_digest:
        raise UserError(
            f"{refusal}: it trained on other images or labels. Train into another folder; to "
            "start from this run, give its model file as the model or as MODEL.WEIGHTS."
        )
    if state["images_per_batch"] != trainer.cfg.SOLVER.IMS_PER_BATCH:
        raise UserError(f"{refusal}: its SOLVER.IMS_PER_BATCH is {state['images_per_batch']}.")
    trained = trained_architecture(state, trainer.store.checkpoints()[0])
    if needed := differences(trained, trainer.cfg, ["TEST.MAX_OBJECTS"]):
        raise UserError(f"{refusal}: it trained another model, with {needed}")
    # The config's rates hold, so that a run can continue at another one.
    settings = [
        group | {"params": saved["params"]}
        for group, saved in zip(
            trainer.optimizer.param_groups, state["optimizer"]["param_groups"], strict=False
        )
    ]
    try:
        trainer.model.load_state_dict(state["model"])
        if set(state["optimizer"]["param_groups"][0]) != set(settings[0]):
            raise ValueError("another optimiser")
        trainer.optimizer.load_state_dict(state["optimizer"] | {"param_groups": settings})
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"{refusal}: it trained another model or optimiser. SOLVER.OPTIMIZER must stay, "
            "and SOLVER.BIAS_LR_FACTOR cannot change to or from 1."
        ) from error
    if state["scaler"]:
        trainer.scaler.load_state_dict(state["scaler"])
    normalizers = state.get("loss_normalizers", [None])
    if normalizer := normalizers[comm.get_rank() % len(normalizers)]:
        trainer.model.loss_normalizer = normalizer
    trainer.steps_done, trainer.seconds_before = state["iteration"] + 1, state["seconds"]
    trainer.seed = state["seed"]
    trainer.micro_batch = trainer.micro_batch or state["images_per_pass"]
