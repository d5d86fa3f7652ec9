"""Arguments for every math function, with what NumPy makes of them. They can be put on any device."""

import math
from dataclasses import dataclass

import numpy as np

import framework as fw
from framework import math as M
from tests.math import references as ref

_random = np.random.default_rng(0)


@dataclass
class Sample:
    """`reference` takes the operands and attributes, and gives the leading results, or the operands that change."""

    name: str
    reference: object
    operands: tuple
    attributes: dict

    @property
    def function(self):
        return getattr(M, self.name)

    def tensors(self, device, dtype=fw.float32):
        """Fresh operands. Floats are given in `dtype`."""

        def convert(x):
            if not isinstance(x, np.ndarray):
                return x
            return fw.tensor(x, dtype=dtype if x.dtype.kind == "f" else None, device=device)

        return [convert(x) for x in self.operands]

    def attributes_on(self, device):
        return self.attributes | ({"device": fw.device(device)} if "device" in self.function.attributes else {})

    def call(self, operands, device):
        """The results as a tuple, which is empty for a function that works in place."""
        results = self.function(*([operands] if self.function.variadic else operands), **self.attributes_on(device))
        return () if results is None else results if isinstance(results, tuple) else (results,)

    def expected(self):
        with np.errstate(all="ignore"):
            found = self.reference(*self.operands, **self.attributes)
        return found if isinstance(found, tuple) else (found,)


SAMPLES = []


def add(name, reference, *operands, **attributes):
    SAMPLES.append(Sample(name, reference, operands, attributes))


def real(*shape, low=-2.0, high=2.0):
    """Numbers that float32 holds exactly, so that one reference serves both precisions."""
    return np.asarray(_random.uniform(low, high, shape), np.float32).astype(float)


def positive(*shape):
    return real(*shape, low=0.3, high=2.5)


def fraction(*shape):
    return real(*shape, low=0.1, high=0.9)


def whole(*shape, low=0, high):
    return _random.integers(low, high, shape)


def _gelu_tanh(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _by_diagonal(A, x, side_right):
    return A @ np.diag(x) if side_right else np.diag(x) @ A


def _blended(alpha, beta, A, B, C):
    return alpha * (A @ B) + beta * ref.optional(C)


def _kept(reduce):
    return lambda x, axes: reduce(x, axes, keepdims=True)


# Elementwise functions of one operand: the reference, and numbers inside its domain.
UNARY = {
    "Abs": (np.abs, real),
    "Acos": (np.arccos, fraction),
    "Acosh": (np.arccosh, lambda *shape: 1 + positive(*shape)),
    "Asin": (np.arcsin, fraction),
    "Asinh": (np.arcsinh, real),
    "Atan": (np.arctan, real),
    "Atanh": (np.arctanh, fraction),
    "BitwiseNot": (np.invert, lambda *shape: whole(*shape, low=-9, high=9)),
    "Ceil": (np.ceil, real),
    "Cos": (np.cos, real),
    "Cosh": (np.cosh, real),
    "Erf": (ref.erf, real),
    "Exp": (np.exp, real),
    "Expm1": (np.expm1, real),
    "Floor": (np.floor, real),
    "GELU": (lambda x: x / 2 * (1 + ref.erf(x / math.sqrt(2))), real),
    "GELUTanh": (_gelu_tanh, real),
    "Log": (np.log, positive),
    "Log10": (np.log10, positive),
    "Log1p": (np.log1p, positive),
    "Log2": (np.log2, positive),
    "Neg": (np.negative, real),
    "ReLU": (lambda x: np.maximum(x, 0), real),
    "Round": (lambda x: np.trunc(x) + np.sign(x) * (abs(x - np.trunc(x)) >= 0.5), real),
    "RoundE": (np.rint, real),
    "Rsqrt": (lambda x: 1 / np.sqrt(x), positive),
    "Sigmoid": (ref.sigmoid, real),
    "Sign": (lambda x: (x > 0) * 1.0 - (x < 0), real),
    "SiLU": (lambda x: x * ref.sigmoid(x), real),
    "Sin": (np.sin, real),
    "Sinh": (np.sinh, real),
    "SoftPlus": (lambda x: np.logaddexp(0, x), real),
    "SoftSign": (lambda x: x / (1 + abs(x)), real),
    "Sqrt": (np.sqrt, positive),
    "Square": (np.square, real),
    "Tan": (np.tan, fraction),
    "Tanh": (np.tanh, real),
    "Trunc": (np.trunc, real),
}
BINARY = {
    "Add": (np.add, real),
    "Atan2": (np.arctan2, real),
    "BinaryCrossEntropy": (lambda p, y: -y * np.log(p).clip(-100) - (1 - y) * np.log1p(-p).clip(-100), fraction),
    "ClampMax": (np.minimum, real),
    "ClampMin": (np.maximum, real),
    "Div": (np.divide, positive),
    "EltwiseMult": (np.multiply, real),
    "ELU": (lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)), real),
    "FloorDiv": (np.floor_divide, real),
    "Fmod": (np.fmod, real),
    "LeakyReLU": (lambda x, slope: np.where(x > 0, x, slope * x), real),
    "LogAddExp": (np.logaddexp, real),
    "Maximum": (np.maximum, real),
    "Minimum": (np.minimum, real),
    "Pow": (np.power, positive),
    "ReLUBackward": (lambda g, x: g * (x > 0), real),
    "Remainder": (np.remainder, real),
    "Sub": (np.subtract, real),
    "TruncDiv": (lambda a, b: np.trunc(a / b), real),
}
COMPARISONS = {"EQ": np.equal, "GE": np.greater_equal, "GT": np.greater, "LE": np.less_equal, "LT": np.less}
COMPARISONS["NE"] = np.not_equal
BITWISE = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}
SHIFTS = {"ShiftLeft": np.left_shift, "ShiftRight": np.right_shift}

