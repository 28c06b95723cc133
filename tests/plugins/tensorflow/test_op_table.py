"""Every op in the table agrees with TensorFlow, on cases drawn from its row.

TENSORFLOW_CASES=50 makes the long run: that many cases of each op, on both backends in turn.
"""

import os

import numpy as np
import pytest
import tensorflow as tf

import mlc
from mlc_tensorflow.ops.table import NO_EFFECT, TABLE
from mlc_tensorflow.protos import definition
from support.tensorflow_cases import cases, check_case
from support.tensorflow_recipes import RECIPES

COUNT = int(os.environ.get("TENSORFLOW_CASES", "2"))
# These have no results to compare alone. Each prefix has the file that tests it in a graph.
TESTED_ELSEWHERE = {
    "test_control_flow.py": (
        "TensorList",
        "TensorArray",
        "RaggedTensorToVariant",
        "RaggedTensorFromVariant",
    ),
    "test_state.py": ("Random", "Multinomial", "Resource", "VariableShape", "LookupTable"),
    "test_compositions.py": ("_Fused",),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", RECIPES)
def test_agrees_with_tensorflow(op, subtests):
    for index, (seed, case) in enumerate(cases(op, COUNT)):
        with subtests.test(seed=seed):
            check_case(case, "native" if index % 2 else "numpy", as_text=index == 0)


def test_every_row_is_tested():
    elsewhere = sum(TESTED_ELSEWHERE.values(), ())
    assert RECIPES.keys() == {op for op in TABLE if not op.startswith(elsewhere)}


def test_a_listed_attribute_exists_and_is_not_ignored():
    for op, row in TABLE.items():
        declared = {each.name: each.type for each in definition(op).attr}
        assert row.attrs.keys() <= declared.keys() - NO_EFFECT, op
        assert {key for key in row.attrs if declared[key] != "type"} <= set(row.passed), op


raw = tf.raw_ops
REFUSED = {
    "Truncate=True": lambda x: raw.Cast(x=x, DstT=tf.bfloat16, Truncate=True),
    "bad_indices_policy='IGNORE'": lambda x: tf.gather_nd(x, [[9]], bad_indices_policy="IGNORE"),
    "T='complex64'": lambda x: tf.tanh(tf.complex(x, x)),
    r"strides=\[2, 1, 1, 1\]": lambda x: tf.nn.conv2d(x, x, [2, 1, 1, 1], "SAME"),
    r"ksize=\[1, 2, 1, 2\]": lambda x: tf.nn.max_pool2d(x, [1, 2, 1, 2], 1, "SAME"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_handled_is_refused_by_name(name):
    function = tf.function(REFUSED[name], autograph=False)
    with pytest.raises(mlc.MlcError, match=f"node '.*does not handle {name}"):
        mlc.load(function, input_shapes={"x": (2, 2, 2, 2)})


def test_an_attribute_of_a_later_tensorflow_is_refused():
    with tf.Graph().as_default() as graph:
        tf.exp(tf.compat.v1.placeholder(tf.float32, ()))
    (proto := graph.as_graph_def()).node[-1].attr["base"].f = 2
    with pytest.raises(mlc.MlcError, match="does not handle the attribute base"):
        mlc.load(proto)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_an_index_into_an_empty_axis_is_an_error(backend):
    function = tf.function(lambda x: tf.gather(x, [0]), autograph=False)
    with pytest.raises(mlc.MlcError, match="out of bounds"):
        mlc.compile(function, backend).run({"x": np.ones((0, 0), np.float32)})


def test_any_op_may_be_applied_to_constants():
    function = tf.function(lambda x: x * tf.math.lgamma([3.0, 4.0]), autograph=False)
    got = mlc.compile(function).run({"x": np.ones(2, np.float32)})["output_0"]
    np.testing.assert_allclose(got, np.log([2, 6]), 1e-6)
