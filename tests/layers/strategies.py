"""Random uses of the layers and their functional forms, right and wrong, written so that PyTorch can run them too."""

import math
import os
import traceback
import warnings
from dataclasses import dataclass, field, replace

import numpy as np
from hypothesis import strategies as st

from tests.layers.samples import flatten

LAYOUTS = ["plain", "plain", "channels last", "reversed", "gaps", "offset", "repeated"]
TOLERANCES = {"float64": 1e-6, "float32": 1e-3, "float16": 0.03, "bfloat16": 0.2}
ODD_NUMBERS = [0, -1, -7, 1, 2, 50, 1.5, math.nan, math.inf, 2**31, 2**62]
LONG = bool(os.environ.get("FUSEGRAD_FUZZ_EXAMPLES"))


@dataclass(frozen=True)
class Array:
    """A tensor to be made, uniform in [low, high). Without a `dtype` it has the type of its case."""

    shape: tuple
    low: float = -1
    high: float = 1
    dtype: str | None = None
    layout: str = "plain"
    constant: bool = False

    def make(self, fw, seed, dtype, device, plain=False):
        values = np.random.default_rng(seed).uniform(self.low, self.high, self.shape)
        if self.layout == "repeated" and values.size and values.ndim:
            values = np.broadcast_to(values[:1], self.shape)
        if self.layout == "numpy":
            return values.astype(np.float32)
        dtype = self.dtype or dtype
        values = np.round(values * 128) / 128 if "float" in dtype else np.floor(values)  # exact in 16 bits
        tensor = fw.tensor(np.array(values), device=device).to(getattr(fw, dtype))
        tensor = tensor if plain or not values.ndim else _laid_out(fw, tensor, self.layout)
        return tensor.requires_grad_("float" in dtype and not self.constant)


def _laid_out(fw, tensor, layout):
    if layout == "channels last" and tensor.ndim > 2:
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "reversed":
        axes = list(range(tensor.ndim))[::-1]
        return tensor.permute(axes).contiguous().permute(axes)
    if layout == "gaps":
        return fw.stack([tensor, tensor], -1)[..., 1]
    if layout == "offset":
        return fw.cat([tensor[..., :1], tensor], -1)[..., min(1, tensor.shape[-1]) :]
    return tensor[:1].expand(tensor.shape) if layout == "repeated" and tensor.numel() else tensor


def _mapped(function, value):
    """The same nest of tuples and dicts, with `function` applied to what they hold."""
    if isinstance(value, tuple):
        return tuple(_mapped(function, part) for part in value)
    return {key: _mapped(function, part) for key, part in value.items()} if isinstance(value, dict) else function(value)


