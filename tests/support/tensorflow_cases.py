"""Draws one-op graphs from the TensorFlow table, and compares mlc's results with TensorFlow's."""

import zlib

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library

import mlc
from mlc_ir import from_text, to_text
from mlc_tensorflow.ops.table import ALL, ANY, INDICES, TABLE
from mlc_tensorflow.protos import definition, dtype_name

from .tensorflow_recipes import RECIPES

v1 = tf.compat.v1
TOLERANCES = {"float64": 1e-9, "float32": 2e-5, "float16": 1e-2, "bfloat16": 6e-2}
# Whether an infinity gives itself or NaN here depends on the order of the arithmetic, which
# differs between TensorFlow's own kernels; or TensorFlow leaves it undefined.
FINITE_ONLY = (
    *("Conv", "Depthwise", "FusedBatchNorm", "LRN", "LSTM", "GRU", "Adjust", "FFT", "IFFT", "RFFT"),
    *(
        "IRFFT",
        "ResizeBi",
        "ResizeArea",
        "Quantize",
        "RaggedRange",
        "Cast",
        "CheckNumerics",
        "Einsum",
    ),
)


class Draw:
    """One case's random choices. `attrs` holds a value for each attribute that the table lists."""

    def __init__(self, op, seed):
        self.op, self.rng = op, np.random.default_rng([zlib.crc32(op.encode()), seed])
        self.attrs, self.images, self.axis_lists = {}, [], []
        for declared in definition(op).attr:
            values = TABLE[op].attrs.get(declared.name, INDICES if declared.type == "type" else ANY)
            if allowed := [dtype_name(code) for code in declared.allowed_values.list.type]:
                values = [value for value in values if value in allowed]
            if values:  # the first is the commonest, and so is drawn most
                self.attrs[declared.name] = values[0] if self.chance(0.3) else self.pick(values)
        if op == "BatchMatMulV3" and self.chance(0.9):  # few mixtures have a kernel
            self.attrs["Ta"] = self.attrs["Tb"] = self.attrs["Tout"]
        listed = [self.attrs[key] for key in TABLE[op].attrs if self.attrs.get(key) in ALL]
        self.dtype = (
            listed[0] if listed else "bool" if op[:3] in ("Log", "Any", "All") else "float32"
        )
        self.is_float = "float" in self.dtype or "complex" in self.dtype
        self.is_wild = self.chance(0.4) and not op.startswith(FINITE_ONLY)
        self.is_wild &= op != "MaxPool3D"  # its kernels differ on a window of -inf
        self.is_wild &= (op, self.dtype) != ("Erf", "float64")  # TensorFlow's is NaN at infinity

    def chance(self, share):
        return self.rng.random() < share

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def ints(self, shape, low, high):
        return self.rng.integers(low, np.maximum(high, low + 1), shape)

    def int(self, low, high):
        return int(self.ints([], low, high))

    def size(self):
        return 0 if self.chance(0.06) else self.int(1, 6)

    def shape(self, fewest=0, most=4):
        return [self.size() for _ in range(self.int(fewest, most + 1))]

    def part_of(self, shape):
        """A shape that broadcasts to this one."""
        return [1 if self.chance(0.25) else size for size in shape[self.pick([0, 0, 1, 2]) :]]

    def axis(self, rank):
        return self.int(-rank, rank)

    def axes(self, rank):
        return [axis - self.pick([0, rank]) for axis in range(rank) if self.chance(0.5)]

    def unit(self, shape):
        return self.rng.random(shape)

    def data(self, shape):
        if "complex" in self.dtype:
            return np.asarray(self.rng.normal(size=shape) + 1j * self.rng.normal(size=shape))
        if not self.is_float:
            low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[self.dtype[0]]
            return self.ints(shape, low, high)
        x = self.rng.normal(0, 2, shape)
        x = np.round(x * 2) / 2 + 0 if self.chance(0.3) else x  # ties, and halves to round
        odd = self.rng.choice([0, np.inf, -np.inf], shape)
        return np.where(self.unit(shape) < 0.2 * self.is_wild, odd, x)

    def several(self, shape, count=None):
        return [self.data(shape) for _ in range(count or self.int(1, 4))]

    def image(self, shape):
        """Data whose layout follows `data_format`."""
        self.images.append(self.data(shape))
        return self.images[-1]

    def per_axis(self, items):
        """A list whose order follows `data_format`."""
        self.axis_lists.append(items)
        return items


def _arranged(d, item, channels_first):
    if channels_first and any(item is image for image in d.images):
        return np.moveaxis(item, -1, 1)
    if any(item is each for each in d.axis_lists):
        return np.ravel([item[0], item[-1], *item[1:-1]] if channels_first else item).tolist()
    return item


