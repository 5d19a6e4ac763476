"""Turn the run of a config in configs/starters/ into the file that the package ships."""

import argparse
from dataclasses import replace
from pathlib import Path

from denet_d2.checkpoint import load_detector, read_info
from denet_d2.checkpoint.model_file import describe, write_model_file
from denet_d2.checkpoint.pretrained import HUB_PREFIX, download
from denet_d2.checkpoint.starters import STARTERS, shipped_file
from denet_d2.config import load_config
from denet_d2.data.catalog import training_records
from denet_d2.data.fingerprints import name_fingerprint
from denet_d2.files import sha256
from denet_d2.modeling.backbone import find_pretrained


def pack(name: str, run: Path) -> None:
    info, recipe = read_info(run), load_config(f"starters/{name}.yaml")
    # Users' copies of VOC need not have the bytes of the one that was trained on.
    seen = info.trained_on.union(map(name_fingerprint, training_records(recipe)))
    recipe.MODEL.DEVICE = "cpu"
    shipped = replace(info, cfg=recipe, trained_on=seen)
    model, description = load_detector(shipped, info.cfg.MODEL.WEIGHTS), describe(shipped)
    # Batch norm's variances can leave half precision's range, and take little room.
    tensors = {
        key: (tensor.half() if tensor.dim() > 1 else tensor).contiguous()
        for key, tensor in model.state_dict().items()
    }
    prefix, backbone = find_pretrained(model)
    if backbone is not None and not any(weights.requires_grad for weights in backbone.parameters()):
        tensors = {key: tensor for key, tensor in tensors.items() if not key.startswith(prefix)}
        repository = recipe.MODEL.WEIGHTS.removeprefix(HUB_PREFIX)
        origin = {"repository": repository, "sha256": sha256(download(repository))}
        description["frozen"] = origin | {"prefix": prefix}
    write_model_file(shipped_file(name), tensors, description)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=STARTERS)
    parser.add_argument("run", type=Path, help="the OUTPUT_DIR of train_net.py")
    pack(**vars(parser.parse_args()))
