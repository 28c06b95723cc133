"""Hypothesis strategies for IR graphs."""

import ml_dtypes
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from mlc_ir import Graph, Type

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)

AWKWARD = ["", "x", "x#0", "%x", "a b", 'a"b', "a\\", "a\n", "//", "inf", "return", "é", "\ud800"]
names = st.sampled_from(AWKWARD) | st.text(max_size=4)
DTYPES = [*"?bBhHiIlLefdF", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4]
dtypes = st.sampled_from(DTYPES).map(np.dtype)
types = st.builds(
    Type,
    st.none() | dtypes,
    st.none() | st.lists(st.none() | st.integers(0, 9) | names, max_size=3),
    st.sampled_from(["", "", "sequence", "optional", "optional_sequence"]),
)


@st.composite
def arrays(draw):
    """Any bits, so NaNs with payloads and denormals too."""
    dtype, shape = draw(dtypes), draw(st.sampled_from([(), (0,), (1,), (2, 3), (17,), (2, 0)]))
    if draw(st.integers(0, 9)) == 0:
        return np.full(shape, draw(names), object)
    size = int(np.prod(shape)) * dtype.itemsize
    array = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), np.uint8)
    return (array & 1 if dtype.kind == "b" else array).view(dtype).reshape(shape).T


plain = st.none() | st.booleans() | st.integers() | st.floats() | names | st.binary(max_size=3)
attributes = st.recursive(
    plain | dtypes | types | arrays(),
    lambda inner: (
        st.lists(inner, max_size=3).map(tuple) | st.dictionaries(names, inner, max_size=2)
    ),
    max_leaves=4,
)


@st.composite
def opaque_graphs(draw, depth=2):
    """Everything that the text form must carry, with no regard for meaning."""
    graph = Graph(draw(names))
    pool = [graph.add_input(draw(names), draw(types)) for _ in range(draw(st.integers(0, 2)))]
    pool += [graph.constant(draw(arrays()), draw(names)) for _ in range(draw(st.integers(1, 2)))]
    if draw(st.booleans()):
        default = draw(arrays())
        graph.defaults["has a default"] = default
        pool.append(graph.add_input("has a default", Type.of(default)))
    graph.attrs = draw(st.dictionaries(names, attributes, max_size=1))
    op = graph.builder()
    for _ in range(draw(st.integers(0, 3))):
        op.name, op.sources = draw(names), tuple(draw(st.lists(names, max_size=2)))
        fields = draw(attributes | opaque_graphs(depth - 1) if depth else attributes)
        inputs = draw(st.lists(st.sampled_from([*pool, None]), max_size=3))
        attrs = {"kind": draw(names), "fields": fields}
        for value in op.emit("opaque", inputs, attrs, draw(st.lists(types, max_size=2))):
            value.name = draw(names)
            pool.append(value)
    graph.set_outputs(draw(st.dictionaries(names, st.sampled_from(pool), max_size=3)))
    return graph


# Each op on two operands, for the builder and for NumPy.
ARITHMETIC = {
    "add": (lambda op, a, b: a + b, np.add),
    "sub": (lambda op, a, b: a - b, np.subtract),
    "mul": (lambda op, a, b: a * b, np.multiply),
    "max": (lambda op, a, b: op.maximum(a, b), np.maximum),
    "neg": (lambda op, a, b: -a, lambda a, b: -a),
    "relu": (lambda op, a, b: op.relu(a), lambda a, b: np.maximum(a, 0)),
    "pick": (lambda op, a, b: op.where(a < b, a, 1), lambda a, b: np.where(a < b, a, 1)),
    "sum": (lambda op, a, b: op.reduce_sum(a), lambda a, b: np.sum(a, keepdims=True)),
    "same": (lambda op, a, b: op.identity(a), lambda a, b: a),
}


@st.composite
def programs(draw):
    """A graph, inputs, and the outputs that NumPy gives. Integers make every grouping exact."""
    graph, inputs = Graph(), [np.arange(-3, 3).reshape(2, 3), np.array([2, -1, 5])]
    pool = [
        (graph.add_input("x", Type(np.int64, ["n", 3])), inputs[0]),
        (graph.add_input("y", Type(np.int64, [3])), inputs[1]),
        *[(graph.constant(c), np.asarray(c)) for c in (0, 2, [[1], [-4]])],
    ]
    op = graph.builder()
    for number in range(draw(st.integers(1, 14))):
        op.name, op.sources = f"n{number}", (f"n{number}",)
        build, compute = ARITHMETIC[draw(st.sampled_from(list(ARITHMETIC)))]
        (a, x), (b, y) = draw(st.sampled_from(pool[-3:])), draw(st.sampled_from(pool))
        with np.errstate(over="ignore"):
            pool.append((build(op, a, b), compute(x, y)))
    results = [pool[-1], *draw(st.lists(st.sampled_from(pool), max_size=2))]
    graph.set_outputs([value for value, _ in results])
    return graph, inputs, [array for _, array in results]
