"""Writes to tensors whose elements share memory."""

import pytest

import framework as fw

VIEWS = {
    "expanded": (lambda x: x[1:3, None].expand(2, 2**40), [0, 9, 9, 3, 4, 5, 6]),
    "windows": (lambda x: x[1:].unfold(0, 3, 2), [0, 9, 9, 9, 9, 9, 6]),
    "both": (lambda x: x[::2].unfold(0, 2, 1).expand(3, 3, 2), [9, 1, 9, 3, 9, 5, 9]),
}


@pytest.mark.parametrize("run", [lambda step: step, fw.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(("view", "expected"), VIEWS.values(), ids=VIEWS)
def test_they_can_be_filled_with_a_number(view, expected, run):
    def step(x):
        before = x * 2
        view(x).fill_(9)
        return before

    x = fw.arange(7.0)
    assert run(step)(x).tolist() == list(range(0, 14, 2)) and x.tolist() == expected


def test_what_was_filled_gets_no_gradient():
    x = fw.ones(3, requires_grad=True)
    y = x * 2
    y[1:2].expand(4).zero_()
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([2, 0, 2], [2, 0, 2])


def test_they_cannot_take_different_values():
    with pytest.raises(RuntimeError, match="share memory"):
        fw.ones(1).expand(3).copy_(fw.arange(3.0))
