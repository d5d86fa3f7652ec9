"""`backward`, `grad` and gradient hooks."""

import pytest

import framework as fw
from framework.autograd import backward, grad


def leaf(*values):
    return fw.tensor(values, dtype=fw.float32, requires_grad=True)


def test_backward_accumulates_over_outputs_and_calls():
    x = leaf(1, 2)
    backward([x * x, x.sum()], [fw.tensor([1.0, 10.0]), None])
    x.sum().backward()
    assert x.grad.tolist() == [4, 42]


def test_backward_with_inputs_leaves_the_others_alone():
    x, y = leaf(2), leaf(3)
    (x * y).backward(inputs=[y])
    assert (x.grad, y.grad.tolist()) == (None, [2])


def test_grad_takes_intermediates_and_generators_and_touches_no_grad():
    x = leaf(3)
    hidden = x * 2
    found = grad(hidden * hidden, (each for each in (x, hidden)))
    assert ([each.item() for each in found], x.grad) == ([24, 12], None)


def test_unused_inputs():
    x, unused = leaf(1), leaf(1, 1)
    with pytest.raises(RuntimeError, match="input 1.*allow_unused"):
        grad(x * 2, [x, unused])
    assert grad(x * 2, [x, unused], allow_unused=True)[1] is None
    assert grad(x * 2, [x, unused], materialize_grads=True)[1].tolist() == [0, 0]


def test_a_graph_is_freed_unless_retained():
    x = leaf(3)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 12
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: (leaf(1, 2) * 2).backward(), r"shape \(2,\) needs a gradient"),
        (lambda: (leaf(1, 2) * 2).backward(fw.ones(3)), r"gradient of shape \(3,\)"),
        (lambda: fw.ones(1).backward(), "output 0 does not require grad"),
        (lambda: grad(leaf(1) * 2, [fw.ones(1)]), "input 0 does not require grad"),
        (lambda: backward([leaf(1), leaf(1)], [None]), "1 gradients for 2 outputs"),
        (lambda: fw.ones(1).register_hook(print), "does not require grad"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_hooks_run_in_order_until_removed():
    x = leaf(1)
    doubling = x.register_hook(lambda gradient: gradient * 2)
    x.register_hook(lambda gradient: gradient + 1)
    assert grad(x * 5, x)[0].item() == 11
    doubling.remove()
    (x * 5).backward()
    assert x.grad.item() == 6


def test_retain_grad_keeps_what_the_hooks_leave():
    x = leaf(1)
    hidden = x * 2
    with pytest.warns(UserWarning, match="retain_grad"):
        assert hidden.grad is None
    hidden.retain_grad()
    hidden.register_hook(lambda gradient: gradient * 10)
    (hidden * 3).backward()
    assert (hidden.grad.item(), x.grad.item()) == (30, 60)


def test_retain_grad_follows_a_tensor_through_in_place_changes():
    hidden, seen = leaf(1) * 2, []
    hidden.retain_grad()
    hidden.register_hook(seen.append)
    hidden.mul_(5)
    (hidden * 3).backward()
    assert hidden.retains_grad and hidden.grad.item() == 3
    assert seen[0].item() == 15  # an ordinary hook stays with the old value


def test_retain_grad_follows_a_view_and_its_base():
    base = fw.ones(2, requires_grad=True) * 2
    view = base[:1]
    base.retain_grad()
    view.retain_grad()
    view.mul_(5)
    (base.sum() + view.sum() * 3).backward()
    assert base.grad.tolist() == [4, 1] and view.grad.tolist() == [3]
