"""Very large tensors and very deep histories. The large ones need 7 GB, so they wait for FUSEGRAD_TEST_ALL."""

import gc
import os
import weakref

import pytest

import framework as fw

EVERYTHING = bool(os.environ.get("FUSEGRAD_TEST_ALL"))
COUNT = 2**31 + 1024
DEPTH = 100_000


@pytest.mark.skipif(not EVERYTHING, reason="set FUSEGRAD_TEST_ALL=1")
def test_more_elements_than_32_bits_can_count():
    x, far = fw.ones(COUNT, dtype=fw.int8), COUNT - 3
    x[far] = 7
    x[fw.tensor([-1, 2**31])] = fw.tensor([2, -5], dtype=fw.int8)
    assert x[far - 1 :].tolist() == [1, 7, 1, 2]
    assert x[fw.tensor([far, 2**31, far - 2**31])].tolist() == [7, -5, 1]
    assert x.view(-1, 1024)[-1, [0, -3]].tolist() == [-5, 7]
    assert (x.argmax().item(), x.argmin().item()) == (far, 2**31)
    assert x.sum().item() == fw.compile(fw.sum)(x).item() == COUNT + 1
    assert x.view(-1, 1024).sum(0)[[0, 1, -3]].tolist() == [COUNT // 1024 + more for more in (-6, 0, 6)]
    assert (x > 1).nonzero().tolist() == [[far], [COUNT - 1]]
    assert fw.compile(lambda x: x.add_(1)[-3:] * 2)(x).tolist() == [16, 4, 6]


class Identity(fw.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.detach()

    @staticmethod
    def backward(ctx, grad):
        return grad


STEPS = {
    "product": lambda x: x * 1.0,
    "view": lambda x: x[:],
    "in place": lambda x: x.add_(1),
    "through a view": lambda x: (x[:1].add_(1), x)[1],
    "function": Identity.apply,
}


@pytest.mark.parametrize("kind", STEPS)
def test_a_deep_history_is_walked_and_freed_without_recursion(kind):
    leaf = fw.ones(2, requires_grad=True)
    result = leaf * 3
    oldest = weakref.ref(result.grad_fn)
    for _ in range(DEPTH if EVERYTHING or kind == "product" else DEPTH // 50):
        result = STEPS[kind](result)
    assert fw.autograd.grad(result.sum(), leaf, retain_graph=True)[0].tolist() == [3, 3]
    gc.disable()
    try:
        del result
        assert oldest() is None
    finally:
        gc.enable()
