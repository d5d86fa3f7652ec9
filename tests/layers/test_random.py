"""Dropout and the initializers, against the statistics that they promise."""

import math

import numpy as np
import pytest

import framework as fw
import layers as nn
import layers.functional as F


def test_dropout_zeroes_at_its_rate_and_keeps_the_mean():
    x = fw.ones(20_000, requires_grad=True)
    y = F.dropout(x, 0.25)
    y.sum().backward()
    assert y.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (y == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert fw.equal(x.grad, y)


def test_dropout_at_its_limits():
    x = fw.ones(8)
    assert F.dropout(x, 0.0) is x and nn.Dropout(0.9).eval()(x) is x
    assert F.dropout(x, 1.0, inplace=True) is x and x.tolist() == [0] * 8


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_channel_dropout_takes_whole_channels(rank):
    channels = getattr(nn, f"Dropout{rank}d")()(fw.ones(20, 30, *[2] * rank)).flatten(2).numpy()
    assert (channels == channels[:, :, :1]).all()
    assert channels.mean(0).std() < 0.4 and channels.mean(1).std() < 0.4 and set(channels.flat) == {0, 2}


def test_attention_with_dropout_averages_to_attention_without():
    q, k, v = (fw.rand(1, 3, 2).expand(3000, 3, 2) for _ in range(3))
    mask = fw.tensor([[False] * 3, [True, False, True], [True] * 3])
    for options in ({"attn_mask": mask}, {"is_causal": True}):
        noisy = F.scaled_dot_product_attention(q, k, v, dropout_p=0.2, **options)
        assert noisy.std(0).max() > 0.01
        np.testing.assert_allclose(noisy.mean(0), F.scaled_dot_product_attention(q, k, v, **options)[0], atol=0.03)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3)])
def test_orthogonal_weights(shape):
    weight = nn.init.orthogonal_(nn.Parameter(fw.empty(shape)), gain=2).detach().flatten(1).numpy()
    np.testing.assert_allclose(np.linalg.svd(weight, compute_uv=False), 2, rtol=1e-5)


def test_a_truncated_normal_reaches_into_the_tail():
    draws = nn.init.trunc_normal_(fw.empty(20_000), a=4.0, b=9.0).numpy()
    mean = math.exp(-8) / math.sqrt(2 * math.pi) / (math.erfc(4 / math.sqrt(2)) / 2)
    assert draws.min() >= 4 and draws.mean() == pytest.approx(mean, abs=0.01)


def test_an_initializer_with_a_generator_repeats():
    first, second = (nn.init.kaiming_normal_(fw.empty(3, 3), generator=fw.Generator().manual_seed(5)) for _ in range(2))
    assert fw.equal(first, second)


def test_constant_initializers():
    weight = nn.Parameter(fw.empty(2, 3))
    assert nn.init.constant_(weight, 2.5) is weight and weight.unique().tolist() == [2.5]
    assert nn.init.eye_(weight).tolist() == [[1, 0, 0], [0, 1, 0]] and weight.is_leaf


def test_pretrained_embeddings_are_frozen_and_kept_as_given():
    table = nn.Embedding.from_pretrained(fw.eye(3), padding_idx=0)
    assert not table.weight.requires_grad and table(fw.tensor(0)).tolist() == [1, 0, 0]
