"""Matrix products, `einsum`, and what is built on them."""

from __future__ import annotations

import math
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from framework import math as M
from framework.dim import broadcast_sizes
from framework.math.records import Composite
from framework.tensors.arguments import Number, Out, axis_of, ints, unpacked
from framework.tensors.in_place import store
from framework.tensors.reductions import vector_norm
from framework.tensors.views import diagonal, squeeze, unsqueeze

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = ["addmm", "baddbmm", "bmm", "cdist", "dot", "einsum", "matmul", "mm", "mv", "outer", "tensordot"]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")

Label = str | int  # a letter, or for a dim under the ellipsis its (negative) place from the ellipsis's end


def _check_ranks(function: str, left: Tensor, right: Tensor, ranks: tuple[int, int]) -> None:
    if (left.ndim, right.ndim) != ranks:
        raise RuntimeError(
            f"{function} takes tensors of {ranks[0]} and {ranks[1]} dims, "
            f"got shapes {tuple(left.shape)} and {tuple(right.shape)}; matmul takes any"
        )


def _added_to(product: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def function(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
        """beta * input + alpha * (mat1 @ mat2). With a beta of zero, not even a NaN in `input` counts."""
        result = product(mat1, mat2) if alpha == 1 else product(mat1, mat2) * alpha
        return result if beta == 0 else result.add(input.expand_as(result), alpha=beta)

    return function


def _labels(term: str, rank: int) -> list[Label]:
    """A label for each of `rank` dims, from one term of an equation."""
    parts = _TERM.fullmatch(term)
    if parts is None:
        raise RuntimeError(f"an einsum term is letters and at most one '...', got {term!r}")
    before, ellipsis, after = parts.groups()
    unnamed = rank - len(before) - len(after)
    if unnamed < 0 or (unnamed and not ellipsis):
        raise RuntimeError(f"the einsum term {term!r} does not fit an operand with {rank} dims")
    return [*before, *range(-unnamed, 0), *after]


def _output_labels(term: str | None, inputs: list[list[Label]]) -> list[Label]:
    counts = Counter(label for labels in inputs for label in labels)
    unnamed = sum(isinstance(label, int) for label in counts)
    if term is None:
        term = "..." + "".join(sorted(label for label in counts if isinstance(label, str) and counts[label] == 1))
    labels = _labels(term, len(term) - 3 + unnamed if "..." in term else len(term))
    if len(set(labels)) < len(labels) or not set(labels) <= set(counts):
        raise RuntimeError(f"the einsum output {term!r} must use letters of the inputs, each at most once")
    return labels


def _aligned(operand: Tensor, labels: list[Label], order: list[Label]) -> Tensor:
    """View an operand with one axis for each label of `order`; those that it lacks have size 1."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        if operand.shape[first] != operand.shape[second]:
            raise RuntimeError(f"einsum repeats {repeated[0]!r} over dims of different sizes in {tuple(operand.shape)}")
        operand = diagonal(operand, 0, first, second)
        labels = [label for axis, label in enumerate(labels) if axis not in (first, second)] + [repeated[0]]
    sizes = dict(zip(labels, operand.shape, strict=True))
    ordered = M.Permute(operand, tuple(labels.index(label) for label in order if label in sizes))
    return M.Reshape(ordered, tuple(sizes.get(label, 1) for label in order))


def _distances(in1: Tensor, in2: Tensor, *, order: float) -> Tensor:
    return vector_norm(in1 - in2, order, -1, True)


def _distance_gradient(g: Tensor, in1: Tensor, in2: Tensor, out: Tensor, order: float) -> Tensor:
    gaps = in1 - in2
    if order in (0, 1, math.inf):
        return g * M.Sign(gaps) * (M.Abs(gaps) == out if order > 1 else order)
    scale = M.Where(out == 0, 1, out)
    if order == 2:
        return gaps * (g / scale)
    return g * M.Sign(gaps) * M.Where(gaps == 0, 1, M.Abs(gaps) / scale) ** (order - 1)


# One node, so that neither pass stores the differences of all the pairs.
_Distances = Composite(_distances, "Distances")
_Distances.differentiate(
    (_distance_gradient, lambda g, in1, in2, out, order: _distance_gradient(g, in2, in1, out, order))
)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two batches of matrices, pair by pair."""
    _check_ranks("bmm", input, mat2, (3, 3))
    if input.shape[0] != mat2.shape[0]:
        raise RuntimeError(f"bmm needs batches of one size, got {len(input)} and {len(mat2)}; matmul broadcasts")
    return M.MatMul(input, mat2)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance from each row of `x1` to each row of `x2`."""
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or p < 0:
        raise RuntimeError(f"cdist needs rows of one length and p >= 0, got {tuple(x1.shape)}, {tuple(x2.shape)}, {p}")
    return squeeze(_Distances(unsqueeze(x1, -2), unsqueeze(x2, -3), float(p)), -1)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    _check_ranks("dot", input, tensor, (1, 1))
    return matmul(input, tensor)


def einsum(equation: str, *operands: Any) -> Tensor:
    """Multiply operands and sum over the letters that the output lacks, contracting from left to right."""
    tensors = unpacked("einsum", operands)
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(tensors):
        raise RuntimeError(f"the equation {equation!r} has {len(terms)} terms, but einsum got {len(tensors)} operands")
    inputs = [_labels(term, each.ndim) for term, each in zip(terms, tensors, strict=True)]
    output = _output_labels(right if arrow else None, inputs)
    order = list(dict.fromkeys([*output, *(label for labels in inputs for label in labels)]))
    result, *others = (_aligned(each, labels, order) for each, labels in zip(tensors, inputs, strict=True))
    for axis, label in enumerate(order):
        if len(sizes := broadcast_sizes([each.shape[axis] for each in (result, *others)])) > 1:
            raise RuntimeError(f"in {equation!r}, {label if isinstance(label, str) else '...'!r} has sizes {sizes}")
    summed = range(len(output), len(order))
    if summed and not others:
        result = result.sum(tuple(summed), keepdim=True)
    for position, other in enumerate(others):
        done = tuple(axis for axis in summed if all(later.shape[axis] == 1 for later in others[position + 1 :]))
        result = M.Contract(result, other, done) if done else result * other
    return M.Reshape(result, result.blob.layout.shape[: len(output)])


def matmul(input: Tensor, other: Tensor, *, out: Out = None) -> Tensor:
    """The matrix product. Leading dims broadcast; a vector counts as a row on the left and a column on the right."""
    if out is not None:
        return store(out, matmul(input, other))
    if not isinstance(input, M.Operand) or not isinstance(other, M.Operand):
        raise TypeError(f"matmul takes two tensors, got {type(input).__name__} and {type(other).__name__}")
    left, right = input.blob.layout.shape, other.blob.layout.shape
    if len(left) > 1 and len(right) > 1:
        return M.MatMul(input, other)
    if not left or not right:
        raise RuntimeError(f"matmul cannot take a 0-d tensor, got shapes {left} and {right}; use *")
    if len(right) == 1:
        return squeeze(matmul(input, unsqueeze(other, 1)), -1)
    return squeeze(M.MatMul(unsqueeze(input, 0), other), -2)


def mm(input: Tensor, mat2: Tensor, *, out: Out = None) -> Tensor:
    """The product of two matrices."""
    _check_ranks("mm", input, mat2, (2, 2))
    return matmul(input, mat2, out=out)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    _check_ranks("mv", input, vec, (2, 1))
    return matmul(input, vec)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The product of each element of one vector with each of another."""
    _check_ranks("outer", input, vec2, (1, 1))
    return unsqueeze(input, 1) * vec2


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Contract the last `dims` dims of `a` with the first of `b`, or two lists of dims with each other."""
    if isinstance(dims, int) and not 0 <= dims <= min(a.ndim, b.ndim):
        raise RuntimeError(f"tensordot cannot contract {dims} dims of shapes {tuple(a.shape)} and {tuple(b.shape)}")
    first, second = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    left, right = list(string.ascii_letters[: a.ndim]), list(string.ascii_letters[a.ndim :][: b.ndim])
    for dim_a, dim_b in zip(ints((first,)), ints((second,)), strict=True):
        right[axis_of(dim_b, b.ndim)] = left[axis_of(dim_a, a.ndim)]
    free = [label for label in left + right if (left + right).count(label) == 1]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(free)}", a, b)


addmm = _added_to(mm)
baddbmm = _added_to(bmm)