@dataclass(frozen=True)
class Case:
    """A call of a functional form, or with `inputs` of a layer. Unless it is `spoiled`, it is meant to be valid."""

    name: str
    args: tuple
    kwargs: dict = field(default_factory=dict)
    inputs: tuple | None = None
    dtype: str = "float32"
    spoiled: bool = False

    def run(self, fw, nn, device="cpu", wrap=lambda step: step, plain=False):
        """The outputs, gradients and buffers. A `plain` run has contiguous inputs and at least 32 bits."""
        dtype, made = "float32" if plain and "16" in self.dtype else self.dtype, []

        def make(value):
            if isinstance(value, Array):
                made.append(value := value.make(fw, len(made), dtype, device, plain))
            return value

        args, kwargs, inputs = _mapped(make, (self.args, self.kwargs, self.inputs))
        if inputs is None:
            function, inputs = getattr(nn.functional, self.name), args
        else:
            function, kwargs = getattr(nn, self.name)(*args, **kwargs).to(device, getattr(fw, dtype)), {}
            for _, weight in sorted(function.named_parameters()):
                bound = max(1, math.prod(weight.shape[1:])) ** -0.5
                weight.data = Array(tuple(weight.shape), -bound, bound).make(fw, len(made), dtype, device).detach()
                made.append(weight)
            made += function.buffers()
        tensors = [each for each in made if isinstance(each, fw.Tensor)]

        def step():
            outputs = flatten(function(*inputs, **kwargs))
            if tracked := [out for out in outputs if out.requires_grad]:
                slopes = [Array(tuple(out.shape), constant=True).make(fw, 99, dtype, device) for out in tracked]
                fw.autograd.backward(tracked, [slope.to(out.dtype) for slope, out in zip(slopes, tracked, strict=True)])
            return outputs

        with warnings.catch_warnings(action="ignore"):
            results = wrap(step)()
        for each in tensors:
            results.append((fw.zeros_like(each) if each.grad is None else each.grad) if each.requires_grad else each)
        return [(each.double() if each.is_floating_point() else each).detach().cpu().numpy() for each in results]

    def attempt(self, *args, **kwargs):
        """What `run` gives, or the refusal: an error that the project raised on purpose."""
        try:
            return self.run(*args, **kwargs)
        except (ValueError, TypeError, RuntimeError, IndexError, MemoryError) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if not place.line.startswith("raise") and "cannot be interpreted as an integer" not in str(error):
                raise
            return error

    def assert_close(self, found, expected):
        for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            scale = max(np.abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=0), 1)
            tolerance = TOLERANCES[self.dtype] * scale if theirs.dtype.kind == "f" else 0
            np.testing.assert_allclose(ours, theirs, 0, tolerance, err_msg=f"result {number} of {self}", strict=True)


