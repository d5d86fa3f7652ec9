"""A tensor prints as PyTorch's would."""

import pytest

import framework as fw

PRINTED = [
    (lambda: fw.tensor([1.0, -20.0]), "tensor([  1., -20.])"),
    (lambda: fw.tensor([[0.5, 1.0], [-2.0, 3.0]]), "tensor([[ 0.5000,  1.0000],\n        [-2.0000,  3.0000]])"),
    (lambda: fw.tensor([1e-6, 1.0]), "tensor([1.0000e-06, 1.0000e+00])"),
    (lambda: fw.tensor([0.5, fw.nan, -fw.inf]), "tensor([0.5000,    nan,   -inf])"),
    (lambda: fw.tensor(3), "tensor(3)"),
    (lambda: fw.tensor([True, False]), "tensor([ True, False])"),
    (lambda: fw.tensor([1, 2], dtype=fw.int32), "tensor([1, 2], dtype=framework.int32)"),
    (lambda: fw.tensor([0.5], dtype=fw.bfloat16), "tensor([0.5000], dtype=framework.bfloat16)"),
    (lambda: fw.zeros(0, 2), "tensor([], size=(0, 2))"),
    (lambda: fw.arange(2000), "tensor([   0,    1,    2, ..., 1997, 1998, 1999])"),
    (lambda: fw.ones(1, requires_grad=True), "tensor([1.], requires_grad=True)"),
    (lambda: fw.zeros(2, 3).shape[1:], "framework.Size([3])"),
]


@pytest.mark.parametrize(("make", "text"), PRINTED)
def test_repr(make, text):
    assert repr(make()) == str(make()) == text


def test_a_computed_tensor_names_its_last_function():
    assert "grad_fn=<Exp" in repr(fw.zeros(1, requires_grad=True).exp())


def test_print_options():
    try:
        fw.set_printoptions(precision=1, threshold=3, edgeitems=1, sci_mode=False)
        assert f"{fw.tensor([1e-6, 2, 3, 4.26])}" == "tensor([0.0, ..., 4.3])"
    finally:
        fw.set_printoptions(profile="default")
    assert repr(fw.tensor(0.25)) == "tensor(0.2500)"
