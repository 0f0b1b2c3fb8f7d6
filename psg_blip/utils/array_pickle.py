"""Reads detectron2's .pkl files of weights. It builds arrays of numbers, and runs no other code."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np


def read_array_pickle(path: Path) -> Any:
    """The file's content. A file that asks for any other object raises `UnpicklingError`."""
    with path.open("rb") as file:
        return _ArrayUnpickler(file, encoding="latin1").load()


def _numeric_dtype(*arguments: Any) -> np.dtype:
    dtype = np.dtype(*arguments)
    if dtype.kind not in "biuf":
        raise pickle.UnpicklingError(
            f"it asks for an array of {dtype}, and only numbers are allowed"
        )
    return dtype


def _empty_array(*_: Any) -> np.ndarray:
    """The pickle then sets its shape, its dtype and its values."""
    return np.empty(0)


class _ArrayUnpickler(pickle.Unpickler):
    ALLOWED = {
        "collections.OrderedDict",
        "_codecs.encode",
        "numpy._core.multiarray.scalar",
        "numpy._core.numeric._frombuffer",
    }
    # NumPy's versions of these could make an array of objects from raw bytes.
    REPLACED = {
        "numpy.dtype": _numeric_dtype,
        "numpy.ndarray": None,
        "numpy._core.multiarray._reconstruct": _empty_array,
    }

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")  # NumPy 1 had the first name
        full_name = f"{module}.{name}"
        if full_name in self.REPLACED:
            return self.REPLACED[full_name]
        if full_name not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {full_name}, and only arrays are allowed")
        return super().find_class(module, name)
