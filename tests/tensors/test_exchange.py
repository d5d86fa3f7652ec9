"""Tensors share memory with NumPy and DLPack when they should, and survive copying and pickling."""

import copy
import pickle

import numpy as np
import pytest

import framework as fw


@pytest.mark.parametrize("share", [fw.from_numpy, fw.as_tensor, fw.from_dlpack])
def test_arrays_are_shared_both_ways(share):
    array = np.arange(6.0).reshape(2, 3)
    tensor = share(array.T)
    array[0, 1] = 9
    tensor[2] = -1
    assert tensor.tolist() == array.T.tolist() == [[0, 3], [9, 4], [-1, -1]]


@pytest.mark.parametrize("expose", [fw.Tensor.numpy, np.asarray, np.from_dlpack])
def test_exposed_arrays_follow_the_tensor(expose):
    tensor = fw.zeros(2, 3)
    array = expose(tensor[:, 1])
    tensor.add_(2)
    assert array.tolist() == [2, 2]


def test_tensor_and_np_array_copy():
    array = np.zeros(2, np.float32)
    tensor = fw.tensor(array)
    copied, again = np.array(tensor), fw.tensor(tensor)
    array[0] = 1
    tensor[1] = 2
    assert (array.tolist(), tensor.tolist(), copied.tolist(), again.tolist()) == ([1, 0], [0, 2], [0, 0], [0, 0])


def test_awkward_arrays_are_read_rightly():
    assert fw.tensor(np.arange(3, dtype=">i4")).tolist() == [0, 1, 2]
    assert fw.as_tensor(np.arange(3)[::-1]).tolist() == [2, 1, 0]
    assert fw.as_tensor(np.broadcast_to(np.float32(1), (2,))).add_(1).tolist() == [2, 2]


def test_numpy_needs_a_detached_tensor():
    tensor = fw.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="detach"):
        np.asarray(tensor)
    assert tensor.numpy(force=True).tolist() == [1, 1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_duplicates_keep_class_attributes_and_ties_but_not_memory(duplicate):
    weight = fw.Parameter(fw.tensor([[1.0, 2.0], [3.0, 4.0]]).T)
    weight.note = ["kept"]
    first, second = duplicate([weight, weight])
    weight.data.zero_()
    assert first is second
    assert (type(first), first.requires_grad, first.note) == (fw.Parameter, True, ["kept"])
    assert first.tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize("dtype", [fw.bool, fw.int8, fw.int64, fw.float16, fw.bfloat16, fw.float64])
@pytest.mark.parametrize("shape", [(), (0, 2), (3,)])
def test_pickle_keeps_type_and_shape(dtype, shape):
    tensor = fw.ones(shape, dtype=dtype)
    loaded = pickle.loads(pickle.dumps(tensor))
    assert (loaded.dtype, loaded.shape, loaded.tolist()) == (dtype, shape, tensor.tolist())


def test_deepcopy_copies_the_gradient_and_refuses_a_history():
    leaf = fw.ones(2, requires_grad=True)
    (leaf * 3).sum().backward()
    copied = copy.deepcopy(leaf)
    leaf.grad.zero_()
    assert copied.grad.tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="detach"):
        copy.deepcopy(leaf * 2)


def test_deepcopy_keeps_views_of_one_storage_together():
    whole = fw.zeros(2, 3)
    column, copied = copy.deepcopy([whole[:, 1], whole])
    column += 1
    assert (copied.tolist(), whole.sum().item()) == ([[0, 1, 0], [0, 1, 0]], 0)


def test_shallow_copy_shares_memory():
    tensor = fw.zeros(2)
    copy.copy(tensor).add_(1)
    assert tensor.tolist() == [1, 1]


def test_tensors_are_hashed_by_identity():
    first, second = fw.zeros(2), fw.zeros(2)
    assert {first: 1, second: 2}[second] == 2


def test_functions_can_be_pickled_with_the_modules_that_hold_them():
    for function in (fw.tanh, fw.add, fw.max, fw.randn_like, fw.softmax, fw.clip):
        assert pickle.loads(pickle.dumps(function)) is function
