"""The habits that scripts rely on: aliasing, `.data`, `.grad`, and work that reads nothing on the host."""

import numpy as np
import pytest

import framework as fw
from framework import math as M
from framework.devices.cpu import CPUContext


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


@pytest.mark.parametrize("length", [128, 1003])
def test_topk_of_a_long_row_keeps_ties_in_order(length):
    values = np.random.default_rng(0).integers(0, 40, (length, 3)).astype(np.float32)
    values[-1, 0], values[70, 1] = 99, np.nan
    wanted = np.argsort(-np.nan_to_num(values, nan=np.inf), 0, kind="stable")[:2]
    assert fw.tensor(values).topk(2, 0).indices.tolist() == wanted.tolist()


def _cdist_gradient(x):
    rows = x.view(-1, 1024).requires_grad_()
    fw.cdist(rows, rows).sum().backward()


@pytest.mark.parametrize(
    ("work", "copies"),
    [
        (lambda x: x.index_add_(0, fw.tensor([1]), fw.ones(1)), 0.5),
        (lambda x: x.index_put_((fw.tensor([1]),), fw.ones(1)), 0.5),
        (lambda x: x.sum(dtype=fw.float64), 0.5),
        (_cdist_gradient, 8),
    ],
)
def test_no_needless_copy_is_stored(work, copies, monkeypatch):
    x, sizes, provide = fw.ones(1 << 16), [0], CPUContext.provide
    monkeypatch.setattr(CPUContext, "provide", lambda ctx, each: sizes.append(each.nbytes) or provide(ctx, each))
    work(x)
    assert max(sizes) < copies * x.nbytes


def test_a_failed_index_check_writes_nothing():
    x = fw.zeros(3)
    for write in (lambda i: x.index_put_((i,), fw.ones(2)), lambda i: x.index_fill_(0, i, 1)):
        with pytest.raises(IndexError, match="index 3 is out of bounds"):
            write(fw.tensor([0, 3]))
    assert x.tolist() == [0, 0, 0]


def test_a_row_that_was_taken_without_history_follows_its_base():
    table, weight = fw.zeros(3, 2), fw.ones(2, requires_grad=True)
    row = table[2]
    table[1:] = weight * 3
    row.sum().backward()
    assert weight.grad.tolist() == [3, 3]
