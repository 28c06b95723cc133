"""What takes more than one operator, or a special tensor: names, state, control flow, weights."""

import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import mlc
from mlc_tflite.operators import OPERATORS
from mlc_tflite.reader import STRUCTURAL
from support.tflite_cases import CASES, drawn
from support.tflite_kit import (
    LiteRT,
    Operator,
    Subgraph,
    Tensor,
    assert_agree,
    constant,
    options,
    result,
    serialised,
)

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
# What version 0.1 imported.
RELEASED = """ABS ADD ADD_N ARG_MAX ARG_MIN ATAN2 AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND
    BIDIRECTIONAL_SEQUENCE_LSTM BITWISE_XOR BROADCAST_TO CAST CEIL COMPLEX_ABS CONCATENATION CONV_2D
    CONV_3D CONV_3D_TRANSPOSE COS CUMSUM DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV ELU
    EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER
    GATHER_ND GELU GREATER GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL
    LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX LSTM
    MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL MULTINOMIAL NEG
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 NOT_EQUAL ONE_HOT PACK PAD PADV2 POW PRELU
    QUANTIZE RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANGE RANK REDUCE_ALL REDUCE_ANY REDUCE_MAX
    REDUCE_MIN REDUCE_PROD RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 RFFT2D RIGHT_SHIFT ROUND RSQRT SCATTER_ND
    SEGMENT_SUM SELECT SELECT_V2 SHAPE SIGN SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH
    SPARSE_TO_DENSE SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM TANH
    TFLite_Detection_PostProcess TILE TOPK_V2 TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM
    UNIQUE UNPACK UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_SUM WHERE WHILE ZEROS_LIKE"""


@pytest.fixture
def write(tmp_path):
    def write(*subgraphs, **settings):
        (path := tmp_path / "model.tflite").write_bytes(serialised(*subgraphs, **settings))
        return path

    return write


def binary(kind, a, b, dtype="float32", **settings):
    table = options(kind.title()) if kind in ("ADD", "MUL") else None
    return Operator(kind, [a, b], [result(dtype, **settings)], table)


def check(path, graph, backend, is_reference=True):
    got = mlc.compile(path, backend).run(graph.feed)
    assert_agree(got, LiteRT(path.read_bytes(), is_reference).run(graph.feed))