for _name, (_reference, _make) in UNARY.items():
    add(_name, _reference, _make(2, 5))
for _name, (_reference, _make) in BINARY.items():
    add(_name, _reference, _make(2, 5), _make(5))
for _name, _reference in COMPARISONS.items():
    add(_name, _reference, whole(4, 5, high=3) / 2, whole(5, high=3) / 2)
for _name, _reference in (BITWISE | SHIFTS).items():
    add(_name, _reference, whole(2, 5, low=-99, high=99), whole(5, high=7))

add("AddProduct", lambda a, b, c, alpha: a + alpha * b * c, real(2, 3), real(3), real(2, 1), 0.5)
add("AddQuotient", lambda a, b, c, alpha: a + alpha * b / c, real(2, 3), real(3), positive(2, 1), 0.5)
add("AddScaled", lambda a, b, alpha: a + alpha * b, real(2, 3), real(3), -1.5)
add("Clamp", np.clip, real(3, 5), -fraction(5), fraction(3, 1))
add("HardTanh", np.clip, real(3, 5), -fraction(5), fraction(3, 1))
add("Lerp", lambda a, b, weight: a + weight * (b - a), real(2, 5), real(5), fraction(2, 5))
add("Where", np.where, real(2, 5) > 0, real(5), real(2, 1))

# Making, copying and views.
add("Assign", ref.assign, real(2, 3), real(3))
add("AsStrided", ref.as_strided, real(7), shape=(3, 2), strides=(1, 2), offset=1)
add("CastCopy", lambda x, dtype: np.trunc(x) if dtype.kind in "iu" else x, real(2, 5) * 4, dtype=fw.int32)
add("Concat", lambda *pieces, axis: np.concatenate(pieces, axis), real(2, 3), real(2, 1), real(2, 2), axis=1)
add("Empty", lambda shape, dtype: np.empty(shape), shape=(3, 0), dtype=fw.float32)
add("Expand", np.broadcast_to, real(3, 1), shape=(2, 3, 2))
add("Iota", lambda count: np.arange(count), count=19)
add("Pad", ref.pad, real(2, 3), real(), widths=((1, 2), (-1, 1)))
add("Permute", lambda x, order: x.transpose(order), real(2, 3, 2), order=(1, 2, 0))
add("Reshape", lambda x, shape: x.reshape(shape), real(2, 6), shape=(3, 2, 2))
add("Set", lambda v, shape, dtype: np.full(shape, v), 2.5, shape=(2, 3), dtype=fw.float32)
add(
    "Slice",
    lambda x, axis, start, count, step: x.take(np.arange(count) * step + start, axis),
    real(2, 7),
    axis=1,
    start=5,
    count=3,
    step=-2,
)
add(
    "Split", lambda x, axis, sizes: tuple(np.split(x, np.cumsum(sizes), axis)[:-1]), real(2, 6), axis=1, sizes=(1, 3, 2)
)
add("Transform", np.copy, real(2, 3))
add("Windows", ref.windows, real(2, 9), axis=1, size=3, step=2, dilation=2)

# Reductions and scans.
for _name, _reduce in {"Max": np.max, "Mean": np.mean, "Min": np.min, "Prod": np.prod, "Sum": np.sum}.items():
    add(_name, _kept(_reduce), real(2, 3, 2), axes=(0, 2))
