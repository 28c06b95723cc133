"""Runs a file in LiteRT, for `--verify` to compare with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlc import Context, MlcError


def run(
    source: Path, feed: Mapping[str, Any], names: Sequence[str], context: Context
) -> dict[str, Any]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def started(kernels: Any) -> Any:
        engine = Interpreter(str(source), experimental_op_resolver_type=kernels)
        if key := context.options.signature:
            runner = engine.get_signature_runner(key)
            inputs, outputs = runner.get_input_details(), runner.get_output_details()
            results = runner(**dict(zip(inputs, _given(list(inputs.values()), feed), strict=True)))
            return {each["name"]: results[alias] for alias, each in outputs.items()}
        inputs = engine.get_input_details()
        pairs = list(zip(inputs, _given(inputs, feed), strict=True))
        for each, array in pairs:
            engine.resize_tensor_input(each["index"], array.shape)
        engine.allocate_tensors()
        for each, array in pairs:
            engine.set_tensor(each["index"], array)
        engine.invoke()
        return {o["name"]: engine.get_tensor(o["index"]) for o in engine.get_output_details()}

    try:
        results = started(OpResolverType.BUILTIN_REF)
    except ValueError:  # some operators have no reference kernel
        results = started(OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    return {name: results[name] for name in names if name in results}


def _given(inputs: list[Any], feed: Mapping[str, Any]) -> list[Any]:
    if others := feed.keys() ^ {each["name"] for each in inputs}:
        raise MlcError(f"it has no way to take {min(others)!r}")
    return [feed[each["name"]] for each in inputs]
