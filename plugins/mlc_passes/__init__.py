"""The built-in passes, and the `stops` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

import mlc

if TYPE_CHECKING:
    import click

TAKES_SIZES = True


@mlc.hookimpl
def mlc_passes() -> list[mlc.Pass]:
    from . import (
        borders,
        decompose,
        fuse,
        keys,
        layout,
        loops,
        narrow,
        narrow_windows,
        quantize,
        recognise,
        requantise,
        rows,
        sensitivity,
        simplify,
        stops,
        strides,
        substitute,
        taps,
        volumes,
        weights,
        windows,
    )

    return [
        stops.output_stops,
        simplify.fold,
        simplify.merge_duplicates,
        simplify.drop_unused,
        quantize.quantize_weights,
        decompose.bind_constants,
        loops.loops_to_scans,
        recognise.canonicalise,
        recognise.recognise,
        keys.read_keys_in_place,
        narrow.narrow_products,
        narrow_windows.narrow_convolutions,
        narrow.widen_weights,
        decompose.decompose,
        sensitivity.mark_exact,
        substitute.substitute,
        decompose.lower_scans,
        narrow.pack_tables,
        volumes.flatten_volumes,
        windows.split_pools,
        layout.sink_views,
        requantise.requantise,
        weights.fold_pads,
        strides.hoist_strides,
        weights.fold_scales,
        borders.skip_padding,
        windows.split_groups,
        taps.spread_taps,
        rows.divide_once,
        simplify.nest_concats,
        simplify.tidy,
        fuse.fuse,
    ]


@mlc.hookimpl
def mlc_commands() -> list[click.Command]:
    from .command import stops

    return [stops]
