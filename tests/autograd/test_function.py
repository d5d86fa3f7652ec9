"""Custom Functions, in both styles."""

import gc
import weakref

import pytest

import framework as fw
from framework.autograd import Function, grad, gradcheck, gradgradcheck
from framework.autograd.function import once_differentiable


def leaf(*values):
    return fw.tensor(values, dtype=fw.float64, requires_grad=True)


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        result = x.exp()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


class Power(Function):
    @staticmethod
    def forward(x, exponent=3):
        return x**exponent

    @staticmethod
    def setup_context(ctx, inputs, output):
        x, ctx.exponent = inputs
        ctx.save_for_backward(x, None)

    @staticmethod
    def backward(ctx, gradient):
        x, _ = ctx.saved_tensors
        return gradient * ctx.exponent * x ** (ctx.exponent - 1), None


class DoubleInPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def function_of(forward, backward):
    return type("Custom", (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}).apply


@pytest.mark.parametrize("function", [Exp.apply, Power.apply, lambda x: Power.apply(x, exponent=2)])
def test_first_and_second_derivatives(function):
    assert gradcheck(function, leaf(0.5, -1))
    assert gradgradcheck(function, leaf(0.5, -1))


def test_returning_an_input_leaves_that_input_a_leaf():
    x = leaf(1, 2)
    reversed_ = function_of(lambda ctx, x: x, lambda ctx, gradient: -gradient)(x)
    (reversed_ * 3 + x).sum().backward()
    assert (x.is_leaf, x.grad.tolist(), reversed_.grad_fn.name) == (True, [-2, -2], "CustomBackward")


@pytest.mark.parametrize("materialize", [True, False])
def test_several_outputs(materialize):
    seen = []

    def forward(ctx, x, y):
        ctx.set_materialize_grads(materialize)
        ctx.mark_non_differentiable(sign := x.sign())
        return x + y, x - y, sign, x.long(), "text"

    def backward(ctx, *grads):
        seen.extend([ctx.needs_input_grad, *(None if each is None else each.item() for each in grads)])
        return grads[0], None

    *tensors, text = function_of(forward, backward)(leaf(1), fw.ones(1))
    tensors[0].backward()
    assert ([each.requires_grad for each in tensors], text) == ([True, True, False, False], "text")
    assert seen == [(True, False), 1, *[0 if materialize else None] * 3, None]


def test_gradients_are_summed_and_cast_to_fit_their_inputs():
    x = leaf(1, 2)
    function_of(lambda ctx, x: x.float().repeat(3, 1), lambda ctx, gradient: gradient)(x).sum().backward()
    assert (x.grad.tolist(), x.grad.dtype) == ([3, 3], fw.float64)


def test_a_dirty_view_moves_the_history_of_its_base():
    x = leaf(1, 2, 3)
    hidden = x * 1
    part = hidden[1:]
    assert DoubleInPlace.apply(part) is part
    assert (hidden.tolist(), grad(hidden.sum(), x)[0].tolist()) == ([1, 4, 6], [1, 2, 2])


def test_saved_tensors_are_guarded_and_freed():
    x = leaf(1)
    overwritten, used = Exp.apply(x), Exp.apply(x)
    overwritten.detach().zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        overwritten.backward()
    used.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        used.backward()


def test_a_saved_output_makes_no_reference_cycle():
    gc.disable()
    try:
        result = Exp.apply(leaf(1))
        context = weakref.ref(result.grad_fn.ctx)
        del result
        assert context() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, gradient: (gradient, gradient), "2 gradients for 1 inputs"),
        (lambda ctx, gradient: gradient[:1], r"shape \(1,\) for input 0 of shape \(2,\)"),
    ],
)
def test_a_wrong_backward_is_named(backward, message):
    with pytest.raises(RuntimeError, match=f"CustomBackward returned.*{message}"):
        function_of(lambda ctx, x: x * 2, backward)(leaf(1, 2)).sum().backward()


def test_once_differentiable_refuses_a_second_derivative():
    x = leaf(1)
    exp = function_of(Exp.forward, once_differentiable(Exp.backward))
    (slope,) = grad(exp(x), x, create_graph=True)
    assert slope.item() == pytest.approx(fw.e)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.backward()


def test_compiled_equals_eager():
    def step(x):
        return grad(Power.apply(Exp.apply(x)).sum(), x)[0]

    x = leaf(0.5, -1)
    assert fw.allclose(fw.compile(step)(x), step(x))
