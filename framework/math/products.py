"""Sums of products: the contraction that serves them all, and matrix products written with it."""

from __future__ import annotations

from typing import Any

from framework.devices import Layout
from framework.graph.builder import GraphBuilder, Ref
from framework.graph.layouts import contract
from framework.math.dispatch import Call
from framework.math.operand import Operand
from framework.math.pointwise import broadcast_shapes
from framework.math.records import composite, primitive
from framework.math.reductions import reduced_shape
from framework.math.views import Expand, Reshape, move_axis, squeeze, unsqueeze


def check_same_type(name: str, *operands: Any) -> None:
    found = list(dict.fromkeys(operand.dtype.name for operand in operands if operand is not None))
    if len(found) > 1:
        raise RuntimeError(f"{name} expects operands of the same dtype, got {' and '.join(found)}; convert with .to()")


def transposed(x: Operand) -> Any:
    return move_axis(x, -1, -2)


def with_rank(x: Operand, rank: int) -> Any:
    return x if x.ndim == rank else Reshape(x, (1,) * (rank - x.ndim) + tuple(x.shape))


@primitive
def Contract(in1: Layout, in2: Layout, *, axes: tuple[int, ...]) -> Layout:
    """Sum in1 * in2 over some axes, which stay as size 1. The operands have one rank, and broadcast."""
    check_same_type("Contract", in1, in2)
    if len(in1.shape) != len(in2.shape):
        raise RuntimeError(f"Contract expects operands of one rank, got shapes {in1.shape} and {in2.shape}")
    shape = broadcast_shapes("Contract", in1.shape, in2.shape)
    return Layout(in1.ctx, in1.dtype, reduced_shape(in1.view(shape, [0] * len(shape)), axes))


@composite
def Linear(x: Operand, weight: Operand, bias: Operand | None) -> Any:
    """Take x @ weight.T + bias."""
    check_same_type("Linear", x, weight, bias)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        hint = "; flatten it first" if x.ndim > 2 else ""
        raise RuntimeError(f"Linear expects {weight.shape[-1]} input features, got shape {tuple(x.shape)}{hint}")
    result = squeeze(Contract(unsqueeze(x, x.ndim - 1), with_rank(weight, x.ndim + 1), (x.ndim,)), x.ndim)
    return result if bias is None else result + bias


@composite
def MatMul(in1: Operand, in2: Operand) -> Any:
    """Multiply matrices. The axes before the last two broadcast."""
    check_same_type("MatMul", in1, in2)
    if min(in1.ndim, in2.ndim) < 2 or in1.shape[-1] != in2.shape[-2]:
        raise RuntimeError(
            f"shapes {tuple(in1.shape)} and {tuple(in2.shape)} cannot be multiplied: the inner sizes differ"
        )
    broadcast_shapes("MatMul", in1.shape[:-2], in2.shape[:-2])
    rank = max(in1.ndim, in2.ndim)
    left, right = unsqueeze(with_rank(in1, rank), rank), unsqueeze(with_rank(in2, rank), rank - 2)
    return squeeze(Contract(left, right, (rank - 1,)), rank - 1)


@Contract.lowers
def _lower_contract(graph: GraphBuilder, call: Call, a: Ref, b: Ref) -> Ref:
    shape = broadcast_shapes("Contract", a.shape, b.shape)
    return graph.convert(contract(graph, a.broadcast(shape), b.broadcast(shape), call.attributes[0]), a.dtype)


def _factor_gradient(g: Operand, other: Operand, own: tuple[int, ...]) -> Any:
    """Sums over all that the operand was broadcast along, inside the one contraction."""
    full = broadcast_shapes("Contract", g.shape, other.shape, own)
    axes = tuple([axis for axis, size in enumerate(own) if size == 1 and full[axis] != 1])
    return Expand(Contract(g, other, axes), own)


def _matmul_gradient(g: Operand, other: Operand, own: tuple[int, ...], left: bool) -> Any:
    rank = g.ndim
    other = unsqueeze(with_rank(other, rank), rank - 2 if left else rank)
    padded = (1,) * (rank - len(own)) + own
    wanted = (*padded, 1) if left else (*padded[:-2], 1, *padded[-2:])
    return Reshape(_factor_gradient(unsqueeze(g, rank - 1), other, wanted), own)


def weight_gradient(g: Operand, x: Operand) -> Any:
    """That of Linear's weight."""
    leading = tuple(range(x.ndim - 1))
    return squeeze(Contract(unsqueeze(g, g.ndim), unsqueeze(x, x.ndim - 1), leading), *leading)


Contract.differentiate(
    (
        lambda g, in2, layouts: _factor_gradient(g, in2, layouts[0].shape),
        lambda g, in1, layouts: _factor_gradient(g, in1, layouts[1].shape),
    )
)
Linear.differentiate((lambda g, weight: Linear(g, transposed(weight), None), weight_gradient, lambda g: g))
MatMul.differentiate(
    (
        lambda g, in2, layouts: _matmul_gradient(g, in2, layouts[0].shape, left=True),
        lambda g, in1, layouts: _matmul_gradient(g, in1, layouts[1].shape, left=False),
    )
)
