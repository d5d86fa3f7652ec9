"""The functional forms, initializers and utilities against PyTorch, where the layers' samples do not reach them."""

import inspect
import itertools

import numpy as np
import pytest
import torch

import framework as fw
import layers as nn
from tests.layers.samples import IMAGE, LINE, WIDE, Fixed, S, chance, flatten, real, weighted_sum

BOTH = (fw, nn), (torch, torch.nn)
Q, K, V = real(2, 4, 3, 5), real(2, 4, 6, 5), real(2, 4, 6, 2)
ATTEND = "scaled_dot_product_attention"
KINKS = np.array([-100.0, -3.0, -1.0, 0.0, 1.0, 3.0, 6.0, 1000.0])
SEQUENCES = [real(2, 3), real(4, 3), real(1, 3)]

CALLS = [
    *(
        S(name, KINKS)
        for name in "elu gelu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 selu".split()
    ),
    *(S(name, KINKS) for name in ("sigmoid", "silu", "softplus", "tanh")),
    S("softmax", LINE),
    S("log_softmax", WIDE),
    S("linear", WIDE, real(2, 4)),
    S("linear", WIDE, real(4)),
    S("hardtanh", np.array([-3, 0, 3])),
    S("avg_pool2d", np.array([[[1, 2], [-4, -6]]]), 2),
    S("max_pool2d", np.full((1, 3, 4), -np.inf), 3, 1, 1, (1, 2), return_indices=True),
    S("huber_loss", np.array([np.inf, 0.5, -np.inf]), real(3), "none"),
    S("linear", real(0, 4), real(2, 4), real(2)),
    S("conv2d", IMAGE, real(3, 4, 2, 2), None, [2, 1], [1], np.int64(2)),
    S("conv2d", real(0, 4, 3, 3), real(3, 4, 2, 2)),
    S("conv_transpose2d", IMAGE, real(4, 3, 2, 2), real(3), stride=[2, 1]),
    S("normalize", np.array([[0.0, 0.0], [3.0, 4.0]])),
    S("normalize", LINE, 1.0, (0, 2)),
    S("cosine_similarity", WIDE, real(3, 1)),
    S("one_hot", np.array([[0, 3], [1, 1]])),
    S("one_hot", np.array(2), 5),
    S("pad", LINE, (2, -1, 0, 3), value=-2.0),
    S("pad", np.arange(4), (1, 2), value=7),
    *(S("pad", LINE, widths, mode) for mode in ("reflect", "replicate", "circular") for widths in ((6, 2), (-2, 3))),
    S("interpolate", LINE, scale_factor=3),
    S("interpolate", LINE, scale_factor=1.1, mode="linear"),
    S("interpolate", IMAGE, scale_factor=2.1),
    S("interpolate", IMAGE, scale_factor=1.1, mode="nearest-exact"),
    S("interpolate", IMAGE, (6, 10), mode="bilinear", align_corners=False),
    S("mse_loss", WIDE, real(3, 4), weight=Fixed(chance(3, 4))),
    S("l1_loss", WIDE, real(3, 4), weight=Fixed(chance(3, 4))),
    S("huber_loss", WIDE, real(3, 4), weight=Fixed(chance(3, 4))),
    S(
        "binary_cross_entropy",
        np.array([0.0, 0.0, 1.0, 1.0, 1e-30]),
        Fixed(np.array([0, 1, 0, 1, 1])),
        reduction="none",
    ),
    S("cross_entropy", WIDE, np.array([-100, -100, -100]), reduction="sum"),
    S("cross_entropy", WIDE, np.array([1, 0, 3], np.uint8)),
    S("nll_loss", np.array([[-np.inf, 0.0], [-np.inf, -1.0]]), np.array([1, -100])),
    S(ATTEND, Q, K, V, scale=0.3),
    S(ATTEND, Q[0, 0], K[0, 0], V[0, 0], is_causal=True),
    S(ATTEND, Q, K[:1], V[:1], real(4, 1, 6)),
    S(ATTEND, Q, K, V, np.tri(3, 6, -1, dtype=bool)),
    S(ATTEND, Q, K[:, :2], V[:, :2], enable_gqa=True),
    S("rnn.pad_sequence", SEQUENCES),
    S("rnn.pad_sequence", SEQUENCES, True, -1.0, "left"),
    S("rnn.pack_sequence", SEQUENCES, enforce_sorted=False),
]


def compare(call):
    def run(fw, nn):
        home, name = (nn.utils.rnn, call.name[4:]) if call.name.startswith("rnn.") else (nn.functional, call.name)
        args, kwargs, leaves = call.on(*call.args, **call.kwargs).arguments(fw, "float64")
        outputs = flatten(getattr(home, name)(*args, **kwargs))
        gradients = fw.autograd.grad(weighted_sum(fw, outputs), leaves) if leaves else []
        return [each.detach().numpy() for each in (*outputs, *gradients)]

    for ours, theirs in zip(*(run(*pair) for pair in BOTH), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9, strict=True, err_msg=str(call))