class Draw:
    """The choices of one case. Its methods in `FAMILIES` each make a valid one.

    A `large` case has megabytes, where slicing, prefetching, Winograd's method and split sums start.
    """

    def __init__(self, random, large):
        self.random, self.large = random, large

    def one(self, *choices):
        return self.random.choice(choices)

    def flag(self):
        return self.one(False, True)

    def size(self, small, large):
        return self.random.randint(max(1, large // 4), large) if self.large else self.random.randint(1, small)

    def sizes(self, rank, low, high):
        return tuple(self.random.randint(low, high) for _ in range(rank))

    def batch(self, large=40):
        return 0 if self.random.random() < 0.03 else self.size(3, large)

    def array(self, *shape, **options):
        return Array(shape, layout=self.one(*LAYOUTS), **options)

    def maybe(self, *shape, **options):
        return self.one(None, self.array(*shape, **options))

    def image(self, rank, channels=None, unbatched=False):
        space = [self.size(9, (2500, 60, 16)[rank - 1]) for _ in range(rank)]
        batch = () if unbatched and self.random.random() < 0.15 else (self.batch(),)
        return self.array(*batch, channels or self.size(5, 40), *space)

    def convolution(self):
        rank, groups = self.one(1, 2, 2, 2, 3), self.one(1, 1, 1, 2, 3)
        given, made = self.size(self.one(4, 20), 70 // groups), self.size(self.one(4, 20), 70 // groups)
        kernel, stride, padding, dilation = (self.sizes(rank, *each) for each in ((1, 3), (1, 3), (0, 2), (1, 2)))
        if self.flag():
            kernel, stride, dilation = (self.one(3, 3, 3, 1, 5 if rank < 3 else 2),) * rank, 1, 1
        if self.random.random() < 0.1:
            groups, given, made = given, 1, self.one(1, 2)
        x, bias = self.image(rank, given * groups, True), self.maybe(made * groups)
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        kind = self.one("function", "function", "transposed", "layer")
        if kind == "transposed":
            options["padding"] = tuple(min(pad, (n - 1) // 2) for pad, n in zip(padding, x.shape[-rank:], strict=True))
            options["output_padding"] = 0 if stride == 1 else tuple(self.random.randrange(each) for each in stride)
            return Case(f"conv_transpose{rank}d", (x, self.array(given * groups, made, *kernel), bias), options)
        if stride == 1:
            options["padding"] = self.one(padding, 1, "same", "valid")
        if kind == "function":
            return Case(f"conv{rank}d", (x, self.array(made * groups, given, *kernel), bias), options)
        options["padding_mode"] = self.one("zeros", "reflect", "replicate", "circular")
        return Case(f"Conv{rank}d", (given * groups, made * groups, kernel), options, (x,))

    def pooling(self):
        rank, kind = self.one(1, 2, 2, 3), self.one("max", "avg")
        x, options = self.image(rank, unbatched=True), {"return_indices": self.flag()} if kind == "max" else {}
        if self.random.random() < 0.3:
            return Case(f"adaptive_{kind}_pool{rank}d", (x, self.one(1, self.sizes(rank, 1, 11))), options)
        kernel = self.one((2,) * rank, self.sizes(rank, 1, 4))
        options |= {"stride": self.one(kernel, self.sizes(rank, 1, 3)), "ceil_mode": self.flag()}
        options["padding"] = self.one(0, tuple(self.random.randint(0, each // 2) for each in kernel))
        if kind == "max":
            # A spread window can hold nothing but margin, which crashes PyTorch.
            options["dilation"] = self.sizes(rank, 1, 2) if options["padding"] == 0 else 1
        else:
            options |= {"count_include_pad": self.flag()} | (
                {"divisor_override": self.one(None, 3)} if rank > 1 else {}
            )
        return Case(f"{kind}_pool{rank}d", (x, kernel), options)

    def normalization(self):
        rank, groups = self.one(1, 2, 3), self.one(1, 2, 3)
        x = self.image(rank, groups * self.size(3, 20))
        channels, last, eps = x.shape[1], x.shape[-self.one(1, 1, 2) :], {"eps": self.one(0.01, 0.1)}
        affine = self.maybe(channels), self.maybe(channels)
        tracked = tuple(Array((channels,), low, 2, layout=self.one("plain", "gaps"), constant=True) for low in (-1, 1))
        options = {"affine": self.flag(), "track_running_stats": self.flag(), "momentum": self.one(0.3, None)}
        return self.one(
            Case("batch_norm", (x, *tracked, *affine, self.flag(), 0.2), eps),
            Case("batch_norm", (self.array(self.size(5, 9000), channels), None, None, *affine, True), eps),
            Case("instance_norm", (x, *tracked, *affine, self.flag(), 0.2), eps),
            Case(f"{self.one('Batch', 'Instance')}Norm{rank}d", (channels,), options | eps, (x,)),
            Case("group_norm", (x, groups, *affine), eps),
            Case("layer_norm", (x, last, self.maybe(*last), self.maybe(*last)), eps),
            Case("rms_norm", (x, last, self.maybe(*last)), eps),
            Case("normalize", (x, self.one(1, 2, 3.0), self.one(0, 1, -1)), eps),
            Case("cosine_similarity", (x, self.array(*x.shape[1:]), self.one(1, -1))),
        )

    def attention(self):
        batch, heads, width = self.batch(7), self.size(3, 6), self.size(9, 70)
        queries, keys = self.size(7, 300), self.size(7, 300)
        hidden = {"high": 1.3, "low": 0, "dtype": "bool"}
        if self.flag():
            shared = self.one(heads, heads, 1)
            q, k = self.array(batch, heads, queries, width), self.array(batch, shared, keys, width)
            v, mask = (
                self.array(batch, shared, keys, self.one(width, 3)),
                self.one((queries, keys), (batch, 1, 1, keys)),
            )
            mask = self.one(None, None, self.array(*mask), self.array(*mask, low=0.7, high=2, dtype="bool"))
            options = {
                "is_causal": mask is None and self.flag(),
                "scale": self.one(None, 0.4),
                "enable_gqa": self.flag(),
            }
            return Case("scaled_dot_product_attention", (q, k, v, mask), options)
        first, width, batch = self.flag(), heads * width, max(batch, 1)
        q, k = (self.array(*((batch, n) if first else (n, batch)), width) for n in (queries, keys))
        if self.flag():
            options = {"batch_first": first, "norm_first": self.flag(), "bias": self.flag(), "layer_norm_eps": 0.1}
            args = width, heads, self.size(9, 300), 0.0, "gelu"
            encoder = Case("TransformerEncoderLayer", args, options, (q, self.maybe(queries, queries)))
            return self.one(encoder, Case("TransformerDecoderLayer", args, options, (q, k)))
        options = {"batch_first": first, "bias": self.flag(), "add_bias_kv": self.flag(), "add_zero_attn": True}
        masks = self.maybe(batch, keys, **hidden), self.flag(), self.maybe(batch * heads, queries, keys, **hidden)
        return Case("MultiheadAttention", (width, heads), options, (q, k, k, *masks))

    def recurrence(self):
        kind, given, hidden = self.one("RNN", "GRU", "LSTM", "LSTM"), self.size(9, 300), self.size(20, 530)
        batch = self.one((self.batch(70),), (self.size(3, 70),), (self.size(3, 9),), ())
        if self.random.random() < 0.2:
            state = self.array(*batch, hidden)
            inputs = self.array(*batch, given), self.one(None, (state, state) if kind == "LSTM" else state)
            return Case(f"{kind}Cell", (given, hidden, self.flag()), {}, inputs)
        depth, both, first, steps = self.one(1, 1, 2), self.flag(), self.flag(), self.size(5, 30)
        options = {"bias": self.flag(), "batch_first": first, "bidirectional": both}
        if kind == "LSTM" and self.random.random() < 0.15:
            options["proj_size"] = hidden // 2
        h, c = (self.array(depth * (1 + both), *batch, size) for size in (options.get("proj_size") or hidden, hidden))
        x = self.array(*((*batch, steps) if first else (steps, *batch)), given)
        return Case(kind, (given, hidden, depth), options, (x, self.one(None, (h, c) if kind == "LSTM" else h)))

    def affine(self):
        rows, width, leading = self.size(20, 3000), self.size(20, 500), (self.batch(), self.size(4, 90))
        indices = self.array(*leading[self.one(0, 0, 1, 2) :], low=0, high=rows, dtype=self.one("int64", "int32"))
        options = {"padding_idx": self.one(None, 0, -1), "scale_grad_by_freq": self.flag()}
        return self.one(
            Case(
                "linear", (self.array(*leading[self.one(0, 1, 2) :], width), self.array(rows, width), self.maybe(rows))
            ),
            Case("embedding", (indices, self.array(rows, width)), options),
            Case("Embedding", (rows, width), options | {"max_norm": self.one(None, 0.3)}, (indices,)),
            Case("one_hot", (replace(indices, dtype="int64"), self.one(-1, rows))),
        )

    def loss(self):
        space = self.one((), (), self.sizes(2, 1, 4))
        batch, classes, options = self.batch(900), self.size(20, 1100), {"reduction": self.one("mean", "sum", "none")}
        x, y = (self.array(batch, classes, *space, low=-4, high=4) for _ in range(2))
        chances, labels = replace(y, low=0.05, high=0.95), self.array(batch, *space, low=0, high=classes, dtype="int64")
        weight = self.maybe(classes, low=0.5, high=2, constant=True)
        each, ignored = self.maybe(x.shape[-1], low=0.5, high=2, constant=True), {"ignore_index": self.one(-100, 0)}
        smooth = options | {"label_smoothing": self.one(0.0, 0.0, 0.2)}
        return self.one(
            *[Case("cross_entropy", (x, labels, weight), smooth | ignored)] * 3,
            Case("cross_entropy", (x, chances, weight), smooth),
            Case("nll_loss", (x, labels, weight), options | ignored),
            Case(self.one("l1_loss", "mse_loss"), (x, y), options),
            Case("huber_loss", (x, y), options | {"delta": 2.0}),
            Case("smooth_l1_loss", (x, y), options | {"beta": 0.5}),
            Case("kl_div", (x, chances), options | {"log_target": self.flag()}),
            Case("binary_cross_entropy", (chances, chances, each), options),
            Case("BCEWithLogitsLoss", (each,), options | {"pos_weight": each}, (x, chances)),
        )

    def resampling(self):
        rank = self.one(1, 2, 2, 3)
        x = self.image(rank, self.size(4, 12))
        mode = self.one(
            "nearest", "nearest-exact", "area", *[["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
        )
        options = {"mode": mode, "align_corners": self.flag() if "linear" in mode or "cubic" in mode else None}
        size = tuple(self.random.randint(1, 2 * each + 2) for each in x.shape[2:])
        factor = self.one(2, 3, 1.5, 1.1, 0.7)
        if "nearest" in mode:  # Where steps are rounded, PyTorch's kernels differ from each other.
            size, factor = tuple(2 ** each.bit_length() // 2 for each in size), self.one(2, 3, 0.5, 0.8)
        options |= self.one({"size": size}, {"scale_factor": factor})
        border, r = self.one("constant", "reflect", "replicate", "circular"), self.one(1, 2, 3)
        batch, height, width = self.size(3, 200), self.size(4, 40), self.size(4, 40)
        return self.one(
            *[Case("interpolate", (x,), options)] * 4,
            *[Case("pad", (x, self.sizes(2 * rank, -1, 3), border, self.one(0, 1.5) * (border == "constant")))] * 2,
            Case("pixel_shuffle", (self.array(batch, 2 * r * r, height, width), r)),
            Case("pixel_unshuffle", (self.array(batch, height * r, width * r), r)),
        )

    def activation(self):
        x = replace(self.image(self.one(1, 2)), low=-7, high=7)
        plain = "gelu hardsigmoid hardswish logsigmoid mish relu relu6 selu sigmoid silu tanh".split()
        return self.one(
            Case(self.one(*plain), (x,)),
            Case(self.one("elu", "leaky_relu", "softplus", "hardtanh"), (x, 0.5)),
            *[Case(self.one("softmax", "log_softmax", "glu"), (x, self.one(0, 1, -1)))] * 2,
            Case(self.one("Softmax", "Flatten"), (1,), {}, (x,)),
            Case("prelu", (x, self.array(self.one(1, x.shape[1])))),
            Case(self.one("dropout", "dropout2d"), (x, self.one(0.0, 1.0))),
        )

    def spoil(self, case):
        """Make one tensor or number of a case wrong or extreme."""
        parts, values = (case.args, case.kwargs, case.inputs), []
        _mapped(values.append, parts)
        arrays = [at for at, value in enumerate(values) if isinstance(value, Array)]
        numbers = [at for at, value in enumerate(values) if type(value) in (int, float)]
        at = self.one(*self.one(arrays, numbers or arrays))
        values[at] = self.spoil_array(values[at]) if at in arrays else self.one(*ODD_NUMBERS)
        args, kwargs, inputs = _mapped(lambda _: values.pop(0), parts)
        return replace(case, args=args, kwargs=kwargs, inputs=inputs, spoiled=True)

    def spoil_array(self, array):
        shape, axis = array.shape, self.random.randrange(len(array.shape) or 1)
        resized = [(*shape[:axis], size, *shape[axis + 1 :]) for size in (0, 1, sum(shape[axis : axis + 1]) + 1)]
        return self.one(
            *(replace(array, shape=each) for each in (*resized, shape[1:], (1, *shape), (*shape, 2), ())),
            *[replace(array, dtype=self.one("bool", "uint8", "int32", "int64", "float16", "float64"))] * 2,
            replace(array, low=-3, high=array.high + 3),
            replace(array, layout="numpy"),
        )


FAMILIES = "convolution pooling normalization attention recurrence affine loss resampling activation".split()


def make_case(random, large, families=FAMILIES):
    draw = Draw(random, large)
    dtype = draw.one(*["float32"] * (12 if large else 4), "float64", "float64", "float16", "bfloat16")
    case = replace(getattr(draw, draw.one(*families))(), dtype=dtype)
    return draw.spoil(case) if not large and random.random() < 0.4 else case


def cases(large=False):
    return st.randoms(use_true_random=True).map(lambda random: make_case(random, large))
