"""Launches `packed_matmul`: in integers where the model lets rows be rounded, else in floats."""

from __future__ import annotations

import math

import numpy as np

from mlc import Node

from ...codegen.code import F32
from ...planning.schedule import Schedule, round_up
from ..elementwise import as_rows
from ..epilogue import Anchored
from . import blocks, rounded, widened
from .dots import Dot
from .strips import Weights, multiply, padded, rows_in_place


def has_whole_chunks(node: Node) -> bool:
    a, *constants = node.operands
    block = node.attrs["block_size"]
    return all(v.const is not None for v in constants) and (block % 16 == 0 or block >= a.shape[-1])


def packed_matmul(s: Schedule, region: Anchored) -> None:
    (left, *constants), attrs, dot = region.anchor.operands, region.anchor.attrs, Dot.of(s.target)
    fields, scales, *given = (value.array for value in constants)
    depth, count, bits = left.shape[-1], math.prod(left.shape[:-1]), attrs["bits"]
    block = attrs["block_size"] if attrs["block_size"] < depth else round_up(depth, 32)
    scales, zeros = scales.astype(F32), given[0] if given else np.array(2 ** (bits - 1))
    form = blocks.format_of(dot, bits, block, scales, zeros)
    tensor, whole = blocks.packed(s, form, fields, scales, zeros), round_up(depth, form.chunk)
    rows = rows_in_place(as_rows(s, s.tensor(left), (count, depth)))
    if attrs["may_round"] and not s.context.options.exact:
        method = f"{bits}-bit by int8 matmul"
        write = rounded.rounded_row if count == 1 else rounded.rounded_rows
        weights = Weights(tensor, whole, write(form), speed=5 * dot.lanes, shared_rows=24)
        rows |= {"gathers": 1, "gather": rounded.round_rows(form, depth < whole)}
        rows["a_step"] = whole // form.chunk * rounded.chunk_bytes(form)
    else:
        method = f"{bits}-bit by float matmul"
        write = widened.widened_row if count == 1 else widened.widened_rows
        weights = Weights(tensor, whole, write(form), speed=2 * dot.lanes, shared_rows=96)
        rows |= padded(s, F32, whole) if depth < whole else {}
    multiply(s, method, region, lambda t: t.reshaped((1, count, len(fields))), weights, count, rows)