add("Prod", _kept(np.prod), real(3, 3) * [[1, 0, 1], [0, 1, 0], [1, 1, 1]], axes=(1,))
add("ArgMax", lambda x, axis: x.argmax(axis, keepdims=True), whole(4, 9, high=4) / 2, axis=1)
add("ArgMin", lambda x, axis: x.argmin(axis, keepdims=True), whole(9, 4, high=4) / 2, axis=0)
add("ArgSort", ref.arg_sort, whole(2, 9, high=4) / 2, axis=1, descending=True, count=None)
add("CountNonzero", lambda x, axes: (x != 0).sum(axes, keepdims=True), whole(3, 7, high=3) / 2, axes=(1,))
add("CumProd", np.cumprod, real(2, 4), axis=1)
add("CumSum", np.cumsum, real(4, 2), axis=0)
add("LogSumExp", lambda x, axes: np.log(np.exp(x).sum(axes, keepdims=True)), real(2, 5), axes=(1,))
add("RowMax", lambda x: x.max(1), real(3, 4))
add("SearchSorted", ref.search_sorted, np.arange(6.0), whole(9, high=14) / 2, right=True)
add("Variance", ref.variance, real(2, 5), axes=(1,), correction=1, root=True)
add("VectorNorm", ref.vector_norm, real(2, 5), axes=(1,), order=3)

# Indexing.
add("Gather", ref.gather, real(3, 4), whole(3, 5, high=4), axis=1)
add("Take", ref.take, real(4, 3), whole(2, 3, high=4), axis=0)
add("Scatter", ref.scatter, real(2, 4), np.array([[3, 0], [1, 2]]), real(2, 2), axis=1, mode="set")
for _mode in ("add", "max", "min"):
    add("Scatter", ref.scatter, real(3, 2), whole(5, 2, high=3), real(5, 2), axis=0, mode=_mode)
add("ScatterInto", ref.scatter, real(3, 2), whole(5, 2, high=3), real(5, 2), axis=0, mode="set")

# Products and BLAS.
add("Amax", lambda x: abs(x).argmax(), np.array([[1.0, -3, 2], [3, 0.5, -0.5]]))
add("Amin", lambda x: abs(x).argmin(), np.array([[1.0, -3, 2], [3, 0.5, -0.5]]))
add("Asum", lambda x: abs(x).sum(), real(7))
add("Axpy", lambda alpha, x, y: alpha * x + y, 0.5, real(5), real(5))
add("Contract", lambda a, b, axes: (a * b).sum(axes, keepdims=True), real(2, 3, 1), real(1, 3, 4), axes=(1,))
add("DGMM", _by_diagonal, real(2, 3), real(3), side_right=True)
add("DGMM", _by_diagonal, real(2, 3), real(2), side_right=False)
add("Dot", np.vdot, real(7), real(7))
for _name, _shapes in {
    "GEMM": [(2, 3), (3, 4), (2, 4)],
    "GEMMBatched": [(2, 2, 3), (2, 3, 2), (2, 2, 2)],
    "GEMV": [(2, 3), (3,), (2,)],
}.items():
    add(_name, _blended, 0.5, -2.0, *(real(*shape) for shape in _shapes))
add("GEMM", _blended, 2.0, 0.0, real(2, 3), real(3, 4), None)
add("Linear", lambda x, weight, bias: x @ weight.T + ref.optional(bias), real(2, 2, 3), real(4, 3), real(4))
add("MatMul", np.matmul, real(2, 1, 2, 3), real(2, 3, 2))
add("Nrm2", np.linalg.norm, real(7))
add("Scale", np.multiply, -1.5, real(5))

