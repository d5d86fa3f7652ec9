"""Weight averaging, eager and compiled."""

import pytest

import framework as fw
import layers as nn
from optim.swa_utils import AveragedModel, get_ema_avg_fn, get_ema_multi_avg_fn, update_bn


@pytest.mark.parametrize("wrap", [lambda step: step, fw.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("options", "weight", "buffer"),
    [
        ({}, 6, 12),
        ({"avg_fn": get_ema_avg_fn(0.75)}, 4.875, 12),
        ({"multi_avg_fn": get_ema_multi_avg_fn(0.75), "use_buffers": True}, 4.875, 4.875),
    ],
)
def test_the_average_of_three_models(wrap, options, weight, buffer):
    model = nn.BatchNorm1d(1)
    averaged = AveragedModel(model, **options)
    update = wrap(lambda: averaged.update_parameters(model))
    for value in (2, 4, 12):
        model.weight.data.fill_(value)
        model.running_mean.fill_(value)
        update()
    state = averaged.state_dict()
    assert [state[key].item() for key in ("module.weight", "module.running_mean", "n_averaged")] == [weight, buffer, 3]


def test_update_bn_weighs_all_batches_alike():
    model = nn.BatchNorm1d(1).eval()
    update_bn([(fw.tensor([[low], [low + 2]]), None) for low in (0.0, 10.0)], model)
    assert (model.running_mean.item(), model.running_var.item()) == pytest.approx((6, 2))
    assert not model.training and model.momentum == 0.1
