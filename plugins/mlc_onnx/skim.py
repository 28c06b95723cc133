"""Reads a model's file without its large weights, of which protobuf would hold two more copies."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO

from onnx import GraphProto, ModelProto, TensorProto

LARGE = 1 << 16  # bytes
HERE = "\0"  # as the location of external data: the model's own file
# The fields that lead from a model to the bytes of a weight.
PATH = [
    ModelProto.GRAPH_FIELD_NUMBER,
    GraphProto.INITIALIZER_FIELD_NUMBER,
    TensorProto.RAW_DATA_FIELD_NUMBER,
]
VARINT, DELIMITED, FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # by wire type


def skim(file: IO[bytes]) -> bytes:
    """The model, in which those weights are external data. A damaged one comes whole."""
    try:
        return b"".join(_message(file, file.seek(0), os.fstat(file.fileno()).st_size, PATH))
    except ValueError:
        file.seek(0)
        return file.read()


def _message(file: IO[bytes], start: int, end: int, path: list[int]) -> Iterator[bytes]:
    marker = b""
    while (at := file.tell()) < end:
        number, wire = divmod(_read_varint(file), 8)
        if wire in FIXED_SIZES:
            size = FIXED_SIZES[wire]
        elif wire in (VARINT, DELIMITED):
            size = _read_varint(file) * (wire == DELIMITED)
        else:
            raise ValueError("not a field")
        if (after := (body := file.tell()) + size) > end:
            raise ValueError("truncated")
        if number == path[0] and size >= LARGE:
            yield _read(file, start, at)
            start = file.seek(body) + size
            if path[1:]:
                inner = b"".join(_message(file, body, after, path[1:]))
                yield _varint(number << 3 | DELIMITED) + _varint(len(inner)) + inner
            else:
                marker = _external(body, size)
        file.seek(after)
    yield _read(file, start, end) + marker  # the last of two values of a field counts


def _external(offset: int, size: int) -> bytes:
    tensor = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in {"location": HERE, "offset": offset, "length": size}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor.SerializeToString()


def _read(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _read_varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("not a number")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