# Networks.
_WINDOW = {"stride": (2, 1), "padding": ((1, 0), (1, 1)), "dilation": (1, 2)}
add("Conv", ref.conv, real(2, 2, 4, 3), real(4, 1, 2, 2), real(4), **_WINDOW, groups=2)
add("ConvTranspose", ref.conv_transpose, real(2, 2, 2, 3), real(2, 2, 2, 2), real(2), **_WINDOW, groups=1, size=(4, 3))
add(
    "ConvWeightGradient",
    ref.conv_weight_gradient,
    real(2, 2, 4, 3),
    real(2, 2, 2, 3),
    **_WINDOW,
    groups=1,
    kernel=(2, 2),
)
add("MaxPool", ref.max_pool, real(1, 2, 4, 3), kernel=(2, 2), **_WINDOW)
add(
    "SumPool",
    lambda x, **window: ref.pooled(x, 0, dilation=(1,) * (x.ndim - 2), **window).sum(0),
    real(1, 2, 6),
    kernel=(3,),
    stride=(2,),
    padding=((1, 1),),
)
add("Attention", ref.attention, real(2, 3, 2), real(2, 4, 2), real(2, 4, 2), real(3, 4), 0.7, causal=True)
add("LogSoftMax", lambda x, axis: np.log(ref.softmax(x, axis)), real(3, 4), axis=0)
add("SoftMax", ref.softmax, real(3, 4), axis=1)
add(
    "SoftMaxBackward", lambda g, y, axis: y * (g - (g * y).sum(axis, keepdims=True)), real(2, 4), fraction(2, 4), axis=1
)
add("Normalize", ref.normalize, real(2, 5), real(5), real(5), fraction(), axes=(1,))
add("Normalize", ref.normalize, real(3, 2, 2), real(2, 1), real(2, 1), fraction(), axes=(0, 2))
add("NormalizeBy", ref.normalize_by, real(2, 3), real(3), positive(3), real(3), real(3), 1e-3)
add("TrackStatistics", ref.track_statistics, real(3), positive(3), real(2, 3), positive(2, 3), 0.1, 1.5)
_LABELS, _WEIGHTS = np.array([2, 0, 3]), fraction(3, 4)
for _reduction in ("mean", "sum", "none"):
    add("SoftmaxCrossEntropy", ref.softmax_cross_entropy, real(3, 4), _LABELS, ignore_index=0, reduction=_reduction)
for _target in (_LABELS, _WEIGHTS):
    add("ComputeCrossEntropy", ref.cross_entropy, fraction(3, 4), _target)
    add("SoftmaxCrossEntropyBwd", lambda p, t: p - ref.class_shares(p, t), fraction(3, 4), _target)


def _recurrent(gates, states):
    """Three times of two sequences, the second of which ends early."""
    weights = [real(2 * gates, 2) / 2, real(2 * gates, 2) / 2, real(2 * gates) / 2, real(2 * gates) / 2]
    return real(3, 2, 2), *(real(2, 2) for _ in range(states)), *weights, np.arange(3).reshape(3, 1, 1) < [[3], [2]]


add("GRU", ref.gru, *_recurrent(3, 1), reverse=True)
add("LSTM", ref.lstm, *_recurrent(4, 2), reverse=False)
add("RNN", ref.rnn, *_recurrent(1, 1), reverse=False, nonlinearity="tanh")

# Collectives, in a job of one.
add("AllGather", lambda target, source: source[None], real(1, 2, 3), real(2, 3))
add("AllReduce", lambda target, op: target, real(2, 3), op="sum")
add("Broadcast", lambda target, src: target, real(2, 3), src=0)

# Random numbers.
STATE, _DRAW = np.array([-(2**40) - 7, 2**33 + 5]), {"shape": (3, 7), "dtype": fw.float32}
add("Bernoulli", lambda state, p, shape, dtype: ref.uniform(state, shape) < p, STATE, 0.25, **_DRAW)
add("DropoutMask", lambda state, p, v, shape, dtype: (ref.uniform(state, shape) < p) * v, STATE, 0.5, 2.0, **_DRAW)
add(
    "Gaussian", lambda state, mean, std, shape, dtype: ref.gaussian(state, shape) * std + mean, STATE, 1.0, 0.5, **_DRAW
)
add("RandomBits", lambda state, shape: (ref.random_bits(state, shape) % 2**63).astype(np.int64), STATE, shape=(3, 7))
add(
    "Uniform",
    lambda state, a, b, shape, dtype: ref.uniform(state, shape, dtype.name) * (b - a) + a,
    STATE,
    -1.0,
    3.0,
    **_DRAW,
)


def _update(name, reference, states, *rates, **flags):
    """The first state is large and the others small, so that every root is of a positive number."""
    state = [positive(5) + 4, *(fraction(5) for _ in range(states - 1))]
    add(name, reference, real(5), real(5), np.array(3.0), *state, *rates, maximize=False, **flags)


_update("AdadeltaUpdate", ref.adadelta, 2, 0.5, 0.9, 1e-3, 0.1)
_update("AdagradUpdate", ref.adagrad, 1, 0.5, 0.2, 1e-3, 0.1)
_update("AdamaxUpdate", ref.adamax, 2, 0.5, 0.9, 0.99, 1e-3, 0.1)
_update("AdamUpdate", ref.adam, 3, 0.5, 0.9, 0.99, 1e-3, 0.1, decoupled=False)
_update("RMSpropUpdate", ref.rmsprop, 3, 0.5, 0.9, 1e-3, 0.8, 0.1)
_update("SGDUpdate", ref.sgd, 1, 0.5, 0.9, 0.2, 0.1, nesterov=False)
