"""detect_anomaly names the operation and the user's line, and lets sound code through."""

import math

import pytest

import framework as fw
import layers as nn
import layers.functional as F
import optim
from framework.autograd import AnomalyError, detect_anomaly, is_anomaly_enabled, set_detect_anomaly

both_ways = pytest.mark.parametrize("wrap", [lambda step: step, fw.compile], ids=["eager", "compiled"])


@both_ways
@pytest.mark.parametrize(
    ("value", "message", "line"),
    [
        (-1.0, "Sqrt made a NaN", "root = x.sqrt()"),
        (0.0, "SqrtBackward made an infinity .* in the backward step", "root = x.sqrt()"),
        (1e6, "Exp made an infinity", "loss = root.exp().sum()"),
        (math.nan, "Sqrt was given a NaN", "root = x.sqrt()"),
    ],
)
def test_the_first_bad_operation_is_named_with_its_line(wrap, value, message, line):
    x = fw.ones(2, requires_grad=True)

    @wrap
    def step():
        x.grad = None
        root = x.sqrt()
        loss = root.exp().sum()
        loss.backward()

    for _ in range(10):  # so that a compiled step may be skipping its Python
        step()
    x.data[1] = value
    with pytest.raises(AnomalyError, match=message) as caught, detect_anomaly():
        step()
    assert __file__ in str(caught.value)
    assert str(caught.value).endswith(f"in step\n    {line}")
    assert not is_anomaly_enabled()


def test_it_can_begin_inside_a_compiled_step():
    @fw.compile
    def step(x):
        shifted = x - 2
        with detect_anomaly():
            return shifted.log()

    for _ in range(10):
        assert step(fw.tensor([3.0])).item() == 0
    with pytest.raises(AnomalyError, match="Log made a NaN"):
        step(fw.tensor([1.0]))


def test_an_update_in_place_is_checked():
    weight = nn.Parameter(fw.ones(2))
    weight.grad = fw.full((2,), 1e30)
    with pytest.raises(AnomalyError, match="SGDUpdate made an infinity"), detect_anomaly():
        optim.SGD([weight], lr=1e30).step()


class Faulty(fw.autograd.Function):
    @staticmethod
    def forward(ctx, x, fault):
        ctx.fault = fault
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return ctx.fault(grad), None


def test_a_custom_function_is_named():
    x = fw.ones(1, requires_grad=True)
    with pytest.raises(AnomalyError, match=r"(?s)FaultyBackward made an infinity.*return x \* 2"), detect_anomaly():
        Faulty.apply(x, lambda grad: grad / 0).backward()
    with pytest.raises(KeyError) as caught, detect_anomaly(check_nan=False):
        Faulty.apply(x / 0, lambda grad: {}["missing"]).backward()
    assert "FaultyBackward is the backward step of" in caught.value.__notes__[0]


@both_ways
def test_masks_and_unwritten_memory_are_no_anomalies(wrap):
    x = fw.rand(3, 3, requires_grad=True)
    dirty = fw.full((2, 3), math.nan)

    def step():
        dirty[0] = 1
        scores = x.masked_fill(fw.ones(3, 3).triu(1).bool(), -math.inf) * dirty[0]
        loss = (scores + fw.empty(3).zero_()).softmax(1).square().sum() + F.elu(x * 200).sum()
        return fw.autograd.grad(loss, x, create_graph=True)[0]

    expected = step()
    with detect_anomaly():
        assert fw.allclose(wrap(step)(), expected)


def test_it_can_be_switched_on_and_off():
    set_detect_anomaly(True)
    try:
        with set_detect_anomaly(False):
            assert fw.zeros(1).log().item() == -math.inf
        with pytest.raises(AnomalyError, match="Log made an infinity"):
            fw.zeros(1).log()
    finally:
        set_detect_anomaly(False)
    assert not is_anomaly_enabled()
