"""Integers cannot be divided by zero."""

import operator
from functools import partial

import numpy as np
import pytest

import framework as fw

FORMS = [operator.floordiv, operator.mod, fw.fmod, partial(fw.div, rounding_mode="trunc"), operator.ifloordiv]
each_form = pytest.mark.parametrize("divide", [*FORMS, operator.imod])
refused = partial(pytest.raises, RuntimeError, match="ZeroDivisionError")


@each_form
def test_a_zero_divisor_is_refused(divide):
    x = fw.tensor([7, 8])
    for divisor in (0, False, np.int64(0), fw.tensor(0), fw.tensor([2, 0], dtype=fw.uint8)):
        with refused():
            divide(x, divisor)
    assert x.tolist() == [7, 8]


@each_form
def test_a_number_is_refused_at_once_in_a_compiled_step(divide):
    @fw.compile
    def step(x):
        with refused():
            divide(x, 0)
        return x + 1

    assert step(fw.tensor([7])).tolist() == [8]


def test_a_computed_divisor_splits_no_step_and_stops_its_writes():
    total = fw.zeros(2, dtype=fw.int64)
    step = fw.compile(lambda x: total.add_(12 // (x - 1)))
    for _ in range(8):
        step(fw.tensor([3, 4]))
    assert "ran as 1 program" in step.explain()
    with refused():
        step(fw.tensor([3, 1]))
    assert total.tolist() == [48, 32]


def test_a_divisor_counts_as_the_result_type_holds_it():
    for divisor in (256, fw.tensor(256)):
        with refused():
            fw.ones(2, dtype=fw.uint8) // divisor


def test_floats_and_empty_tensors_raise_nothing():
    assert (fw.tensor([1]) // 0.0).item() == (fw.tensor([1.0]) // fw.tensor([0])).item() == np.inf
    assert (fw.tensor([1.0]) % 0).isnan().item()
    assert (fw.zeros(0, dtype=fw.int64) // 0).shape == (0,)
