"""Reductions of several steps, which eager code runs as one. Like the plain ones, they keep reduced axes as size 1."""

import math

from framework.devices import Layout
from framework.dim import larger
from framework.dtypes import int64
from framework.math.arithmetic import Abs, Exp, Log, Sqrt, Where
from framework.math.copies import CastCopy, Set
from framework.math.indexing import Gather
from framework.math.normalization import typed_like, widened
from framework.math.operand import Operand, detach
from framework.math.pointwise import broadcast_shapes
from framework.math.records import composite
from framework.math.reductions import Max, Min, Sum
from framework.math.views import Expand


def _count(x: Operand | Layout, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _power(x: Operand, exponent: float) -> Operand:
    """A power of non-negative numbers whose slope at zero counts as zero, though it may be infinite."""
    zero = x == 0
    safe = Where(zero, 1, x)
    return Where(zero, 0 if exponent > 0 else math.inf, Sqrt(safe) if exponent == 0.5 else safe**exponent)


@composite
def CountNonzero(in1: Operand, *, axes: tuple[int, ...]) -> Operand:
    """Count the elements that are not zero."""
    return Sum(CastCopy(in1 != 0, int64), axes)


@composite
def LogSumExp(in1: Operand, *, axes: tuple[int, ...]) -> Operand:
    """Compute the logarithm of the sum of exponentials without overflow."""
    x = widened("LogSumExp", in1)
    top = detach(Max(x, axes) if _count(x, axes) else Sum(x, axes))
    top = Where(Abs(top) == math.inf, 0, top)
    return typed_like(Log(Sum(Exp(x - top), axes)) + top, in1.dtype)


@composite
def Mean(in1: Operand, *, axes: tuple[int, ...]) -> Operand:
    """Average the elements."""
    return typed_like(Sum(widened("Mean", in1), axes) / _count(in1, axes), in1.dtype)


@composite
def SearchSorted(in1: Operand, in2: Operand, *, right: bool) -> Operand:
    """Count the elements of each sorted row of in1 that are below (with `right`, not above) each element of in2."""
    rows = in2.shape[:-1]
    if not in1.ndim or in1.ndim != in2.ndim or broadcast_shapes("SearchSorted", in1.shape[:-1], rows) != rows:
        raise RuntimeError(f"SearchSorted cannot match rows of {tuple(in1.shape)} with those of {tuple(in2.shape)}")
    axis, length = in1.ndim - 1, in1.shape[-1]
    below = Set(0, in2.shape, int64, in2.device)
    for bit in reversed(range(length.bit_length())):  # a binary search that settles one bit of the count at a time
        trial = below + (1 << bit)
        probe = Gather(in1, trial - 1, axis)
        is_nan = probe != probe  # which sorts last
        beyond = (probe > in2) | (is_nan & (in2 == in2)) if right else (probe >= in2) | is_nan
        below = Where(beyond | (trial > length), below, trial)
    return below


@composite
def Variance(in1: Operand, *, axes: tuple[int, ...], correction: float, root: bool) -> Operand:
    """Sum the squared distances from the mean and divide by count - correction; with `root`, take the square root."""
    x, count = widened("Variance", in1), _count(in1, axes)
    centred = x - Sum(x, axes) / count
    variance = Sum(centred * centred, axes) / larger(count - correction, 0)
    return typed_like(_power(variance, 0.5) if root else variance, in1.dtype)


@composite
def VectorNorm(in1: Operand, *, axes: tuple[int, ...], order: float) -> Operand:
    """Compute the norm of the given order. Its gradient at zero is zero."""
    x = widened("VectorNorm", in1)
    if order == 2:
        norm = _power(Sum(x * x, axes), 0.5)
    elif order == 1:
        norm = Sum(Abs(x), axes)
    elif order == 0:
        norm = CountNonzero(x, axes=axes)
    elif math.isinf(order):
        norm = (Max if order > 0 else Min)(Abs(x), axes)
    else:
        norm = _power(Sum(_power(Abs(x), order), axes), 1 / order)
    return typed_like(norm, in1.dtype)


def _variance_gradient(
    g: Operand, in1: Operand, out: Operand, axes: tuple[int, ...], correction: float, root: bool
) -> Operand:
    scale = Where(out == 0, 0, g / Where(out == 0, 1, out)) if root else 2 * g
    return scale * (in1 - Mean(in1, axes)) / max(_count(in1, axes) - correction, 0)


CountNonzero.differentiable = SearchSorted.differentiable = False
LogSumExp.differentiate(lambda g, in1, out: g * Exp(in1 - out))
Mean.differentiate(lambda g, layouts, axes: Expand(g / _count(layouts[0], axes), layouts[0].shape))
Variance.differentiate(_variance_gradient)
