"""From what a user calls a model to its file and description."""

from pathlib import Path

from ..errors import UserError
from .model_file import MODEL_FILE, ModelInfo, read_description, to_info
from .starters import starter_file, starter_name


def find_model(path: str | Path) -> Path:
    """The model file itself, given it, the folder of a run, or a shipped detector's name."""
    if name := starter_name(path):
        return starter_file(name)
    file = Path(path, MODEL_FILE) if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise UserError(f"There is no model file at {file}.")
    return file


def read_info(path: str | Path) -> ModelInfo:
    """The config is ready to use: MODEL.WEIGHTS names the file."""
    file = find_model(path)
    description = read_description(file)
    if description is None:
        raise UserError(f"{file} holds only weights. Give the {MODEL_FILE} that training wrote.")
    info = to_info(description)
    info.cfg.MODEL.WEIGHTS = str(file)
    return info