@pytest.mark.filterwarnings("ignore:Implicit dimension")
@pytest.mark.parametrize("call", CALLS, ids=str)
def test_values_and_gradients(call):
    compare(call)


@pytest.mark.parametrize("length", [2, 5, 6])
def test_pooling_windows_at_the_edge(length):
    x = real(1, 1, length)
    for kernel, stride, padding, ceil_mode in itertools.product((2, 3), (1, 2, 3), (0, 1), (False, True)):
        if kernel <= length + 2 * padding:
            compare(S("max_pool1d", x, kernel, stride, padding, ceil_mode=ceil_mode, return_indices=True))
            compare(S("avg_pool1d", x, kernel, stride, padding, ceil_mode))
            compare(S("avg_pool1d", x, kernel, stride, padding, ceil_mode, False))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "area"])
def test_resizing_picks_the_same_elements(mode):
    for length, size in itertools.product((1, 6, 14), (1, 4, 9, 18, 45)):
        compare(S("interpolate", real(1, 1, length), size, mode=mode))


@pytest.mark.parametrize(
    ("mode", "dtype"), [("nearest", "float32"), ("nearest", "float64"), ("nearest-exact", "float64")]
)
def test_a_point_between_two_elements_takes_the_same_one(mode, dtype):
    sizes = [{"size": size} for size in range(1, 100)] + [{"scale_factor": factor} for factor in (1.01, 1.1, 2.02)]
    for length, size in itertools.product((2, 6, 14, 26), sizes):
        x = np.arange(length, dtype=dtype)[None, None]
        ours, theirs = (nn.functional.interpolate(fw.tensor(x), mode=mode, **size).tolist() for fw, nn in BOTH)
        assert ours == theirs, (length, size)


def test_functions_take_the_same_arguments():
    homes = [(nn.functional, torch.nn.functional), (nn.init, torch.nn.init), (nn.utils, torch.nn.utils)]
    left_out = {"_stacklevel", "out"}
    for ours, theirs in [*homes, (nn.utils.rnn, torch.nn.utils.rnn)]:
        for name, function in vars(ours).items():
            peer = getattr(theirs, name, None)
            if callable(function) and inspect.isfunction(peer):
                found, expected = (
                    [(p.name, p.default) for p in inspect.signature(each).parameters.values() if p.name not in left_out]
                    for each in (function, peer)
                )
                assert found == expected or expected[0][0] == "args", name


@pytest.mark.parametrize(
    "call",
    [
        S("uniform_", -2.0, 3.0),
        S("normal_", 1.0, 0.5),
        S("trunc_normal_", std=0.02),
        S("trunc_normal_", 1.0, 2.0, 0.0, 1.5),
        S("xavier_uniform_", 2.0),
        S("xavier_normal_"),
        S("kaiming_uniform_", a=0.5),
        S("kaiming_normal_", mode="fan_out", nonlinearity="tanh"),
        S("orthogonal_", 3.0),
    ],
    ids=str,
)
def test_initializers_draw_from_the_same_distribution(call):
    ours, theirs = (
        np.quantile(
            getattr(nn.init, call.name)(fw.empty(200, 30, 3), *call.args, **call.kwargs).numpy(),
            np.linspace(0.01, 0.99, 15),
        )
        for fw, nn in BOTH
    )
    np.testing.assert_allclose(ours, theirs, atol=0.03 * np.ptp(theirs))


def test_gains():
    for arguments in [("linear",), ("conv2d",), ("tanh",), ("relu",), ("selu",), ("leaky_relu",), ("leaky_relu", 0.3)]:
        assert nn.init.calculate_gain(*arguments) == pytest.approx(torch.nn.init.calculate_gain(*arguments))


@pytest.mark.parametrize(
    "call",
    [
        *(S("clip_grad_norm_", limit, p) for limit in (0.5, 1e4) for p in (2, 1, 3.0, "inf")),
        S("clip_grad_value_", 0.5),
    ],
    ids=str,
)
def test_clipping(call):
    def run(fw, nn):
        parameters = [nn.Parameter(fw.tensor(array)) for array in (WIDE, LINE, IMAGE)]
        (parameters[0].square().sum() + parameters[1].exp().sum()).backward()
        norm = getattr(nn.utils, call.name)(iter(parameters), *call.args)
        return [each.numpy() for each in flatten([norm, [parameter.grad for parameter in parameters]])]

    for ours, theirs in zip(*(run(*pair) for pair in BOTH), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, strict=True)