def test_no_operator_is_lost_or_untested():
    assert set(RELEASED.split()) <= {*OPERATORS, *STRUCTURAL}
    builtins = {kind for kind in OPERATORS if kind.isupper()}
    tested_here = {"DENSIFY", "MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
    tested_here |= {"STABLEHLO_REDUCE_WINDOW", "STABLEHLO_SCATTER"}
    assert builtins - CASES.keys() == tested_here


def test_needs_no_tensorflow(write):
    path = write(Subgraph([binary("ADD", Tensor(X, name="x"), constant(X))]))
    code = f"import mlc, sys; mlc.load({str(path)!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tflite" in loaded
    assert not {"tensorflow", "ai_edge_litert", "onnx"} & set(loaded)


def test_names(write):
    """Inputs and outputs keep a name that other tensors share, and inner ones can be fetched."""
    first = binary("ADD", x := Tensor(X, name="x"), constant(X, name="x"), name="y")
    path = write(Subgraph([first, binary("MUL", *first.outputs, x, name="y")]))
    assert list(mlc.compile(path, "numpy").outputs) == ["y"]
    results = mlc.compile(path, "numpy", outputs=["y", "y_2"]).run({"x": X})
    assert_agree(results, {"y": 2 * X * X, "y_2": 2 * X})


def test_signatures(write, backend):
    graphs = [
        Subgraph([binary(k, Tensor(X, name=k), constant(X), name="y")]) for k in ("ADD", "MUL")
    ]
    path = write(*graphs, signatures={"add": 0, "mul": 1})
    assert_agree(mlc.compile(path, backend).run({"ADD": X}), {"y": X + X})
    assert_agree(mlc.compile(path, backend, signature="mul").run({"MUL": X}), {"y": X * X})
    with pytest.raises(mlc.MlcError, match=r"no signature 'sub'.*add, mul"):
        mlc.load(path, signature="sub")


def handle():
    resource = result("int32", type="RESOURCE")
    settings = options("VarHandle", container="", sharedName="total")
    return Operator("VAR_HANDLE", [], [resource], settings), resource


def accumulation(x):
    """total += x"""
    opening, resource = handle()
    read = Operator("READ_VARIABLE", [resource], [result(shape=X.shape)])
    add = binary("ADD", *read.outputs, x, shape=X.shape)
    return [opening, read, add, Operator("ASSIGN_VARIABLE", [resource, *add.outputs], [])]


def counting_loop(inner):
    """Three steps, with subgraphs 1 and 2. `inner` gives a step's operators and its new x."""

    def states():
        return [Tensor(np.array(0, np.int32)), Tensor(X)]

    (i, x), tested = states(), states()
    step = binary("ADD", i, constant(1, "int32"), "int32")
    operators, new = inner(x)
    settings = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    results = [result("int32"), result(shape=X.shape)]
    return (
        Operator("WHILE", [constant(0, "int32"), Tensor(X, name="x")], results, settings),
        Subgraph([binary("LESS", tested[0], constant(3, "int32"), "bool")], tested),
        Subgraph([step, *operators], [i, x], [*step.outputs, new]),
    )


@pytest.mark.parametrize("in_loop", [False, True])
def test_resource_variables(write, backend, in_loop):
    opening, resource = handle()
    setup = Subgraph([opening, Operator("ASSIGN_VARIABLE", [resource, constant(X + 9)], [])])
    once = Operator("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1 + 2 * in_loop))
    if in_loop:
        loop, *others = counting_loop(lambda x: (ops := accumulation(x), ops[2].outputs[0]))
        main = Subgraph([once, loop])
    else:
        operators, others = accumulation(Tensor(X, name="x")), []
        main = Subgraph([once, *operators], outputs=operators[2].outputs)
    path = write(main, *others, setup)
    assert_agree(mlc.load(path).defaults, {"total": X + 9})
    model = mlc.compile(path, backend, outputs=[*(t.name for t in main.outputs), "total/next"])
    reference, state = LiteRT(path.read_bytes()), {}
    for _ in range(3):
        results = model.run({"x": X, **state})
        assert_agree(results, reference.run({"x": X}))
        state = {"total": results["total/next"]}


def test_loop_whose_state_grows(write, backend):
    def doubled(x):
        join = Operator("CONCATENATION", [x, x], [result()], options("Concatenation", axis=1))
        flip = Operator("REVERSE_V2", [*join.outputs, constant([1], "int32")], [result()])
        return [join, flip], flip.outputs[0]

    loop, *others = counting_loop(doubled)
    check(write(main := Subgraph([loop]), *others), main, backend)


@pytest.mark.parametrize("truth", [False, True])
def test_if(write, backend, truth):
    branches = [
        Subgraph([binary(k, Tensor(X), constant(X), shape=X.shape)]) for k in ("ADD", "MUL")
    ]
    settings = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    main = Subgraph([Operator("IF", [Tensor(np.array([truth])), Tensor(X)], [result()], settings)])
    check(write(main, *branches), main, backend)


def composite(x, subgraph):
    settings = options("StableHLOComposite", name="a.b", decompositionSubgraphIndex=subgraph)
    settings.compositeAttributes = list(flexbuffers.Dumps({}))
    return Operator("STABLEHLO_COMPOSITE", [x], [result(shape=X.shape)], settings)


def test_composites_are_their_decompositions(write, backend):
    first = composite(Tensor(X), 1)
    main = Subgraph([first, composite(*first.outputs, 1)])
    check(
        write(main, Subgraph([binary("MUL", Tensor(X), constant(X), shape=X.shape)])), main, backend
    )
    with pytest.raises(mlc.MlcError, match="too deeply"):
        mlc.load(write(Subgraph([composite(Tensor(X), 0)])))


def combiner(kind):
    pair = [Tensor(np.zeros((), np.float32)) for _ in range(2)]
    return Subgraph([binary(f"STABLEHLO_{kind}", *pair)]) if kind else Subgraph([], pair, pair[1:])


@pytest.mark.parametrize("kind", ["", "ADD", "MAXIMUM"])
def test_stablehlo_scatter(write, backend, kind):
    settings = options("StablehloScatter", updateWindowDims=[1], insertedWindowDims=[0])
    settings.scatterDimsToOperandDims, settings.indexVectorDim = [0, 1], 1
    settings.updateComputationSubgraphIndex = 1
    at = Tensor(np.array([[1, 1], [0, 0], [7, 0]]))
    operands = [Tensor(X), at, Tensor(X.reshape(3, 2) * 3)]
    main = Subgraph([Operator("STABLEHLO_SCATTER", operands, [result()], settings)])
    check(write(main, combiner(kind)), main, backend)


@pytest.mark.parametrize("kind", ["ADD", "MULTIPLY", "MINIMUM"])
def test_stablehlo_reduce_window(write, backend, kind):
    window = {"windowDimensions": [2, 3], "windowStrides": [1, 2], "windowDilations": [2, 1]}
    window |= {"baseDilations": [2, 1], "padding": [1, 0, 1, 2], "bodySubgraphIndex": 1}
    operands, settings = (
        [Tensor(X), constant(0.5, "f4")],
        options("StablehloReduceWindow", **window),
    )
    main = Subgraph([Operator("STABLEHLO_REDUCE_WINDOW", operands, [result()], settings)])
    check(write(main, combiner(kind)), main, backend)


def sparse(dense, block):
    """Rows of blocks are dense, and the blocks within them compressed."""
    (rows, columns), (high, wide) = dense.shape, block
    blocks = dense.reshape(rows // high, high, columns // wide, wide).swapaxes(1, 2)
    kept = blocks.any((2, 3))
    csr = schema.DimensionMetadataT(format=1, arraySegmentsType=1, arrayIndicesType=3)
    csr.arraySegments = schema.Int32VectorT([0, *kept.sum(1).cumsum()])
    csr.arrayIndices = schema.Uint8VectorT(kept.nonzero()[1].tolist())
    blocked = [axis for axis in (0, 1) if block[axis] > 1]
    sizes = (len(kept), *(block[axis] for axis in blocked))
    outer, *inner = (schema.DimensionMetadataT(denseSize=size) for size in sizes)
    layout = schema.SparsityParametersT(list(range(2 + len(inner))), blocked, [outer, csr, *inner])
    return constant(blocks[kept], fields={"shape": list(dense.shape), "sparsity": layout})


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 2)])
def test_sparse_weights(write, backend, block):
    random = np.random.default_rng(0)
    dense = (random.normal(size=(6, 8)) * (random.random((6, 8)) < 0.2)).astype(np.float32)
    densify = Operator("DENSIFY", [sparse(dense, block)], [result(shape=(6, 8))])
    operands = [Tensor(np.eye(8, dtype=np.float32)), *densify.outputs, None]
    layer = Operator("FULLY_CONNECTED", operands, [result(name="y")], options("FullyConnected"))
    path = write(main := Subgraph([densify, layer]))
    check(path, main, backend)
    assert_agree(mlc.compile(path, backend).run(main.feed), {"y": dense.T})


