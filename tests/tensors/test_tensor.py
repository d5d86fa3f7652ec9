"""The habits that scripts rely on: aliasing, `.data`, `.grad`, and work that reads nothing on the host."""

import numpy as np
import pytest

import framework as fw
from framework import math as M


def test_basic_indices_make_views_and_tensor_indices_copies():
    table = fw.zeros(3, 2)
    table[0].add_(1)
    table[fw.tensor(1)][1] = 5
    table[[2]].add_(9)
    assert table.tolist() == [[1, 1], [0, 5], [0, 0]]


def test_arrays_and_lists_can_be_assigned():
    table = fw.zeros(2, 2)
    table[0] = np.array([1, 2])
    table[table == 0] = [3, 4]
    assert table.tolist() == [[1, 2], [3, 4]]


def test_data_aliases_without_history():
    weight = fw.ones(2, requires_grad=True)
    weight.data.mul_(3)
    weight.data -= 1
    assert (weight.tolist(), weight.is_leaf, weight.data.requires_grad) == ([2, 2], True, False)


def test_writing_through_data_is_not_seen_by_the_version_check():
    weight = fw.tensor([2.0, -3.0], requires_grad=True)
    loss = (weight * weight).sum()
    weight.data.clamp_(-1, 1)
    weight.data[0] = 0.5
    loss.backward()
    assert weight.grad.tolist() == [1, -2]


def test_assigning_data_swaps_the_memory():
    weight, source = fw.ones(2, requires_grad=True), fw.zeros(3, dtype=fw.float64)
    weight.data = source
    source += 2
    (weight * weight).sum().backward()
    assert (weight.dtype, weight.grad.tolist()) == (fw.float64, [4, 4, 4])


def test_a_gradient_must_fit_its_tensor():
    weight = fw.ones(2, requires_grad=True)
    for misfit in (fw.ones(3), fw.ones(2, dtype=fw.float64)):
        with pytest.raises(RuntimeError, match="shape, type and device"):
            weight.grad = misfit
    weight.grad = fw.ones(2)
    weight.sum().backward()
    assert weight.grad.tolist() == [2, 2]


def test_only_leaves_can_stop_requiring_grad():
    computed = fw.ones(2, requires_grad=True) * 2
    with pytest.raises(RuntimeError, match="detach"):
        computed.requires_grad = False
    assert (computed.detach_().requires_grad, computed.grad_fn) == (False, None)


def test_the_default_dtype_reaches_new_tensors():
    fw.set_default_dtype(fw.float64)
    try:
        made = [fw.tensor(1.0), fw.zeros(1), fw.randn(1), fw.Tensor([1]), fw.arange(2) / 2, fw.linspace(0, 1, 2)]
    finally:
        fw.set_default_dtype(fw.float32)
    assert {each.dtype for each in made} == {fw.float64}


def test_shapes_that_do_not_depend_on_values_need_no_read(monkeypatch):
    x, index = fw.rand(3, 4), fw.tensor([2, -1])
    monkeypatch.setattr(M, "download", lambda tensor: pytest.fail("a value was read on the host"))
    x[x > 0.5] = 0.25
    x[:, x[0] > 0.1] = x.mean()
    x[index, index] = x[0, index]
    results = [x.topk(2).values, x.median(), fw.multinomial(x, 2), fw.multinomial(x, 9, True), fw.randperm(4)]
    assert [each.shape for each in results] == [(3, 2), (), (3, 2), (3, 9), (4,)]


def test_the_accelerator_is_cuda_or_none():
    assert fw.accelerator.is_available() == fw.cuda.is_available() == (fw.accelerator.device_count() > 0)
    assert fw.accelerator.current_accelerator() == (fw.device("cuda") if fw.cuda.is_available() else None)
    with pytest.raises(ValueError, match="CUDA"):
        fw.cuda.set_device("cpu")
