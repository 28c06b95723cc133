"""ONNX's tensors and types, to and from ours. Sizes are checked before anything is allocated."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from mlc_ir import Array, MlcError, Type

from .skim import HERE

MAX_SPARSE_BYTES = 1 << 30  # of a sparse tensor, once it is dense
PAGE = 4096
# The types that a file stores several to a byte.
PACKED_BITS: dict[int, int] = {
    TensorProto.INT2: 2,
    TensorProto.UINT2: 2,
    TensorProto.INT4: 4,
    TensorProto.UINT4: 4,
    TensorProto.FLOAT4E2M1: 4,
    TensorProto.FLOAT6E2M3: 6,
    TensorProto.FLOAT6E3M2: 6,
}


def read_dtype(code: int) -> np.dtype[Any] | None:
    if code == TensorProto.STRING:
        raise MlcError("mlc does not support strings")
    if code and code not in helper.get_all_tensor_dtypes():
        raise MlcError(f"{code} is not an ONNX data type")
    return helper.tensor_dtype_to_np_dtype(code) if code else None


def _read_dim(dim: Any) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:  # some exporters write -1 for any size
        return dim.dim_value
    return str(dim.dim_param) or None


def read_type(proto: onnx.TypeProto) -> Type:
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        inner = read_type(getattr(proto, kind).elem_type)
        if inner.container and (kind, inner.container) != ("optional_type", "sequence"):
            raise MlcError("mlc does not support nested sequences or optionals")
        container = "_".join(filter(None, (kind.removesuffix("_type"), inner.container)))
        return Type(inner.dtype, inner.shape, container)
    if kind not in ("tensor_type", None):
        raise MlcError(f"mlc does not support values of {kind}")
    tensor = proto.tensor_type
    dims = [_read_dim(dim) for dim in tensor.shape.dim]
    return Type(read_dtype(tensor.elem_type), dims if tensor.HasField("shape") else None)


def write_type(type: Type) -> onnx.TypeProto:
    code = 0 if type.dtype is None else helper.np_dtype_to_tensor_dtype(type.dtype)
    proto = helper.make_tensor_type_proto(code, type.shape)
    if "sequence" in type.container:
        proto = helper.make_sequence_type_proto(proto)
    return helper.make_optional_type_proto(proto) if "optional" in type.container else proto


def write_external(arrays: Mapping[str, Array], path: Path) -> Iterator[TensorProto]:
    """Write arrays to one file, and give the tensors that refer to them."""
    with path.open("wb") as file:
        for name, array in arrays.items():
            tensor = numpy_helper.from_array(array, name)
            file.write(bytes(-file.tell() % PAGE))  # so that a runtime can map it
            where = {"location": path.name, "offset": file.tell()}
            where["length"] = file.write(tensor.raw_data)
            tensor = TensorProto(name=name, data_type=tensor.data_type, dims=array.shape)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in where.items():
                tensor.external_data.add(key=key, value=str(value))
            yield tensor


@dataclass
class TensorReader:
    model: Path | None  # beside which external data may lie
    file: IO[bytes] | None  # the model's own
    read_bytes: Callable[[IO[bytes], int, int], Array]
    files: list[Path]  # gains those that were read

    def read(self, tensor: TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._sparse(tensor)
        try:
            return self._dense(tensor)
        except (MlcError, ValueError, TypeError, OverflowError, OSError) as error:
            raise MlcError(f"tensor {tensor.name!r}: {error}") from error

    def _dense(self, tensor: TensorProto) -> Array:
        dtype, shape = read_dtype(tensor.data_type), tuple(tensor.dims)
        if dtype is None or min(shape, default=0) < 0:
            raise MlcError(f"it has no data type, or its shape {list(shape)} is negative")
        bits = PACKED_BITS.get(tensor.data_type, 8 * dtype.itemsize)
        size = -(-math.prod(shape) * bits // 8)
        if tensor.data_location == TensorProto.EXTERNAL:
            data: Any = self._external(
                {item.key: item.value for item in tensor.external_data}, size
            )
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        elif math.prod(shape) > 8 * tensor.ByteSize():
            raise MlcError(f"it holds too few values for its shape {list(shape)}")
        else:
            return numpy_helper.to_array(tensor)
        if len(data) != size:
            raise MlcError(f"it holds {len(data)} bytes, but {Type(dtype, shape)} takes {size}")
        if bits < 8:
            packed = TensorProto(data_type=tensor.data_type, dims=shape, raw_data=bytes(data))
            return numpy_helper.to_array(packed)
        array = np.frombuffer(data, dtype).reshape(shape)
        return np.asarray(array.view(np.uint8) != 0) if dtype.kind == "b" else array

    def _external(self, where: dict[str, str], size: int) -> Array:
        location, offset = where.get("location", ""), int(where.get("offset", 0))
        if location == HERE and self.file and int(where.get("length", -1)) == size:
            return self.read_bytes(self.file, offset, size)
        if location == HERE:
            raise MlcError(f"it holds {where.get('length')} bytes, but its type takes {size}")
        if self.model is None:
            raise MlcError(f"its data is in the file {location!r}: give mlc the model's path")
        # Where the model is a link, as in a download cache, its real folder counts too.
        path, homes = self.model.parent / location, (self.model.parent, self.model.resolve().parent)
        is_inside = any(path.resolve().is_relative_to(home.resolve()) for home in homes)
        if Path(location).is_absolute() or not is_inside:
            raise MlcError(f"its data file {location!r} lies outside the model's folder")
        if not path.is_file():
            raise MlcError(
                f"its external data file {location!r} is missing. The model keeps its weights "
                f"in that file: copy it to {self.model.parent}"
            )
        if int(where.get("length", size)) != size:
            raise MlcError(f"its data is said to be {where['length']} bytes, but it takes {size}")
        if not 0 <= offset <= path.stat().st_size - size:
            raise MlcError(f"its external data file {location!r} is truncated: copy it again")
        if path not in self.files:
            self.files.append(path)
        with path.open("rb") as file:
            return self.read_bytes(file, offset, size)

    def _sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        if math.prod(tensor.dims) * values.itemsize > MAX_SPARSE_BYTES:
            raise MlcError(f"sparse tensor {tensor.values.name!r} is too large to make dense")
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense
