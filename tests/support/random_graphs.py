"""A Hypothesis strategy for small valid ONNX models, with inputs to run them on.

Engines may round differently, so a step function or a pole is only fed `exact` tensors, which every
engine computes to the same bits. Where ONNX leaves NaN open, an operator gets `finite` ones.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from hypothesis import strategies as st
from onnx import helper, numpy_helper, shape_inference

OPSET = 22
MAX_ELEMENTS = 40_000
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple
    exact: bool
    finite: bool


class Maker:
    """Each method named `step_*` adds a few nodes on `x` and returns the last result, or None."""

    def __init__(self, random):
        self.random, self.pick, self.between = random, random.choice, random.randint
        self.nodes, self.initializers, self.feed, self.types, self.tensors = [], {}, {}, {}, []

    def coin(self, chance=0.5):
        return self.random.random() < chance

    def values(self, shape, special=False):
        generator = np.random.default_rng(self.between(0, 999))
        data = np.array(generator.integers(-24, 25, shape) / 8, np.float32)
        for value in (np.nan, np.inf, -np.inf) if special else ():
            data[generator.random(shape) < 0.04] = value
        return data

    def declare(self, array, table):
        name = f"t{len(self.types)}"
        table[name] = array
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.types[name] = helper.make_tensor_type_proto(code, array.shape)
        return Tensor(name, array.shape, True, bool(np.isfinite(array).all()))

    def constant(self, data, dtype=np.float32):
        return self.declare(np.array(data, dtype), self.initializers)

    def ints(self, data):
        return self.constant(data, np.int64)

    def input(self, shape):
        self.tensors.append(self.declare(self.values(shape, self.coin(0.25)), self.feed))
        return self.tensors[-1]

    def weights(self, *shape, scale=1.0):
        table = self.feed if self.coin(0.1) else self.initializers
        return self.declare(np.array(self.values(shape) * np.float32(scale)), table)

    def node(self, kind, *inputs, exact=False, finite=True, **attrs):
        """`exact` and `finite` say whether the operator keeps those properties."""
        name, given = f"t{len(self.types)}", [x for x in inputs if x]
        node = helper.make_node(kind, [x.name if x else "" for x in inputs], [name], **attrs)
        data = {
            x.name: numpy_helper.from_array(self.initializers[x.name])
            for x in given
            if x.name in self.initializers
        }
        types = {x.name: self.types[x.name] for x in given}
        schema = onnx.defs.get_schema(kind, OPSET)
        self.types[name] = shape_inference.infer_node_outputs(schema, node, types, data)[name]
        self.nodes.append(node)
        shape = tuple(dim.dim_value for dim in self.types[name].tensor_type.shape.dim)
        exact, finite = (
            exact and all(x.exact for x in given),
            finite and all(x.finite for x in given),
        )
        result = Tensor(name, shape, exact, finite)
        if self.types[name].tensor_type.elem_type == 1 and 0 < math.prod(shape) <= MAX_ELEMENTS:
            self.tensors.append(result)
        return result

    def partner(self, x):
        """A tensor that broadcasts with `x`: an earlier one, a new input or a constant."""
        fitting = [t for t in self.tensors if t.shape == x.shape]
        if self.coin(0.45):
            return self.pick(fitting)
        shape = [self.between(1, 3) if n == 1 else self.pick([n, n, 1]) for n in x.shape]
        shape = tuple(shape[self.between(0, len(shape)) :])
        return self.input(shape) if self.coin(0.4) else self.weights(*shape)

    def axis(self, x):
        return self.between(-len(x.shape), len(x.shape) - 1)

    def divisor(self, x):
        """Which of 0 and -0 is the larger is left open, so after a maximum -0 becomes 0."""
        compares = any(n.op_type in ("Max", "Min", "Relu", "Clip", "MaxPool") for n in self.nodes)
        return self.node("Add", x, self.constant(0), exact=True) if compares else x

    def step_activation(self, x):
        kinds = "Relu LeakyRelu Sigmoid Tanh Abs Neg Erf Softplus HardSigmoid Identity"
        kinds += " Elu Selu Softsign Gelu Mish HardSwish" * x.finite
        kind = self.pick(kinds.split())
        attrs = {"alpha": self.pick([0.1, 1.5, -0.5])} if kind == "LeakyRelu" else {}
        return self.node(kind, x, exact=kind in ("Relu", "Abs", "Neg", "Identity"), **attrs)

    def step_sensitive(self, x):
        if x.exact:
            kind = self.pick(
                ["Exp", "Log", "Sqrt", "Reciprocal", "Floor", "Ceil", "Round", "Sin", "Cos"]
            )
            x = self.divisor(x) if kind == "Reciprocal" else x
            return self.node(kind, x, finite=kind in ("Floor", "Ceil", "Round", "Sin", "Cos"))

    def step_clip(self, x):
        low, high = (self.constant(self.between(-2, 2)) if self.coin(0.8) else None for _ in "ab")
        return self.node("Clip", x, low, high, exact=True)

    def step_binary(self, x):
        y = self.partner(x)
        kind = self.pick(["Add", "Sub", "Mul", "Add", "Mul", "Max", "Min", *["Div"] * y.exact])
        if kind == "Div":
            return self.node(kind, x, self.divisor(y), finite=False) if x.exact else None
        operands = self.random.sample([x, y], 2)
        return self.node(kind, *operands, exact=kind != "Mul")

    def step_where(self, x):
        y = self.partner(x)
        if x.exact and y.exact:
            condition = self.node(self.pick(["Less", "GreaterOrEqual", "Equal"]), x, y, exact=True)
            if self.coin(0.3):
                return self.node("Cast", condition, to=1, exact=True)
            return self.node("Where", condition, x, self.pick([y, self.constant(0.5)]), exact=True)

    def step_spelled_activation(self, x):
        if x.finite and self.coin():
            erf = self.node("Erf", self.node("Div", x, self.constant(math.sqrt(2))))
            scaled = self.node("Mul", x, self.node("Add", erf, self.constant(1)))
            return self.node("Mul", scaled, self.constant(0.5))
        gate = (
            self.node("Sigmoid", x) if self.coin() else self.node("Tanh", self.node("Softplus", x))
        )
        return self.node("Mul", x, gate) if x.finite else gate

    def step_transpose(self, x):
        if x.shape:
            perm = self.random.sample(range(len(x.shape)), len(x.shape))
            return self.node("Transpose", x, perm=perm, exact=True)

    def step_reshape(self, x):
        left, shape = math.prod(x.shape), []
        for _ in range(self.between(0, 3)):
            shape.append(self.pick([n for n in range(1, 34) if left % n == 0]))
            left //= shape[-1]
        return self.node("Reshape", x, self.ints([*shape, self.pick([left, -1])]), exact=True)

    def step_slice(self, x):
        if x.shape:
            axis, step = self.axis(x), self.pick([1, 1, 2, 3, -1, -2])
            size = x.shape[axis]
            bounds = sorted(self.random.sample(range(-1, size + 2), 2), reverse=step < 0)
            operands = [self.ints([n]) for n in (*bounds, axis, step)]
            return self.node("Slice", x, *operands, exact=True)

    def step_concat(self, x):
        if x.shape:
            axis, shape = self.axis(x), list(x.shape)
            shape[axis] = self.pick([shape[axis], 1, 3])
            fitting = [t for t in self.tensors if t.shape == tuple(shape)] or [
                self.input(tuple(shape))
            ]
            parts = [x, *[self.pick(fitting) for _ in range(self.between(1, 2))]]
            return self.node(
                "Concat", *self.random.sample(parts, len(parts)), axis=axis, exact=True
            )

    def step_pad(self, x):
        if x.shape:
            mode = self.pick(["constant", "constant", "reflect", "edge", "wrap"])
            pads = [self.between(0, min(n - 1, 2)) * self.coin() for n in x.shape * 2]
            value = self.constant(self.pick([0, 0, 1.5]))
            return self.node("Pad", x, self.ints(pads), value, mode=mode, exact=True)

    def step_gather(self, x):
        if x.shape:
            axis = self.axis(x)
            at = [self.between(-x.shape[axis], x.shape[axis] - 1) for _ in range(3)]
            at = np.array(self.pick([at[0], at]), np.int64)
            indices = self.declare(at, self.pick([self.feed, self.initializers]))
            return self.node("Gather", x, indices, axis=axis, exact=True)

    def step_reduce(self, x):
        if x.shape:
            kinds = ["Sum", "Mean", *["Max", "Min", "L2", "LogSumExp"] * x.finite]
            axes = self.random.sample(range(len(x.shape)), self.between(1, len(x.shape)))
            kind = f"Reduce{self.pick(kinds)}"
            return self.node(kind, x, self.ints(axes), keepdims=self.between(0, 1))

    def step_softmax(self, x):
        if x.shape and x.finite:
            return self.node(self.pick(["Softmax", "LogSoftmax"]), x, axis=self.axis(x))

    def step_normalise(self, x):
        if len(x.shape) < 2 or not x.finite:
            return None
        if self.coin():
            scale, bias, mean = (self.weights(x.shape[1]) for _ in range(3))
            variance = self.constant(abs(self.values(x.shape[1])) + 0.25)
            return self.node("BatchNormalization", x, scale, bias, mean, variance)
        axis = self.between(1, len(x.shape) - 1)
        scale, bias = (self.weights(*x.shape[axis:]) for _ in range(2))
        return self.node("LayerNormalization", x, scale, bias, axis=axis, epsilon=0.5)

    def step_matmul(self, x):
        if len(x.shape) == 2 and self.coin():
            flips, size = [self.between(0, 1) for _ in "ab"], self.pick(SIZES)
            w = self.weights(*(x.shape[1 - flips[0]], size)[:: -1 if flips[1] else 1], scale=0.25)
            attrs = {"alpha": self.pick([1.0, 0.5]), "beta": self.pick([1.0, -2.0])}
            return self.node(
                "Gemm", x, w, self.weights(size), transA=flips[0], transB=flips[1], **attrs
            )
        if x.shape:
            batch = x.shape[:-2] if self.coin(0.3) else ()
            w = self.weights(*batch, x.shape[-1], self.pick(SIZES), scale=0.25)
            return self.node("MatMul", x, w)

    def window(self, x, is_pool):
        """Attributes for a window that fits `x`, and in a pool always meets some of it."""
        sizes, pads = x.shape[2:], []
        kernel = [self.between(1, min(n, 4) if is_pool else 4) for n in sizes]
        dilations = [self.pick([1, 1, 2, 3]) for _ in sizes]
        attrs = {"kernel_shape": kernel, "strides": [self.pick([1, 1, 2, 3]) for _ in sizes]}
        if self.coin(0.25):  # ONNX Runtime has no automatic padding for dilated windows
            if any(s > k for s, k in zip(attrs["strides"], kernel, strict=True)):
                attrs["strides"] = [1] * len(sizes)
            fits = all(k <= n for k, n in zip(kernel, sizes, strict=True))
            return attrs | {"auto_pad": self.pick(["SAME_UPPER", "SAME_LOWER", *["VALID"] * fits])}
        for axis, size in enumerate(sizes):
            if (kernel[axis] - 1) * dilations[axis] >= size:
                dilations[axis] = 1
            before, after = (self.between(0, kernel[axis] - is_pool) for _ in "ab")
            pads.append((before, max(after, kernel[axis] - size - before)))
        return attrs | {"dilations": dilations, "pads": [p[i] for i in (0, 1) for p in pads]}

    def step_conv(self, x):
        if not 3 <= len(x.shape) <= 5:
            return None
        attrs, channels = self.window(x, is_pool=False), x.shape[1]
        group = self.pick([1, channels, *[n for n in range(1, channels) if channels % n == 0]])
        width = self.pick(SIZES if group == 1 else [1, 1, 2, 3])
        bias = self.weights(group * width) if self.coin() else None
        if self.coin(0.7):
            w = self.weights(group * width, channels // group, *attrs["kernel_shape"], scale=0.125)
            return self.node("Conv", x, w, bias, group=group, **attrs)
        if "pads" in attrs:
            attrs["pads"] = [
                min(p, (k - 1) // 2)
                for p, k in zip(attrs["pads"], attrs["kernel_shape"] * 2, strict=True)
            ]
            attrs["output_padding"] = [self.between(0, s - 1) for s in attrs["strides"]]
        w = self.weights(channels, width, *attrs["kernel_shape"], scale=0.125)
        return self.node("ConvTranspose", x, w, bias, group=group, **attrs)

    def step_pool(self, x):
        if not 3 <= len(x.shape) <= 5:
            return None
        kind = self.pick(["AveragePool", *["MaxPool", "MaxPool", "LpPool"] * x.finite])
        if self.coin(0.15) and kind != "LpPool":
            return self.node(f"Global{kind}", x)
        attrs = self.window(x, is_pool=True)
        if "pads" in attrs and self.coin(0.4):
            attrs["ceil_mode"] = 1
        is_disputed = "ceil_mode" in attrs and max(attrs["dilations"]) > 1
        if kind == "AveragePool" and not is_disputed:
            attrs["count_include_pad"] = self.between(0, 1)
        return self.node(kind, x, exact=kind == "MaxPool", **attrs)

    def step_resize(self, x):
        if len(x.shape) != 4 or not x.finite:
            return None
        modes = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
        attrs = {
            "mode": self.pick(["nearest", "linear", "cubic"]),
            "coordinate_transformation_mode": self.pick(modes),
            "nearest_mode": self.pick(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        }
        sizes = [*x.shape[:2], *[self.pick([2 * n, self.between(1, 12)]) for n in x.shape[2:]]]
        return self.node("Resize", x, None, None, self.ints(sizes), **attrs)


STEPS = [name for name in vars(Maker) if name.startswith("step_")]
STEPS += ["step_binary", "step_conv", "step_pool", "step_activation"] * 2


def make(random):
    maker = Maker(random)
    rank = maker.pick([0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 5])
    sizes = [maker.pick(SIZES[: 7 if rank == 5 else None]) for _ in range(rank)]
    maker.input((maker.between(1, 3), *sizes[1:]) if rank > 2 else tuple(sizes))
    wanted = maker.between(1, 10)
    while len(maker.nodes) < wanted:
        x = maker.tensors[-1] if maker.coin(0.7) else maker.pick(maker.tensors)
        getattr(maker, maker.pick(STEPS))(x)
    made = [node.output[0] for node in maker.nodes]
    outputs = [name for name in made[:-1] if maker.coin(0.25)] + made[-1:]
    inputs = [helper.make_value_info(name, maker.types[name]) for name in maker.feed]
    for dim in (dim for info in inputs for dim in info.type.tensor_type.shape.dim):
        if maker.coin(0.1):
            dim.Clear()
    results = [helper.make_value_info(name, maker.types[name]) for name in outputs]
    constants = [numpy_helper.from_array(array, name) for name, array in maker.initializers.items()]
    graph = helper.make_graph(maker.nodes, "random", inputs, results, constants)
    imports = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), maker.feed


def graphs():
    """Pairs of a model and its inputs."""
    return st.randoms(use_true_random=True).map(make)
