"""Attention over long sequences, which goes in blocks, against the plain formula."""

import numpy as np
import pytest

import framework as fw
from framework import math as M
from tests.graph.programs import program_of


def plain(query, key, value, mask, scale, causal):
    scores = query @ key.mT * scale + (0 if mask is None else mask)
    if causal:
        scores = scores.masked_fill(fw.ones(scores.shape[-2:]).tril() == 0, -np.inf)
    return scores.softmax(-1) @ value


def blocked(*operands):
    return M.Attention(*operands)[0]


def with_gradients(function, operands, causal):
    result = function(*operands, causal)
    return result, *fw.autograd.grad(result.sin().sum(), [x for x in operands if x is not None])


@pytest.mark.parametrize(
    ("queries", "keys", "mask", "causal", "run"),
    [
        (259, 259, None, True, fw.compile),
        (130, 300, (2, 1, 1, 300), True, None),
        (333, 256, (333, 256), True, None),
        (200, 270, (200, 1), False, None),
        (1030, 700, None, True, None),
        (0, 300, None, True, None),
    ],
)
def test_blocks_give_the_values_and_gradients_of_the_whole(queries, keys, mask, causal, run):
    fw.manual_seed(0)
    shapes = (2, 2, queries, 8), (2, 1, keys, 8), (2, 1, keys, 5), mask, ()
    operands = [None if shape is None else fw.randn(shape, dtype=fw.float64, requires_grad=True) for shape in shapes]
    found = (run(with_gradients) if run else with_gradients)(blocked, operands, causal)
    for ours, theirs in zip(found, with_gradients(plain, operands, causal), strict=True):
        np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), rtol=1e-9, atol=1e-9)


def test_blocks_have_a_second_derivative():
    x = fw.randn(1, 256, 4, dtype=fw.float64, requires_grad=True)

    def second(function):
        (first,) = fw.autograd.grad(function(x, x, x, None, 0.5, True).sin().sum(), x, create_graph=True)
        return fw.autograd.grad(first.square().sum(), x)[0].numpy()

    np.testing.assert_allclose(second(blocked), second(plain), rtol=1e-9, atol=1e-9)


def test_memory_grows_with_the_length_and_not_with_its_square():
    def memory(length):
        x = fw.ones(1, length, 32, requires_grad=True)
        plan = program_of(lambda x: fw.autograd.grad(blocked(x, x, x, None, 0.2, False).sum(), x)[0], x).plan
        return plan.arena_bytes + plan.thread_bytes

    assert memory(4096) < 5 * memory(1024)
