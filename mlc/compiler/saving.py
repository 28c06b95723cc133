"""Writes a model as an artifact, whose NumPy program shares the graph's file of weights."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path

from mlc_ir import INLINE, Array, Graph, MlcError, Type, specialize

from ..extend.context import Context, log
from ..extend.passes import PORTABLE
from ..storage import artifact
from ..storage.fingerprints import built_in
from ..storage.graph_data import GraphData
from .artifacts import describe
from .feeds import batch_of_one, bound_inputs
from .imported import ImportedModel
from .pipeline import chosen_passes

FEW_ELEMENTS = 64  # shapes and axes must stay constants


def save_artifact(
    path: Path, model: ImportedModel, types: Mapping[str, Type], context: Context
) -> None:
    """The NumPy program takes inputs of these types, with an unknown batch taken as 1."""
    is_folded = _stores_new_weights(context)
    stored, unfolded = (model.portable,) * 2 if is_folded else (model.imported, model.rewritten)
    data, context = GraphData.of(stored, context.ops), context.fork(verify=False)
    sized = {name: batch_of_one(type) for name, type in types.items()}

    def export(file: Path, graph: Graph, offsets: Mapping[int, int]) -> None:
        # As inputs, the weights are safe from the passes, which would fold them into new ones.
        graph, inputs = graph.copy(), bound_inputs(graph, sized)
        for value in graph.inputs:
            if value.name not in sized:
                graph.replace_uses(value, graph.constant(graph.defaults[value.name]))
        weights = _among_constants(graph, {id(a): a for a in data.arrays if id(a) in offsets})
        _make_inputs(graph, weights)
        graph = specialize(graph, [*inputs, *map(Type.of, weights.values())])
        if offsets:
            context.run_stages(graph, ["simplify"])
        graph.attrs["stored"] = artifact.WEIGHTS, [offsets[key] for key in weights]
        context.registry.exporter(file).save(graph, file, context)  # a full disk must fail it all

    def write_program(file: Path, offsets: list[int]) -> None:
        pairs = zip(data.arrays, offsets, strict=True)
        with contextlib.suppress(MlcError):
            return export(file, unfolded, {id(a): at for a, at in pairs if a.size > FEW_ELEMENTS})
        try:  # folding may remove what plain NumPy lacks
            export(file, model.portable, {})
        except MlcError as error:
            log.warning("the artifact has no %s: %s", file.name, error)

    artifact.write(path, data, describe(stored, context), write_program)
    model.remember(path)


def _stores_new_weights(context: Context) -> bool:
    """Whether the user turned on a built-in pass that changes the weights, as quantising does.

    Built-in passes may run on their own result. A plugin's might apply twice.
    """
    passes = chosen_passes(PORTABLE, context)
    owners = {context.registry.owner("mlc_passes", each.name) for each in passes}
    return owners <= built_in().keys() and any(p.max_error and not p.default for p in passes)


def _among_constants(graph: Graph, arrays: Mapping[int, Array]) -> dict[int, Array]:
    values = (value for each in graph.graphs() for value in each.values())
    return {id(v.const): v.array for v in values if id(v.const) in arrays}


def _make_inputs(graph: Graph, arrays: Mapping[int, Array]) -> None:
    """Add an input in the place of each of these constants, which are given by their ids."""
    inputs = {key: graph.add_input("", Type.of(array)) for key, array in arrays.items()}
    for value in graph.values():
        if id(value.const) in inputs:
            graph.replace_uses(value, inputs[id(value.const)])
    # These ops hand their last operands to their subgraphs.
    for node in [n for n in graph if n.op.name in ("if", "loop", "scan") or INLINE in n.op.traits]:
        inner = {k: a for sub in node.subgraphs for k, a in _among_constants(sub, arrays).items()}
        for sub in node.subgraphs:
            _make_inputs(sub, inner)
        for key in inner:
            node.inputs += (None,)
            graph.set_input(node, len(node.inputs) - 1, inputs[key])
