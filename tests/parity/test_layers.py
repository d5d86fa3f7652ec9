"""Layers and losses against PyTorch: signatures, state dicts, first weights, values and gradients."""

import inspect

import numpy as np
import pytest
import torch

import framework as fw
import layers as nn
from tests.layers.samples import FIRST, REPEATABLE, S, flatten, real, weighted_sum

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:Full backward hook")
BOTH = (fw, nn), (torch, torch.nn)


def assert_same(found, expected, tolerance=1e-5):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=10 * tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("sample", REPEATABLE, ids=str)
def test_values_gradients_and_state(sample):
    ours, theirs = (sample.construct(*pair) for pair in BOTH)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    # PyTorch keeps some constants, such as the slope of Hardsigmoid, in float32.
    assert_same(*(sample.run(*pair, "float64") for pair in BOTH), 1e-8)


@pytest.mark.parametrize("sample", FIRST.values(), ids=str)
def test_single_precision(sample):
    sample = sample.eval() if "Dropout" in sample.name else sample
    assert_same(*(sample.run(*pair) for pair in BOTH))


@pytest.mark.parametrize("sample", FIRST.values(), ids=str)
def test_outputs_can_be_viewed_where_pytorchs_can(sample):
    def contiguity(fw, nn):
        args, kwargs, _ = sample.arguments(fw)
        return [output.is_contiguous() for output in flatten(sample.build(fw, nn)(*args, **kwargs))]

    assert all(ours or not theirs for ours, theirs in zip(*(contiguity(*pair) for pair in BOTH), strict=True))


def defaults(function):
    arguments = inspect.signature(function).parameters.values()
    return [(each.name, getattr(each.default, "__name__", each.default)) for each in arguments]


@pytest.mark.parametrize("name", sorted(FIRST.keys() - {"RNN", "GRU", "LSTM"}))  # PyTorch's take *args.
def test_constructors_take_the_same_arguments(name):
    ours, theirs = (defaults(getattr(module, name).__init__)[1:] for _, module in BOTH)
    theirs = [pair for pair in theirs if pair[0] not in ("min_value", "max_value")]  # Hardtanh's deprecated names
    if theirs != [("args", "_empty"), ("kwargs", "_empty")]:
        assert ours[: len(theirs)] == theirs
    assert all(default != "_empty" or name in ("args", "kwargs") for name, default in ours[len(theirs) :])


@pytest.mark.parametrize(
    "sample",
    [
        S("Linear", 40, 500),
        S("Conv2d", 8, 500, 3, groups=2),
        S("ConvTranspose1d", 8, 500, 3, groups=2),
        S("Embedding", 50, 40, padding_idx=3),
        S("BatchNorm1d", 3),
        S("RMSNorm", 3),
        S("PReLU", 3),
        S("GRU", 5, 200),
        S("LSTMCell", 5, 150),
        S("MultiheadAttention", 500, 2, add_bias_kv=True, kdim=20),
        S("Transformer", 500, 2, 1, 1, 500),
    ],
    ids=str,
)
def test_first_weights_have_the_same_distribution(sample):
    ours, theirs = (sample.construct(*pair).state_dict() for pair in BOTH)
    for name, tensor in theirs.items():
        expected = np.quantile(tensor.numpy(), [0.02, 0.25, 0.5, 0.75, 0.98])
        found = np.quantile(ours[name].numpy(), [0.02, 0.25, 0.5, 0.75, 0.98])
        np.testing.assert_allclose(found, expected, atol=0.12 * np.ptp(expected), err_msg=name)


@pytest.mark.parametrize(
    "sample",
    [
        S("Linear", 4, 3),
        S("Conv2d", 4, 6, 3, 2, 1, groups=2, bias=False),
        S("Sequential", S("Dropout"), S("ReLU", True)),
    ],
    ids=str,
)
def test_common_reprs(sample):
    assert repr(sample.construct(fw, nn)) == repr(sample.construct(torch, torch.nn))


@pytest.mark.parametrize(
    "sample",
    [
        S("LSTM", 3, 4, 2, bidirectional=True),
        S("LSTM", 3, 4, 2, bidirectional=True, proj_size=2),
        S("GRU", 3, 4, 2, bidirectional=True),
        S("RNN", 3, 4, 2, bidirectional=True),
    ],
    ids=str,
)
@pytest.mark.parametrize("lengths", [[4, 2, 2], [1, 4, 3]])
def test_packed_sequences(sample, lengths):
    padded, h, c = real(3, 5, 3), real(4, 3, sample.kwargs.get("proj_size", 4)), real(4, 3, 4)

    def run(fw, nn):
        module, rnn = sample.build(fw, nn, "float64"), nn.utils.rnn
        (x, hx), _, leaves = sample.on(padded, (h, c) if sample.name == "LSTM" else h).arguments(fw, "float64")
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=lengths[0] == 4)
        output, last = module(packed, hx)
        outputs = flatten([packed, rnn.pad_packed_sequence(output, True, -1.0, total_length=6), last])
        weighted_sum(fw, outputs).backward()
        return [each.detach().numpy() for each in (*outputs, *(leaf.grad for leaf in (*leaves, *module.parameters())))]

    assert_same(*(run(*pair) for pair in BOTH), 1e-9)


def test_backward_hooks_see_and_change_the_same_gradients():
    x = real(2, 3)

    def run(fw, nn):
        model, seen = S("Sequential", S("Linear", 3, 4), S("Tanh"), S("Linear", 4, 2)).build(fw, nn, "float64"), []
        for module in model:
            module.register_full_backward_hook(lambda _, inputs, outputs: seen.extend(flatten([inputs, outputs])))
        model[1].register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] * 2,))
        model[2].register_full_backward_pre_hook(lambda _, outputs: (outputs[0] + 1,))
        model(fw.tensor(x)).square().sum().backward()
        return [each.numpy() for each in (*seen, *(parameter.grad for parameter in model.parameters()))]

    assert_same(*(run(*pair) for pair in BOTH), 1e-9)
