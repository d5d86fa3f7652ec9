"""Wrong arguments, shapes, types and labels give errors that name the cause."""

import pytest

import framework as fw
import layers as nn
import layers.functional as F
from framework import ones, tensor
from layers.utils import rnn

MISTAKES = {
    "784 input features.*flatten": lambda: nn.Linear(784, 3)(ones(2, 1, 28, 28)),
    "'p' must be float >= 0 and <= 1": lambda: nn.Dropout(1.5),
    "between 0 and 1, got -0.1": lambda: F.dropout(ones(2), -0.1, training=False),
    "did you mean 'kernel_size'": lambda: nn.Conv2d(1, 1, kernel=3),
    r"groups \(2\) must divide": lambda: nn.Conv2d(3, 4, 1, groups=2),
    "needs a stride of 1": lambda: nn.Conv2d(1, 1, 3, stride=2, padding="same"),
    "kernel_size must be one integer, or a tuple of 2": lambda: nn.Conv2d(1, 1, (3, 3, 3)),
    "stride must be an integer": lambda: F.conv1d(ones(1, 1, 3), ones(1, 1, 1), stride=1.0),
    r"conv2d expects shape \(N, C, H, W\)": lambda: nn.Conv2d(1, 1, 1)(ones(5, 5)),
    "channels": lambda: nn.Conv2d(3, 1, 1)(ones(1, 2, 5, 5)),
    "output_padding": lambda: nn.ConvTranspose1d(1, 1, 2, output_padding=1)(ones(1, 1, 3)),
    "output_size": lambda: nn.ConvTranspose1d(1, 1, 2, 2)(ones(1, 1, 3), output_size=[9]),
    "at most half": lambda: F.max_pool2d(ones(1, 1, 4, 4), 2, padding=2),
    "expects 3 channels": lambda: nn.BatchNorm1d(3)(ones(2, 4)),
    "expects 1 channels": lambda: nn.BatchNorm1d(1, affine=False)(ones(2, 4)),
    r"BatchNorm2d expects shape \(N, C, H, W\)": lambda: nn.BatchNorm2d(3)(ones(2, 3)),
    "more than 1 value per channel": lambda: nn.BatchNorm1d(3)(ones(1, 3)),
    r"ends in \(3,\)": lambda: nn.LayerNorm(3)(ones(3, 1)),
    "index 5 is out of range for a table of 5": lambda: nn.Embedding(5, 2)(tensor([0, 5])),
    "expects integer indices": lambda: nn.Embedding(5, 2)(ones(2)),
    "no sparse gradients": lambda: nn.Embedding(5, 2, sparse=True),
    "label 3 is out of range for 3 classes": lambda: F.cross_entropy(ones(2, 3), tensor([0, 3])),
    "label -1 is out of range": lambda: F.one_hot(tensor([-1]), 3),
    "integer class labels": lambda: F.cross_entropy(ones(2, 3), ones(2)),
    r"got \(2, 3\) and \(2, 1\)": lambda: F.nll_loss(ones(2, 3), tensor([[0], [1]])),
    "a weight for each of 3 classes": lambda: F.cross_entropy(ones(2, 3), tensor([0, 1]), ones(2)),
    "cross_entropy takes Tensors, got ndarray": lambda: F.cross_entropy(ones(2, 3), tensor([0, 1]).numpy()),
    "nll_loss takes Tensors, got list": lambda: F.nll_loss(ones(2, 3), [0, 1]),
    "mse_loss takes Tensors, got float": lambda: F.mse_loss(ones(2), 1.0),
    "binary_cross_entropy takes Tensors, got list": lambda: F.binary_cross_entropy(ones(2), [0.0, 1.0]),
    "embedding takes Tensors, got list": lambda: nn.Embedding(5, 2)([0, 1]),
    "one_hot takes Tensors, got int": lambda: F.one_hot(1, 3),
    "for one-hot labels": lambda: F.cross_entropy(ones(2, 3), F.one_hot(tensor([0, 2]))),
    "every target between 0 and 1; scale it": lambda: F.binary_cross_entropy(ones(2), ones(2) * 255),
    r"pass the pair \(h, c\)": lambda: nn.LSTMCell(3, 4)(ones(2, 3), ones(2, 4)),
    "LSTM takes Tensors, got ndarray": lambda: nn.LSTM(3, 4)(ones(5, 2, 3).numpy()),
    "Flatten takes Tensors, got ndarray": lambda: nn.Flatten()(ones(2, 3, 3).numpy()),
    "dropout takes Tensors, got ndarray": lambda: nn.Dropout()(ones(2).numpy()),
    "floating-point tensor, got uint8": lambda: nn.BatchNorm1d(3).eval()(ones(2, 3, dtype=fw.uint8)),
    "does not fit": lambda: F.binary_cross_entropy_with_logits(ones(2), ones(2), ones(2, 1)),
    "softmax takes Tensors, got list": lambda: F.softmax([1.0], 0),
    "reduction must be": lambda: F.mse_loss(ones(2), ones(2), reduction="avg"),
    "every input between 0 and 1": lambda: F.binary_cross_entropy(ones(2) * 2, ones(2)),
    "target of the input's shape": lambda: F.binary_cross_entropy_with_logits(ones(2, 1), ones(2)),
    "too short to reflect": lambda: F.pad(ones(1, 1, 2), (2, 0), "reflect"),
    "cannot use mode 'bilinear'": lambda: F.interpolate(ones(1, 1, 2), 4, mode="bilinear"),
    "either size, or scale_factor": lambda: F.interpolate(ones(1, 1, 2)),
    "with 3 features": lambda: nn.GRU(3, 4)(ones(5, 2, 4)),
    r"hidden state of shape \(1, 2, 4\) and \(1, 2, 4\)": lambda: nn.LSTM(3, 4)(ones(5, 2, 3), ones(1, 2, 4)),
    "enforce_sorted=False": lambda: rnn.pack_padded_sequence(ones(3, 2, 1), [1, 3]),
    "between 1 and the padded length": lambda: rnn.pack_padded_sequence(ones(3, 2, 1), [4, 1]),
    "'num_layers' must be int >= 1 and <= 10000": lambda: nn.GRU(1, 1, 10**9),
    "must divide embed_dim": lambda: nn.MultiheadAttention(5, 2),
    "key_padding_mask must have shape": lambda: nn.MultiheadAttention(2, 1)(*[ones(3, 1, 2)] * 3, ones(3, 1) > 0),
    "boolean or floating-point": lambda: F.scaled_dot_product_attention(*[ones(2, 2)] * 3, ones(2, 2).long()),
    "at least 2 axes": lambda: nn.init.xavier_uniform_(ones(3)),
    "no gain is known": lambda: nn.init.kaiming_normal_(ones(3, 3), nonlinearity="gelu"),
    "non-finite": lambda: nn.utils.get_total_norm(ones(2) / 0, error_if_nonfinite=True),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_the_error_names_the_cause(words):
    with pytest.raises((ValueError, TypeError, RuntimeError, IndexError), match=words):
        MISTAKES[words]()


def test_a_loss_warns_when_it_broadcasts():
    with pytest.warns(UserWarning, match=r"input \(3, 1\) and target \(3,\)"):
        F.mse_loss(ones(3, 1), ones(3))


def test_create_parses_strings():
    assert fw.Registry.get("layer").create("Linear", "3", out_features="2").weight.shape == (2, 3)
    assert fw.Registry.get("loss").create("HuberLoss", delta="1e-1").delta == 0.1
