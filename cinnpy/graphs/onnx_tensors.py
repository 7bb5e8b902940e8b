"""An ONNX file's tensors as arrays, whether they are dense, sparse or in files of their own."""

import math
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from cinnpy.errors import InputError, SetupError
from cinnpy.files import cause_of, real_path
from cinnpy.graphs.budget import Budget
from cinnpy.ir.dtypes import BYTES


def import_onnx() -> ModuleType:
    """Return the package `onnx`, which is an extra."""
    try:
        import onnx
    except ImportError:
        raise SetupError(
            "reading ONNX needs the package onnx: install cinnpy's extra onnx"
        ) from None
    return onnx


def dtype_named(number: int) -> str:
    """Return our name for one of ONNX's element types."""
    onnx = import_onnx()
    name = onnx.helper.tensor_dtype_to_np_dtype(number).name if number else "undefined"
    if name not in BYTES:
        own_name = onnx.TensorProto.DataType.Name(number).lower()
        raise InputError(f"the type {own_name} is not supported; these are: {', '.join(BYTES)}")
    return name


def data_file(model_path: Path, location: str) -> Path:
    """Return the real path of a model's external data, which must not be just any file.

    It lies inside the model's folder, or else directly in the folder to which the model's own link
    leads. Hugging Face's cache is of the second kind:

        snapshots/main/model.onnx      -> blobs/1f3a
        snapshots/main/model.onnx_data -> blobs/9c04
    """
    folder, file = real_path(model_path.parent), real_path(model_path.parent / location)
    if Path(location).is_absolute() or ".." in Path(location).parts:
        raise InputError(f"{location!r} is not a path inside it")
    if not (file.is_relative_to(folder) or file.parent == real_path(model_path).parent):
        raise InputError(f"{location!r} is a link to somewhere else")
    return file


class TensorReader:
    """Reads one model's tensors within its budget. `path` is None for a model in memory."""

    def __init__(self, path: Path | None) -> None:
        self.budget = Budget()
        self._path = path
        self._files: set[Path] = set()

    def dense(self, tensor: Any) -> np.ndarray:
        """Return the cells of a `TensorProto`."""
        onnx = import_onnx()
        dtype_named(tensor.data_type)
        if not onnx.external_data_helper.uses_external_data(tensor):
            array = onnx.numpy_helper.to_array(tensor)
            self.budget.stored_bytes += array.nbytes
            return array
        if self._path is None:
            raise InputError(
                f"the external data of {tensor.name!r} was not loaded; give a file's path"
            )
        try:
            array = self._external(tensor, self._path)
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise InputError(
                f"its external data must lie whole in plain files in its folder: {cause_of(error)}"
            ) from None
        self.budget.spend(array.nbytes)  # Any number of tensors could name the same bytes.
        return array

    def _external(self, tensor: Any, model_path: Path) -> np.ndarray:
        onnx = import_onnx()
        where = onnx.external_data_helper.ExternalDataInfo(tensor)
        file = data_file(model_path, where.location)
        if file not in self._files:
            self._files.add(file)
            self.budget.stored_bytes += file.stat().st_size
        own = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, name=tensor.name)
        own.data_location = own.EXTERNAL
        size = math.prod(tensor.dims) * BYTES[dtype_named(tensor.data_type)]
        entries = {
            "location": file.name,
            "offset": where.offset or 0,
            "length": where.length or size,
        }
        for key, value in entries.items():
            own.external_data.add(key=key, value=str(value))
        return onnx.numpy_helper.to_array(own, str(file.parent))  # It refuses hard links.

    def sparse(self, tensor: Any) -> np.ndarray:
        """Return all cells of a `SparseTensorProto`. Its indices are flat, or one for each axis."""
        values, indices, shape = self.dense(tensor.values), self.dense(tensor.indices), tensor.dims
        if min(shape, default=0) < 0 or len(indices) != len(values):
            raise ValueError(f"the sparse tensor {tensor.values.name!r} has mismatched shapes")
        self.budget.spend(math.prod(shape) * values.itemsize)
        array = np.zeros(shape, values.dtype)
        if indices.ndim == 2:
            array.flat[np.ravel_multi_index(tuple(indices.T), array.shape)] = values
        else:
            array[np.unravel_index(indices, array.shape)] = values
        return array