def test_weights_quantised_by_blocks(write, backend):
    random = np.random.default_rng(0)
    scales = constant(random.uniform(0.1, 1, (4, 2)), "float16")
    blocks = schema.BlockwiseQuantizationT(scales=0, zeroPoints=-1, blockSize=32)
    settings = {"quantization": schema.QuantizationParametersT(detailsType=2, details=blocks)}
    w = constant(random.integers(-7, 8, (4, 64)), "int8", type="INT4", fields=settings)
    operands = [Tensor(random.normal(size=(3, 64)).astype(np.float32)), w, None]
    settings = options("FullyConnected")
    main = Subgraph([Operator("FULLY_CONNECTED", operands, [result()], settings)], extra=[scales])
    check(write(main), main, backend, is_reference=False)  # which lacks it


@pytest.mark.parametrize(("kind", "op"), [("CONV_2D", "conv"), ("FULLY_CONNECTED", "gemm")])
def test_quantisation_stays_in_the_graph(write, kind, op):
    graph = mlc.load(write(Subgraph([drawn(kind, 1)])))
    weights = next(node for node in graph if node.op.name == op).inputs[1].producer
    assert weights.op.name == "dequantize_linear"
    assert weights.inputs[0].const.dtype.name in ("int8", "int4")
    assert all(value.made_by("quantize_linear") for value in graph.outputs.values())


