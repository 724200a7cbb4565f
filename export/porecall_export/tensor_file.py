"""Reads one of Dorado's `.tensor` files, without PyTorch and without running code from it.

The file is a zip that holds raw storage and a pickle, which says what view of it the tensor is.
"""

import io
import pickle
import pickletools
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from porecall.errors import ModelError

#: Several times the largest layer of any published model.
MAX_TENSOR_BYTES = 1 << 28
_STORAGE_TYPES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "DoubleStorage": "<f8"}


class _Module:
    """Stands in for the TorchScript module whose only attribute is the tensor."""


def _view(
    storage: NDArray[Any], offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object
) -> NDArray[Any]:
    size = storage.itemsize
    # This constructor checks that the view lies within the storage.
    return np.ndarray(shape, storage.dtype, storage, offset * size, [size * s for s in strides])


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._folder = archive.namelist()[0].partition("/")[0]
        program = self._member("data.pkl")
        for opcode, argument, _ in pickletools.genops(program):
            # The unpickler would make room for any index that it is given, however large.
            if opcode.name.endswith("PUT") and int(argument or 0) > len(program):
                raise ValueError("it is damaged")
        super().__init__(io.BytesIO(program))

    def _member(self, name: str) -> bytes:
        info = self._archive.getinfo(f"{self._folder}/{name}")
        if info.file_size > MAX_TENSOR_BYTES:
            raise ValueError(f"it holds more than {MAX_TENSOR_BYTES >> 20} MiB")
        return self._archive.read(info)

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("__torch__"):
            return _Module
        if module == "torch" and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *args: _view(*args)  # A new object, as a pickle can set attributes on it.
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        raise ValueError(f"it asks for {module}.{name}, which is no part of a tensor")

    def persistent_load(self, reference: Any) -> NDArray[Any]:
        _, dtype, key, *_ = reference
        return np.frombuffer(self._member(f"data/{key}"), dtype)


def read_tensor(path: Path, shape: tuple[int, ...]) -> NDArray[np.float32]:
    try:
        with zipfile.ZipFile(path) as archive:
            tensor = vars(_Unpickler(archive).load())["0"]
        if tensor.shape != shape:
            raise ValueError(f"its shape is {tensor.shape}, and config.toml calls for {shape}")
        weights: NDArray[np.float32] = tensor.astype(np.float32)
        if not np.isfinite(weights).all():
            raise ValueError("it holds weights that are not finite")
    except FileNotFoundError:
        raise ModelError(f"{path.name} is missing") from None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ModelError(f"cannot read {path.name}: {error}") from None
    return weights
