"""fw.summary, against counts that are worked out from the layers' definitions."""

import pytest

import framework as fw
import layers as nn


def test_rows_have_shapes_parameters_and_flops():
    model = nn.Sequential(nn.Conv2d(4, 6, 3, groups=2), nn.Flatten(), nn.Sequential(nn.Linear(54, 7)))
    model[0].bias.requires_grad_(False)
    found = fw.summary(model, fw.rand(2, 4, 5, 5))
    conv, linear = 2 * (2 * 6 * 3 * 3) * (2 * 3 * 3), 2 * 2 * 54 * 7
    assert [(row.name, row.kind, row.shapes, row.parameters, row.flops) for row in found.rows] == [
        ("", "Sequential", [(2, 7)], 499, conv + linear),
        ("0", "Conv2d", [(2, 6, 3, 3)], 114, conv),
        ("1", "Flatten", [(2, 54)], 0, 0),
        ("2", "Sequential", [(2, 7)], 385, linear),
        ("2.0", "Linear", [(2, 7)], 385, linear),
    ]
    assert str(found).splitlines()[-1] == "499 parameters (493 trainable), 5,400 FLOPs"
    assert fw.summary(fw.compile(model), fw.rand(2, 4, 5, 5)).flops == 5400


@pytest.mark.parametrize(
    ("make", "shapes", "products"),
    [
        (lambda: nn.LSTM(3, 4), [(5, 2, 3)], 5 * 2 * 16 * (3 + 4)),
        (lambda: nn.ConvTranspose1d(2, 3, 4, stride=2), [(1, 2, 5)], 2 * 5 * 3 * 4),
        (lambda: nn.MultiheadAttention(8, 2), [(5, 1, 8)] * 3, 4 * 5 * 8 * 8 + 2 * 5 * 5 * 8),
    ],
)
def test_products_inside_composites_count(make, shapes, products):
    assert fw.summary(make(), *map(fw.rand, shapes)).flops == 2 * products


def test_a_shared_layer_counts_its_weights_once_and_its_work_twice():
    layer = nn.Linear(3, 3)
    found = fw.summary(nn.Sequential(layer, layer), fw.rand(1, 3))
    assert (found.parameters, found.flops, found.rows[1].calls) == (12, 36, 2)


def test_the_model_is_left_as_it_was_even_after_an_error():
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Dropout().eval())
    fw.summary(model, fw.rand(4, 3))
    with pytest.raises(RuntimeError, match="3 input features"):
        fw.summary(model, fw.rand(4, 5))
    assert [module.training for module in model.modules()] == [True, True, True, False]
    assert model[1].running_mean.tolist() == [0, 0]
    assert not any(module._call_hooks for module in model.modules())
    with pytest.raises(TypeError, match="takes a Module"):
        fw.summary(fw.relu, fw.rand(1))