@pytest.mark.parametrize("kind", ["SPLIT", "RFFT2D", "LSTM", "TFLite_Detection_PostProcess"])
def test_an_operator_that_waits_for_sizes_is_saved(write, tmp_path, kind):
    main = Subgraph([drawn(kind, 2)])
    for tensor in main.inputs:
        tensor.fields["shapeSignature"] = [-1] * tensor.data.ndim
    mlc.compile(path := write(main), "numpy").save(tmp_path / "model.mlc")
    got = mlc.compile(tmp_path / "model.mlc", "numpy").run(main.feed)
    assert_agree(got, LiteRT(path.read_bytes()).run(main.feed), steps=1)


def test_an_unknown_kind_of_arithmetic_is_refused(write):
    layer = drawn("FULLY_CONNECTED", 4)
    layer.options.quantSpec = list(flexbuffers.Dumps({"spec": "any"}))
    with pytest.raises(mlc.MlcError, match="quant_spec"):
        mlc.load(write(Subgraph([layer])))


def test_random_operators(write):
    shape, logits = constant([4000], "int32"), constant(np.log([[0.2, 0.8]]), "float32")
    operators = [
        Operator("RANDOM_UNIFORM", [shape], [result()]),
        Operator("RANDOM_UNIFORM", [shape], [result()]),
        Operator("RANDOM_STANDARD_NORMAL", [shape], [result()]),
        Operator("MULTINOMIAL", [logits, constant(4000, "int32")], [result("int64")]),
    ]
    path = write(Subgraph(operators, outputs=[each.outputs[0] for each in operators]))
    first, second, normal, choices = mlc.compile(path, "numpy").run({}).values()
    assert (first != second).any()
    moments = [first.mean(), normal.mean(), normal.std(), choices.mean()]
    np.testing.assert_allclose(moments, [0.5, 0, 1, 0.8], atol=0.1)


def test_an_unknown_operator_is_refused_or_left_to_a_plugin(write):
    settings = bytes(flexbuffers.Dumps({"gain": 2.0}))
    path = write(Subgraph([Operator("Boost", [Tensor(X, name="x")], [result(name="y")], settings)]))
    with pytest.raises(mlc.MlcError, match=r"tensorflow\.TFL_Boost +1 node: y"):
        mlc.compile(path)

    @mlc.composite(onnx="tensorflow.TFL_Boost")
    def boost(op, x, *, gain: float):
        return x * gain

    class Plugin:
        @mlc.hookimpl
        def mlc_ops(self):
            return [boost]

    assert_agree(mlc.compile(path, "numpy", plugins=[Plugin()]).run({"x": X}), {"y": 2 * X})


def test_flex_operators_go_to_the_tensorflow_importer(write):
    tf = pytest.importorskip("tensorflow")
    definition = tf.compat.v1.NodeDef(name="any", op="Xdivy", input=["a", "b"])
    definition.attr["T"].type = tf.float32.as_datatype_enum
    settings = bytes(flexbuffers.Dumps(["Xdivy", definition.SerializeToString().decode()]))
    flex = Operator(
        "FlexXdivy", [Tensor(X, name="x"), constant(X * 2)], [result(name="y")], settings
    )
    got = mlc.compile(write(Subgraph([flex])), "numpy").run({"x": X})
    assert_agree(got, {"y": np.float32(X != 0) / 2})


def test_verify_compares_with_litert(write):
    path = write(Subgraph([drawn("CONV_2D", 1)]))
    remarks = mlc.compile(path, "numpy", verify=True).remarks
    assert any(each.kind == "reference" and "of LiteRT" in each.message for each in remarks)


def test_damaged_files_end_in_a_clear_error(tmp_path, monkeypatch):
    """A fault that the host had to catch is reported with the name of its exception."""
    monkeypatch.setenv("MLC_CACHE_MB", "0")
    random, path, refused = np.random.default_rng(0), tmp_path / "model.tflite", 0
    for kind in CASES:
        data = bytearray(serialised(Subgraph([drawn(kind, random.integers(99))])))
        for at in random.integers(8, len(data), 3):
            data[at] = random.choice([0, 1, 2, 5, 255, data[at] ^ 1])
        path.write_bytes(data)
        try:
            mlc.compile(path, "numpy")
        except mlc.MlcError as error:
            refused += 1
            assert "Error:" not in str(error)
    assert refused > len(CASES) // 4
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(mlc.MlcError, match="truncated"):
        mlc.load(path)
