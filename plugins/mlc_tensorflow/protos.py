"""Reads TensorFlow's protocol buffers: files, attributes, and the signatures of ops."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow.python.framework import op_def_registry

from mlc import MlcError

from . import detect

definition = functools.cache(op_def_registry.get)  # of an op, by its name; or None


def read_proto(path: Path, message: Any) -> Any:
    """Fill `message` from a binary or a text file."""
    data = path.read_bytes()
    try:
        if detect.GRAPH_DEF.match(data) or detect.SAVED_MODEL.match(data):
            return message.FromString(data)
        return text_format.Parse(detect.as_text(data), message)
    except (DecodeError, text_format.ParseError) as error:
        raise MlcError(f"the file is truncated or damaged ({str(error)[:200]})") from None


def dtype_name(code: int) -> str:
    try:
        return tf.as_dtype(code).base_dtype.name
    except TypeError:
        raise MlcError(f"there is no dtype with the code {code}") from None


def _shape(proto: Any) -> tuple[int, ...] | None:
    return None if proto.unknown_rank else tuple(dim.size for dim in proto.dim)


# An attribute's type -> the field that holds it, and how to read that.
FIELDS: dict[str, tuple[str, Any]] = {
    "int": ("i", int),
    "float": ("f", float),
    "bool": ("b", bool),
    "string": ("s", lambda text: text.decode(errors="replace")),
    "type": ("type", dtype_name),
    "shape": ("shape", _shape),
    "tensor": ("tensor", tf.make_ndarray),
    "func": ("func", lambda function: function.name),
}


def decode(declared: Any, value: Any) -> Any:
    """An attribute's value, given its declaration by the op."""
    field, read = FIELDS[declared.type.removeprefix("list(").removesuffix(")")]
    if declared.type.startswith("list"):
        return tuple(map(read, getattr(value.list, field)))
    if not value.HasField(field):
        raise MlcError(f"its attribute {declared.name!r} is missing, or is no {declared.type}")
    return read(getattr(value, field))


def attribute(op: str, given: Mapping[str, Any], name: str) -> Any:
    declared = next(each for each in definition(op).attr if each.name == name)
    return decode(declared, given[name] if name in given else declared.default_value)  # noqa: SIM401


def argument_dtypes(op: str, given: Mapping[str, Any], argument: Any) -> list[str]:
    """The dtype of each tensor that one of an op's named inputs or outputs stands for."""
    if argument.type_list_attr:
        return list(attribute(op, given, argument.type_list_attr))
    name = dtype_name(argument.type) if argument.type else attribute(op, given, argument.type_attr)
    count = attribute(op, given, argument.number_attr) if argument.number_attr else 1
    if count > 1 << 20:
        raise MlcError(f"{argument.number_attr}={count} is too large")
    return [name] * count