def _build(d, drawn, channels_first, feed):
    """Add the op. Each operand is a constant, or is fed with sizes that may be unknown."""
    known, hides = definition(d.op), d.chance(0.5)
    drawn = [_arranged(d, item, channels_first) for item in drawn]
    free = drawn.pop() if isinstance(drawn[-1], dict) else {}
    attrs = d.attrs | {key: _arranged(d, item, channels_first) for key, item in free.items()}
    if "data_format" in attrs and not channels_first:
        attrs["data_format"] = attrs["data_format"].replace("C", "") + "C"

    def operand(data, dtype):
        array = np.asarray(data).astype(tf.as_dtype(dtype).as_numpy_dtype)
        if feed and d.chance(0.6):
            return tf.constant(array)
        dims = [None if hides and d.chance(0.6) else size for size in array.shape]
        feed[(tensor := v1.placeholder(dtype, dims)).name] = array
        return tensor

    for argument, data in zip(known.input_arg, drawn, strict=True):
        dtype = argument.type or d.attrs[argument.type_attr]
        attrs.pop(argument.type_attr, None)
        many = argument.number_attr
        attrs[argument.name] = [operand(x, dtype) for x in data] if many else operand(data, dtype)
    defaults = {
        each.name: None
        for each in known.attr
        if each.HasField("default_value") and each.type != "type"
    }
    results = op_def_library._apply_op_helper(d.op, **defaults | attrs)[3]
    return results[: 3 if d.op.startswith("FusedBatchNorm") else None]  # the rest is scratch


def run_tensorflow(tensors, feed):
    """With Grappler off, so that each op's own kernel runs."""
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    with v1.Session(config=config) as session:
        return [np.asarray(result) for result in session.run(list(tensors), feed)]


def draw_case(op, seed):
    """The GraphDef, its feed, and TensorFlow's results; or None if TensorFlow refuses the case."""
    d, feed = Draw(op, seed), {}
    drawn, channels_first = RECIPES[op](d), d.attrs.get("data_format", "").startswith("NC")
    try:
        with tf.Graph().as_default() as graph:
            results = _build(d, drawn, False, feed)
            expected = run_tensorflow(results, feed)
        if channels_first:  # which few of TensorFlow's CPU kernels run
            with tf.Graph().as_default() as graph:
                results = _build(d, drawn, True, feed := {})
            expected[0] = np.moveaxis(expected[0], -1, 1)
    except (ValueError, tf.errors.OpError):
        return None
    expected = {tensor.name: array for tensor, array in zip(results, expected, strict=True)}
    return (graph.as_graph_def(), feed, expected) if expected else None


def assert_same(got, want, tolerance=0.0):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "biu":
        return np.testing.assert_array_equal(got, want)
    own = TOLERANCES.get(want.real.dtype.name)
    got, want = (x.astype(complex if want.dtype.kind == "c" else float) for x in (got, want))
    scale = np.abs(want[np.abs(want) < 1e4]).max(initial=1)
    return np.testing.assert_allclose(got, want, max(own, tolerance), max(own, tolerance) * scale)


def check_case(case, backend, as_text=False):
    graph_def, feed, expected = case
    graph = mlc.load(graph_def, outputs=list(expected))
    graph = from_text(to_text(graph), graph.ops) if as_text else graph
    results = mlc.compile(graph, backend).run(feed)
    coarsest = max(TOLERANCES.get(x.real.dtype.name, 0) for x in feed.values())
    for name, want in expected.items():
        assert_same(results[name], want, coarsest)


def cases(op, count, start=0):
    """`count` seeds, each with its case."""
    for seed in range(start, start + 40 * count):
        if count and (case := draw_case(op, seed)):
            count -= 1
            yield seed, case
    assert not count, f"TensorFlow refuses nearly every case of {op}"


def check_graph(build, *feeds, backends=("numpy", "native"), hide_sizes=True):
    """`build(*placeholders)` gives tensors. Each feed is a tuple of arrays. Returns the graph."""
    with tf.Graph().as_default() as graph:
        dims = [[None] * x.ndim if hide_sizes else x.shape for x in feeds[0]]
        inputs = [v1.placeholder(x.dtype, d) for x, d in zip(feeds[0], dims, strict=True)]
        outputs = {t.name: t for t in tf.nest.flatten(build(*inputs))}
        named = [{t.name: x for t, x in zip(inputs, feed, strict=True)} for feed in feeds]
        expected = [run_tensorflow(outputs.values(), feed) for feed in named]
    imported = mlc.load(graph.as_graph_def(), outputs=list(outputs))
    for model in (mlc.compile(imported, backend) for backend in backends):
        for feed, wanted in zip(named, expected, strict=True):
            results = model.run({value.name: feed[value.name] for value in imported.inputs})
            for got, want in zip(results.values(), wanted, strict=True):
                assert_same(got, want)
    return imported
