"""Small uses of every layer and loss, written so that PyTorch can run them too.

`SAMPLES` lists them, and `FIRST` holds each entry's first. The suites that walk the registry share them.
"""

from dataclasses import dataclass, field, replace

import numpy as np

_rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Fixed:
    """A floating-point input that needs no gradient."""

    array: np.ndarray


@dataclass(frozen=True)
class Sample:
    """A registry entry's name, its constructor's arguments and those of one call. Arrays stand for tensors."""

    name: str
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)
    inputs: tuple = ()
    options: dict = field(default_factory=dict)
    training: bool = True

    def on(self, *inputs, **options):
        return replace(self, inputs=inputs, options=options)

    def eval(self):
        return replace(self, training=False)

    def __str__(self):
        settings = [str(value) for value in self.args if isinstance(value, int | float | str | tuple)]
        return "-".join([self.name, *settings, *self.kwargs, *self.options, *["eval"] * (not self.training)])

    def construct(self, fw, nn):
        args, kwargs = _tensors((self.args, self.kwargs), fw, nn, "float32", "cpu", None)
        return getattr(nn, self.name)(*args, **kwargs)

    def build(self, fw, nn, dtype="float32", device="cpu"):
        """The module, with weights and running statistics that depend only on their names' order."""
        module, rng = self.construct(fw, nn), np.random.default_rng(1)
        with fw.no_grad():
            for name, tensor in sorted(module.state_dict().items()):
                if tensor.is_floating_point() and "Loss" not in self.name:
                    low = 0.5 if name.endswith("running_var") else -1
                    tensor.copy_(fw.tensor(rng.uniform(low, 1, tuple(tensor.shape)).astype(np.float32)))
        return module.to(device=device, dtype=getattr(fw, dtype)).train(self.training)

    def arguments(self, fw, dtype="float32", device="cpu"):
        """The call's positional and named arguments, and those tensors among them that need gradients."""
        leaves = []
        return *_tensors((self.inputs, self.options), fw, None, dtype, device, leaves), leaves

    def run(self, fw, nn, dtype="float32", device="cpu", wrap=lambda step: step):
        """Arrays of the outputs, of every gradient and of the state afterwards. `wrap` may compile the step."""
        module = self.build(fw, nn, dtype, device)
        args, kwargs, leaves = self.arguments(fw, dtype, device)
        leaves += module.parameters()

        def step():
            outputs = flatten(module(*args, **kwargs))
            weighted_sum(fw, outputs).backward()
            return outputs

        results = [*wrap(step)(), *(leaf.grad for leaf in leaves), *module.state_dict().values()]
        return [None if result is None else result.detach().cpu().numpy() for result in results]


def _tensors(value, fw, nn, dtype, device, leaves, made=None):
    made = {} if made is None else made  # An array that is given twice becomes one tensor.
    if isinstance(value, Sample):
        return value.construct(fw, nn)
    if isinstance(value, tuple | list):
        return type(value)(_tensors(part, fw, nn, dtype, device, leaves, made) for part in value)
    if isinstance(value, dict):
        return {key: _tensors(part, fw, nn, dtype, device, leaves, made) for key, part in value.items()}
    if isinstance(value, Fixed):
        return fw.tensor(value.array.astype(dtype), device=device)
    if not isinstance(value, np.ndarray):
        return value
    if id(value) not in made:
        is_real = value.dtype.kind == "f"
        made[id(value)] = fw.tensor(value.astype(dtype) if is_real else value, device=device)
        if is_real and leaves is not None:
            leaves.append(made[id(value)].requires_grad_())
    return made[id(value)]


def flatten(output):
    """The tensors in a nest of tuples."""
    if isinstance(output, tuple | list):
        return [tensor for part in output for tensor in flatten(part)]
    return [] if output is None else [output]


def weighted_sum(fw, outputs):
    """One number that depends unevenly on every differentiable element."""
    rng = np.random.default_rng(2)
    return sum(
        (out * fw.tensor(rng.uniform(0.5, 1.5, tuple(out.shape)), dtype=out.dtype, device=out.device)).sum()
        for out in outputs
        if out.requires_grad
    )


def S(name, *args, **kwargs):
    return Sample(name, args, kwargs)


def real(*shape, low=-1.0, high=1.0):
    return _rng.uniform(low, high, shape)


def chance(*shape):
    return real(*shape, low=0.05, high=0.95)


def labels(count, *shape):
    return _rng.integers(0, count, shape)


WIDE = real(3, 4, low=-8, high=8)
LINE, IMAGE, VOLUME = SPACES = real(2, 4, 7), real(2, 4, 6, 5), real(2, 2, 4, 3, 5)
SOURCE, TARGET = real(5, 2, 4), real(3, 2, 4)  # time, batch, features
AHEAD = np.triu(np.ones((3, 3), bool), 1)
PADDING = np.array([[0, 0, 0, 1, 1], [0, 0, 0, 0, 0]], bool)
SCORES, LABELS = real(5, 4, low=-3, high=3), np.array([2, 1, 0, 3, 1])

