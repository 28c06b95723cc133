"""One-node ONNX models from arrays, for going through an operator's inputs and attributes."""

import numpy as np
from onnx import helper, numpy_helper

from support.onnx_kit import floats


class Fixed:
    """Marks an input as an initializer."""

    def __init__(self, array, dtype=None):
        self.array = np.asarray(array, dtype)


def weights(*shape, seed=1):
    return Fixed(floats(*shape, seed=seed) / 4)


def whole(*shape, dtype=np.uint8, low=0, high=256, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def node_model(kind, *inputs, outputs="y", opset=21, free=False, **attrs):
    """The model and its feed. `kind` may start with `ms.`, and `_` is an output that is left out.

    With `free`, no input declares its sizes.
    """
    names = ["" if data is None else f"in{index}" for index, data in enumerate(inputs)]
    given = {name: data for name, data in zip(names, inputs, strict=True) if name}
    feed = {name: np.asarray(x) for name, x in given.items() if not isinstance(x, Fixed)}
    fixed = [numpy_helper.from_array(x.array, k) for k, x in given.items() if k not in feed]
    results = [name.strip("_") for name in outputs.split()]
    domain = "com.microsoft" if kind.startswith("ms.") else ""
    attrs = {key.rstrip("_"): attr for key, attr in attrs.items()}
    node = helper.make_node(kind.removeprefix("ms."), names, results, domain=domain, **attrs)
    infos = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim if free else x.shape
        )
        for name, x in feed.items()
    ]
    ends = [helper.make_empty_tensor_value_info(name) for name in results if name]
    if "scores" in results:  # whose type ONNX Runtime does not infer
        ends[-1] = helper.make_tensor_value_info(
            "scores", infos[0].type.tensor_type.elem_type, None
        )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "test", infos, ends, fixed)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def case(*arguments, **settings):
    """The arguments of `node_model`, for later."""
    return arguments, settings
