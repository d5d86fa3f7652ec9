"""The gradient checks accept right gradients, and say where a wrong one is wrong."""

import pytest

import framework as fw
from framework.autograd import GradcheckError, gradcheck, gradgradcheck


def leaf(values):
    return fw.tensor(values, dtype=fw.float64, requires_grad=True)


class Scale(fw.Module):
    def __init__(self, combine):
        super().__init__()
        self.combine, self.gain = combine, fw.Parameter(leaf([2.0, 3.0]))
        self.register_buffer("calls", fw.tensor(0))

    def forward(self, x):
        self.calls += 1
        return self.combine(x, self.gain)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_right_gradients_pass_and_the_inputs_are_put_back(check):
    x, y = leaf([[1.0, 2.0], [3.0, 4.0]]), leaf([0.5, -1.0])
    assert check(lambda x, power, pair: {"a": x**power @ pair[0], "b": (x.argmax(), x.sin())}, (x, 2, [y]))
    assert (x.tolist(), x.grad, y.grad) == ([[1, 2], [3, 4]], None, None)


def test_a_failure_names_the_input_the_element_and_both_values():
    def wrong(x, y):
        return x + y[0] + y[1] * y[1].detach()

    inputs = (leaf(1.0), leaf([1.0, 3.0]))
    with pytest.raises(
        GradcheckError, match=r"output 0, element \[\], by input 1, element \[1\], is 3 by autograd but 6"
    ):
        gradcheck(wrong, inputs)
    assert gradcheck(wrong, inputs, raise_exception=False) is False


def test_a_cut_history_fails():
    assert not gradcheck(lambda x: x.detach() * 2, leaf([1.0]), raise_exception=False)


def test_a_nan_gradient_fails():
    assert not gradcheck(lambda x: fw.where(x > 0, x.sqrt(), x), leaf([-1.0]), raise_exception=False)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_a_module_is_checked_for_its_parameters_and_keeps_its_buffers(check):
    module = Scale(lambda x, gain: x * gain**2)
    assert check(module, leaf([1.0, -1.0]))
    assert module.calls.item() == 0
    with pytest.raises(GradcheckError, match="parameter 'gain'"):
        check(Scale(lambda x, gain: x * gain * gain.detach()), fw.ones(2, dtype=fw.float64))


def test_a_wrong_second_derivative_fails_only_the_second_check():
    class Square(fw.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach()
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return 2 * ctx.x * gradient

    assert gradcheck(Square.apply, leaf([1.5]))
    with pytest.raises(GradcheckError, match="the gradient for input 0.*by input 0"):
        gradgradcheck(Square.apply, leaf([1.5]), leaf([1.0]))


def test_checks_that_could_prove_nothing_are_refused_or_warned_of():
    with pytest.raises(ValueError, match="requires grad"):
        gradcheck(fw.exp, fw.ones(1, dtype=fw.float64))
    with pytest.raises(ValueError, match="floating-point"):
        gradcheck(fw.argmax, leaf([1.0]))
    with pytest.warns(UserWarning, match="float64"):
        gradcheck(fw.exp, fw.ones(1, requires_grad=True), raise_exception=False)