_PLAIN = "ELU GELU GLU Hardsigmoid Hardswish Hardtanh Identity LeakyReLU LogSigmoid Mish PReLU ReLU ReLU6 SELU"
ACTIVATIONS = [
    *(S(name).on(WIDE) for name in f"{_PLAIN} Sigmoid SiLU Softplus Tanh".split()),
    S("ELU", 0.4).on(WIDE),
    S("GELU", "tanh").on(WIDE),
    S("GLU", 0).on(real(4, 3)),
    S("Hardtanh", -3.0, 2.0).on(WIDE),
    S("LeakyReLU", 0.3).on(WIDE),
    S("PReLU", 4).on(IMAGE),
    S("PReLU").on(real(5)),
    S("Softplus", 2.0, 3.0).on(WIDE),
    *(S(name, dim).on(LINE) for name in ("Softmax", "LogSoftmax") for dim in (-1, 1)),
    *(
        S("Sequential", S("Linear", 4, 4), S(name, inplace=True)).on(WIDE)
        for name in "ReLU ELU Hardsigmoid Hardswish Hardtanh LeakyReLU Mish ReLU6 SELU SiLU".split()
    ),
]

TOKENS = np.array([[1, 4, 1], [0, 1, 3]])
AFFINE = [
    S("Linear", 4, 3).on(WIDE),
    S("Linear", 7, 2, bias=False).on(LINE),
    S("Linear", 3, 2).on(real(3)),
    S("Embedding", 5, 3).on(TOKENS),
    S("Embedding", 5, 3).on(np.array(2, np.int32)),
    S("Embedding", 5, 3, padding_idx=-1).on(TOKENS),
    S("Embedding", 5, 3, max_norm=0.9, norm_type=1.0).on(TOKENS),
    S("Embedding", 5, 3, scale_grad_by_freq=True).on(TOKENS),
]

CONVOLUTIONS = [
    S("Conv1d", 4, 3, 3, stride=2, padding=1).on(LINE),
    S("Conv1d", 4, 2, 2, padding="same", dilation=3, bias=False).on(LINE[0]),
    S("Conv2d", 4, 3, 3, padding=1).on(IMAGE),
    S("Conv2d", 4, 6, (3, 2), (2, 1), (1, 0), (1, 2), groups=2).on(IMAGE),
    S("Conv2d", 4, 4, 2, padding="valid", groups=4).on(IMAGE),
    *(S("Conv2d", 4, 2, 3, 1, (2, 1), padding_mode=mode).on(IMAGE) for mode in ("reflect", "replicate", "circular")),
    S("Conv3d", 2, 3, 2, stride=(1, 1, 2), padding=(1, 0, 1)).on(VOLUME),
    S("ConvTranspose1d", 4, 2, 3, 2, 1, 1).on(LINE),
    S("ConvTranspose1d", 4, 2, 3, 3, bias=False).on(LINE[0], output_size=[23]),
    S("ConvTranspose2d", 4, 2, 4, 2, 1).on(IMAGE),
    S("ConvTranspose2d", 4, 6, (2, 3), (3, 1), (0, 2), (2, 1), groups=2, dilation=2).on(IMAGE),
    S("ConvTranspose3d", 2, 1, 2, 2).on(VOLUME),
]

POOLING = [
    *(S(f"{kind}Pool{x.ndim - 2}d", 2).on(x) for kind in ("Max", "Avg") for x in SPACES),
    *(S(f"Adaptive{kind}Pool{x.ndim - 2}d", 3).on(x) for kind in ("Max", "Avg") for x in SPACES),
    S("MaxPool1d", 2, 3, 1, ceil_mode=True, return_indices=True).on(LINE[0]),
    S("MaxPool2d", 3, 2, 1, return_indices=True).on(IMAGE),
    S("MaxPool2d", (2, 3), (2, 1), 0, (2, 1), True, True).on(IMAGE),
    S("AvgPool1d", 3, 2, 1, count_include_pad=False).on(LINE[0]),
    S("AvgPool2d", 3, 2, 1).on(IMAGE),
    S("AvgPool2d", 3, 2, 1, ceil_mode=True).on(IMAGE),
    S("AvgPool2d", (3, 2), 2, (1, 0), ceil_mode=True, count_include_pad=False).on(IMAGE),
    S("AvgPool2d", 2, ceil_mode=True, divisor_override=3).on(IMAGE),
    *(S("AdaptiveAvgPool2d", size).on(IMAGE) for size in (1, (3, None), (4, 7))),
    S("AdaptiveMaxPool2d", (4, 2), return_indices=True).on(IMAGE[0]),
]

