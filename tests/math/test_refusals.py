"""Arguments of the wrong kind, and sizes past the limits, get an error that names the cause."""

import pickle

import numpy as np
import pytest

import framework as fw
from framework import math as M

REFUSALS = {
    "M.SoftMax(np.ones(3))": (TypeError, "got ndarray; convert it with fw.tensor"),
    "M.Add(x, [1.0])": (TypeError, "got list"),
    "M.MatMul(x, None)": (TypeError, "as in2, got None"),
    "M.Concat([x, None], 0)": (TypeError, "got None"),
    "M.Sum(x, 1)": (TypeError, r"axes as tuple\[int, ...\], got 1"),
    "M.CumSum(x, 0.5)": (TypeError, "axis as int"),
    "M.CastCopy(x, 'int64')": (TypeError, "dtype as DType"),
    "M.Pad(x, 0, ((1, 1), (1,)))": (TypeError, "widths"),
    "M.SoftMax(x, -1)": (IndexError, "axes count from 0"),
    "M.Mean(x, (2,))": (IndexError, "axis 2"),
    "M.RNN(x[None].long(), x, x, x, None, None, None, False, 'relu')": (RuntimeError, "floating-point"),
    "M.Sum(x, axis=0)": (TypeError, r"takes \(in1, axes\)"),
    "M.Reshape(x, (1,) * 31 + (2, 3))": (RuntimeError, "at most 32 dimensions"),
    "M.Expand(x, (2**55, 2, 3))": (RuntimeError, r"the most is 2\*\*56"),
    "M.VectorNorm(x, (0,), 2**64)": (OverflowError, "64 bits"),
    "M.Add(x, 2**64)": (OverflowError, "64 bits"),
}


@pytest.mark.parametrize("call", REFUSALS)
def test_a_refusal_names_its_cause(call):
    with pytest.raises(REFUSALS[call][0], match=REFUSALS[call][1]) as raised:
        eval(call, {"M": M, "np": np, "x": fw.ones(2, 3)})
    assert raised.value.__context__ is None or raised.value.__suppress_context__


def test_the_highest_rank_works():
    x = fw.arange(6.0).reshape(2, *[1] * 30, 3)
    assert M.Sum(x * x.transpose(0, 1), (0, 31)).flatten().tolist() == [19, 64]


def test_an_empty_batch_takes_no_turns():
    x, weight = fw.empty(2**40, 0, 2), fw.ones(2, 2)
    assert M.RNN(x, x[0], weight, weight, None, None, None, False, "tanh")[0].shape == x.shape


def test_a_function_is_pickled_by_its_name():
    assert pickle.loads(pickle.dumps(M.Exp)) is M.Exp
