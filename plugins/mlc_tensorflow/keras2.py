"""Rebuilds a Keras 2 model from its configuration, out of Keras 3's layers.

Keras 3's own loader refuses many such files, and gives hard_sigmoid another slope.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from mlc import MlcError

from .live_models import stateful_error

# Settings that do not bear on inference.
IGNORED = re.compile(
    r".*(initializer|regularizer|constraint)|batch_input_shape|input_length|seed|implementation"
    r"|(query|key|value)_shape|softmax_robust_masking|num_constants"
)
# The functions that a layer made by `x + y` or `tf.concat(...)` may name. Each only adds nodes.
TF_FUNCTIONS = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|__operators__)\.[a-z]\w*|image\.resize\w*|broadcast_to|cast"
    r"|clip_by_value|concat|convert_to_tensor|einsum|expand_dims|gather|identity|ones_like|pad"
    r"|range|repeat|reshape|reverse|roll|shape|split|squeeze|stack|stop_gradient|tile|transpose"
    r"|unstack|where|zeros_like)"
)
MODELS = ("Functional", "Model", "Sequential")
Config = dict[str, Any]


def hard_sigmoid_2(x: Any) -> Any:
    return keras.ops.clip(x * 0.2 + 0.5, 0, 1)


def build(config: Config, weights: Path) -> Any:
    with keras.saving.custom_object_scope({"hard_sigmoid_2": hard_sigmoid_2}):
        model = _layer(config)
    model.inputs = list(_inputs(config))
    if "output_layers" in config["config"]:
        model.output_names = [name for name, *_ in _references(config["config"]["output_layers"])]
    model(model.inputs)
    model.load_weights(weights)
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return model


def _inputs(model: Config) -> Iterator[Any]:
    layers = _layers(model)
    if model["class_name"] == "Sequential":
        first = layers[0]
        if first["class_name"] in MODELS:
            yield from _inputs(first)
            return
        suffix = "" if first["class_name"] == "InputLayer" else "_input"
        chosen = {first["config"]["name"] + suffix: first["config"]}
    else:
        named = {layer["name"]: layer["config"] for layer in layers}
        chosen = {name: named[name] for name, *_ in _references(model["config"]["input_layers"])}
    for name, config in chosen.items():
        shape = config.get("batch_input_shape") or model["config"].get("build_input_shape")
        if not (shape := shape or model.get("build_config", {}).get("input_shape")):
            raise MlcError("it does not record the shape of its input")
        yield keras.Input(batch_shape=shape, dtype=_setting(config.get("dtype")), name=name)


def _layers(model: Config) -> list[Config]:
    return model["config"] if isinstance(model["config"], list) else model["config"]["layers"]


def _setting(item: Any) -> Any:
    if isinstance(item, list):
        return [_setting(each) for each in item]
    if isinstance(item, dict) and "class_name" in item:
        return item["config"]["name"] if "Policy" in item["class_name"] else _layer(item)
    return item


def _layer(item: Config) -> Any:
    kind, config = item["class_name"], item["config"]
    if kind in MODELS:  # a `.keras` file finds a layer's weights by the name of its class
        return type(kind, (_Network,), {})(item)
    if kind in ("TFOpLambda", "SlicingOpLambda") and TF_FUNCTIONS.fullmatch(config["function"]):
        return functools.reduce(getattr, config["function"].split("."), tf)
    config = {key: _setting(value) for key, value in config.items() if not IGNORED.fullmatch(key)}
    if config.get("stateful"):
        raise stateful_error(config["name"])
    if custom := keras.saving.get_registered_object(item.get("registered_name") or kind):
        return custom.from_config(item["config"])
    known = getattr(keras.layers, kind, None)
    if config.pop("time_major", False) or not isinstance(known, type):
        raise MlcError(f"Keras 3 has nothing like the layer {config.get('name')!r} ({kind})")
    if config.get("groups") == 1:
        del config["groups"]
    if kind == "BatchNormalization" and isinstance(config["axis"], list):
        (config["axis"],) = config["axis"]
    for key in ("activation", "recurrent_activation"):
        if config.get(key) == "hard_sigmoid":
            config[key] = hard_sigmoid_2
    return known(**config | {"name": str(config.get("name", kind)).replace("/", "_")})


def _is_reference(item: Any) -> bool:
    """Whether it is [layer, call, result] or [layer, call, result, keywords]."""
    is_row = isinstance(item, list) and len(item) in (3, 4)
    return is_row and isinstance(item[0], str) and isinstance(item[1], int)


def _references(item: Any) -> Iterator[list[Any]]:
    if _is_reference(item):
        yield item
        item = item[3:]
    if isinstance(item, list | dict):
        for each in item.values() if isinstance(item, dict) else item:
            yield from _references(each)


class _Network(keras.Model):
    def __init__(self, item: Config) -> None:
        settings = item["config"] if isinstance(item["config"], dict) else {}
        super().__init__(name=settings.get("name"), autocast=False)
        layers = [layer for layer in _layers(item) if layer["class_name"] != "InputLayer"]
        steps = [_layer(layer) for layer in layers]
        self.parts = [step for step in steps if isinstance(step, keras.Layer)]
        # In a closure, since Keras would wrap the lists of an attribute.
        self.walk = lambda inputs: _walk(settings, layers, steps, inputs)

    def call(self, inputs: Any) -> Any:
        return self.walk(tf.nest.flatten(inputs))


def _walk(model: Config, configs: list[Config], layers: list[Any], inputs: list[Any]) -> Any:
    if "input_layers" not in model:
        return functools.reduce(lambda x, layer: layer(x), layers, inputs[0])
    calls = [config["inbound_nodes"] for config in configs]
    first: dict[str, int] = {}  # a nested model may count its own making as call 0
    for name, call, *_ in _references([calls, model["output_layers"]]):
        first[name] = min(call, first.get(name, call))
    fed = zip(_references(model["input_layers"]), inputs, strict=True)
    results = {(name, call): [x] for (name, call, _), x in fed}

    def resolved(item: Any) -> Any:
        if _is_reference(item):
            return item[2] if item[0] == "_CONSTANT_VALUE" else results[item[0], item[1]][item[2]]
        if isinstance(item, dict):
            values = {key: resolved(value) for key, value in item.items()}
            is_slice = item.keys() == {"start", "stop", "step"}
            return slice(values["start"], values["stop"], values["step"]) if is_slice else values
        return [resolved(each) for each in item] if isinstance(item, list) else item

    def is_ready(node: Any) -> bool:
        return all(call < 0 or (name, call) in results for name, call, *_ in _references(node))

    pending = {
        (config["name"], first.get(config["name"], 0) + index): (layer, node)
        for config, layer in zip(configs, layers, strict=True)
        for index, node in enumerate(config["inbound_nodes"])
    }
    while ready := [key for key, (_, node) in pending.items() if is_ready(node)]:
        for key in ready:
            layer, node = pending.pop(key)
            keywords = resolved((next(_references(node))[3:] or [{}])[0])
            results[key] = tf.nest.flatten(_call(layer, resolved(node), keywords))
    outputs = resolved(model["output_layers"])
    return outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs


def _call(layer: Any, x: Any, keywords: Config) -> Any:
    if not isinstance(layer, keras.Layer):
        if isinstance(keywords.get("slice_spec"), list):
            keywords["slice_spec"] = tuple(keywords["slice_spec"])
        return layer(x, **keywords)
    if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional) and x[1:]:
        return layer(x[0], initial_state=x[1:])
    return layer(x[0] if isinstance(x, list) and len(x) == 1 else x, **keywords)