NORMS = [
    *(S(f"{kind}Norm{x.ndim - 2}d", x.shape[1]).on(x) for kind in ("Batch", "Instance") for x in SPACES),
    S("BatchNorm1d", 4, 1e-2, 0.4, affine=False).on(WIDE),
    S("BatchNorm1d", 4).eval().on(WIDE),
    S("BatchNorm2d", 4).eval().on(IMAGE),
    S("BatchNorm2d", 4, momentum=None).on(IMAGE),
    S("BatchNorm2d", 4, track_running_stats=False).eval().on(IMAGE),
    S("InstanceNorm1d", 4, affine=True).on(LINE[0]),
    S("InstanceNorm2d", 4, affine=True, track_running_stats=True).on(IMAGE),
    S("InstanceNorm2d", 4, track_running_stats=True).eval().on(IMAGE),
    S("GroupNorm", 2, 4).on(IMAGE),
    S("GroupNorm", 1, 4).on(WIDE),
    S("GroupNorm", 4, 4, affine=False).on(LINE),
    S("LayerNorm", 7).on(LINE),
    S("LayerNorm", (4, 7), 0.1, bias=False).on(LINE),
    S("LayerNorm", 4, elementwise_affine=False).on(WIDE),
    S("RMSNorm", 7).on(LINE),
    S("RMSNorm", [4, 7], 0.1, elementwise_affine=False).on(LINE),
    S("CosineSimilarity").on(WIDE, real(3, 4)),
    S("CosineSimilarity", 0).on(WIDE, real(1, 4)),
]

# Dropout draws other numbers than PyTorch's, so it is kept apart while it trains.
_DROPOUT = [S("Dropout", 0.3).on(LINE), *(S(f"Dropout{x.ndim - 2}d", 0.3).on(x) for x in SPACES)]
RANDOM = [
    *_DROPOUT,
    S("LSTM", 4, 2, 2, dropout=0.3).on(TARGET),
    S("MultiheadAttention", 4, 2, 0.3).on(TARGET, SOURCE, SOURCE, need_weights=False),
]

RESHAPING = [
    S("Flatten").on(IMAGE),
    S("Flatten", 0, 1).on(IMAGE),
    S("Unflatten", 1, (2, -1)).on(LINE),
    S("PixelShuffle", 2).on(IMAGE),
    S("PixelUnshuffle", 2).on(real(2, 4, 6)),
    *(S(f"{kind}Pad1d", 2).on(LINE) for kind in ("Reflection", "Replication", "Zero")),
    *(S(f"{kind}Pad2d", (1, 3, 2, -1)).on(IMAGE) for kind in ("Reflection", "Replication", "Zero")),
    S("Upsample", scale_factor=2).on(IMAGE),
    *(S("Upsample", (4, 8), None, mode).on(IMAGE) for mode in "nearest nearest-exact bilinear bicubic area".split()),
    *(S("Upsample", None, (1.7, 0.7), mode).on(IMAGE) for mode in ("nearest", "bilinear", "bicubic")),
    *(S("Upsample", (9, 1), None, mode, True).on(IMAGE) for mode in ("bilinear", "bicubic")),
    S("Upsample", None, 1.5, "linear", recompute_scale_factor=True).on(LINE),
    S("Upsample", 4, None, "trilinear").on(VOLUME),
]

RECURRENT = [
    *(S(kind, 4, 3).on(TARGET) for kind in ("RNN", "GRU", "LSTM")),
    S("RNN", 4, 3, 2, "relu", bias=False).on(TARGET[:, 0], real(2, 3)),
    S("GRU", 4, 3, 2, batch_first=True, bidirectional=True).on(TARGET, real(4, 3, 3)),
    S("LSTM", 4, 3, 2, False, bidirectional=True).on(TARGET, (real(4, 2, 3), real(4, 2, 3))),
    S("LSTM", 4, 3, 2, bidirectional=True, proj_size=2).on(TARGET),
    *(S(f"{kind}Cell", 4, 2).on(WIDE / 4) for kind in ("RNN", "GRU", "LSTM")),
    S("RNNCell", 4, 2, False, "relu").on(WIDE, real(3, 2)),
    S("GRUCell", 4, 2).on(real(4), real(2)),
    S("LSTMCell", 4, 2, bias=False).on(WIDE / 4, (real(3, 2), real(3, 2))),
]

