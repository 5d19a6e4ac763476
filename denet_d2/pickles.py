"""Reading Detectron2's .pkl files, which as pickles could run any code."""

import pickle
from typing import IO, Any

_ALLOWED = {
    *(("numpy", name) for name in ("ndarray", "dtype")),
    *(("numpy._core.multiarray", name) for name in ("_reconstruct", "scalar")),
    ("numpy._core.numeric", "_frombuffer"),
    ("collections", "OrderedDict"),
    ("_codecs", "encode"),  # how protocol 2 spells bytes
    ("detectron2.structures.boxes", "BoxMode"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"only arrays and plain values load, not {module}.{name}")
        return super().find_class(module, name)


def load_arrays(file: IO[bytes]) -> Any:
    """Unpickle numpy arrays and plain values. Anything else raises an UnpicklingError."""
    return _Unpickler(file, encoding="latin1").load()