_SMALL = {"dim_feedforward": 6, "dropout": 0.0}
_ATTENTION, _ALONE = S("MultiheadAttention", 4, 2), TARGET[:, 0]
ATTENTION = [
    _ATTENTION.on(TARGET, TARGET, TARGET),
    _ATTENTION.on(TARGET, TARGET, TARGET, attn_mask=AHEAD, is_causal=True, need_weights=False),
    _ATTENTION.on(TARGET, SOURCE, SOURCE, PADDING, attn_mask=np.eye(3, 5, dtype=bool), average_attn_weights=False),
    _ATTENTION.on(TARGET, SOURCE, real(5, 2, 4), attn_mask=real(4, 3, 5), need_weights=False),
    _ATTENTION.on(_ALONE, _ALONE, _ALONE, key_padding_mask=AHEAD[1]),
    S("MultiheadAttention", 4, 2, kdim=3, vdim=2, batch_first=True).on(real(2, 3, 4), real(2, 5, 3), real(2, 5, 2)),
    S("MultiheadAttention", 4, 2, 0.0, False, True, True).on(TARGET, SOURCE, SOURCE, PADDING),
    S("TransformerEncoderLayer", 4, 2, **_SMALL).on(SOURCE, src_key_padding_mask=PADDING),
    S("TransformerEncoderLayer", 4, 2, 6, 0.0, "gelu", batch_first=True, norm_first=True, bias=False).on(SOURCE),
    S("TransformerDecoderLayer", 4, 2, **_SMALL).on(TARGET, SOURCE, AHEAD, memory_key_padding_mask=PADDING),
    S("TransformerEncoder", S("TransformerEncoderLayer", 4, 2, **_SMALL), 2, S("LayerNorm", 4)).on(TARGET, AHEAD),
    S("TransformerDecoder", S("TransformerDecoderLayer", 4, 2, norm_first=True, **_SMALL), 2).on(TARGET, SOURCE),
    S("Transformer", 4, 2, 1, 1, **_SMALL).on(SOURCE, TARGET, tgt_mask=AHEAD, src_key_padding_mask=PADDING),
]

_PAIR, _CLASS_WEIGHT = (WIDE / 4, real(3, 4)), chance(4)
LOSSES = [
    *(
        sample
        for reduction in ("mean", "sum", "none")
        for sample in (
            *(S(f"{kind}Loss", reduction=reduction).on(*_PAIR) for kind in ("L1", "MSE", "Huber", "SmoothL1")),
            S("BCELoss", reduction=reduction).on(chance(3, 4), chance(3, 4)),
            S("BCEWithLogitsLoss", reduction=reduction).on(WIDE, chance(3, 4)),
            S("KLDivLoss", reduction=reduction).on(WIDE, chance(3, 4)),
            *(S(kind, reduction=reduction).on(SCORES, LABELS) for kind in ("CrossEntropyLoss", "NLLLoss")),
            S("CrossEntropyLoss", ignore_index=1, reduction=reduction).on(LINE, labels(4, 2, 7)),
            S("CrossEntropyLoss", _CLASS_WEIGHT, reduction=reduction, label_smoothing=0.2).on(LINE, chance(2, 4, 7)),
            S("NLLLoss", _CLASS_WEIGHT, ignore_index=1, reduction=reduction).on(IMAGE, labels(4, 2, 6, 5)),
        )
    ),
    S("MSELoss", size_average=False).on(*_PAIR),
    S("L1Loss", reduce=False).on(*_PAIR),
    S("HuberLoss", delta=0.4).on(*_PAIR),
    *(S("SmoothL1Loss", beta=beta).on(*_PAIR) for beta in (0.0, 0.4)),
    S("BCELoss", _CLASS_WEIGHT).on(chance(3, 4), Fixed(labels(2, 3, 4))),
    S("BCEWithLogitsLoss", chance(3, 1), pos_weight=_CLASS_WEIGHT * 3).on(WIDE, chance(3, 4)),
    S("KLDivLoss", reduction="batchmean").on(WIDE, Fixed(np.eye(3, 4))),
    S("KLDivLoss", reduction="batchmean", log_target=True).on(*_PAIR),
    S("CrossEntropyLoss", _CLASS_WEIGHT, ignore_index=1, label_smoothing=0.3).on(SCORES, LABELS),
    S("CrossEntropyLoss", reduction="none").on(real(4), np.array(2)),
    S("CrossEntropyLoss").on(real(4), chance(4)),
]

# These hold members and cannot be called.
HOLDERS = {"ModuleDict", "ModuleList", "ParameterDict", "ParameterList"}

REPEATABLE = [
    *ACTIVATIONS,
    *AFFINE,
    *CONVOLUTIONS,
    *POOLING,
    *NORMS,
    *RESHAPING,
    *RECURRENT,
    *ATTENTION,
    *LOSSES,
    *(sample.eval() for sample in _DROPOUT),
]
SAMPLES = [*RANDOM[:4], *REPEATABLE, *RANDOM[4:]]
FIRST = {sample.name: sample for sample in reversed(SAMPLES)}
