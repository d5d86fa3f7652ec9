"""BLAS's functions. Scalars come first, and a result is new: on Blobs, give the same Blob as `out` to work in place."""

from __future__ import annotations

from math import inf, prod
from typing import Any

from framework.dtypes import bool_
from framework.math.arithmetic import Abs, Sqrt, Square, Where
from framework.math.normalization import typed_like, widened
from framework.math.operand import Operand, detach
from framework.math.products import Contract, MatMul, check_same_type
from framework.math.records import composite
from framework.math.reductions import ArgMax, ArgMin, Max, Sum
from framework.math.views import Reshape, reshape, squeeze, unsqueeze


def _flat(x: Operand) -> Any:
    return reshape(x, (prod(x.shape),))


def _check_shape(name: str, argument: str, x: Operand, wanted: tuple[int, ...]) -> None:
    if x.shape != wanted:
        raise RuntimeError(f"{name} expects {argument} of shape {tuple(wanted)}, got {tuple(x.shape)}")


def _check_rank(name: str, fits: bool, wanted: str, *operands: Operand) -> None:
    if not fits:
        raise RuntimeError(f"{name} expects {wanted}, got {' and '.join(str(tuple(x.shape)) for x in operands)}")


def _blend(name: str, alpha: Operand, product: Operand, beta: Operand, addend: Operand | None) -> Any:
    """alpha * product + beta * addend. As in BLAS, at a beta of 0 the addend may hold anything."""
    if product.dtype is bool_:
        raise RuntimeError(f"{name} is not defined for bool tensors; convert them with .to()")
    if addend is None:
        return alpha * product
    check_same_type(name, product, addend)
    _check_shape(name, "an addend", addend, product.shape)
    return alpha * product + beta * Where((beta == 0) & ~(Abs(addend) < inf), 0, addend)


@composite
def Amax(x: Operand) -> Any:
    """Find the row-major index of the first element of the largest magnitude."""
    return Reshape(ArgMax(Abs(_flat(x)), 0), ())


@composite
def Amin(x: Operand) -> Any:
    """Find the row-major index of the first element of the smallest magnitude."""
    return Reshape(ArgMin(Abs(_flat(x)), 0), ())


@composite
def Asum(x: Operand) -> Any:
    """Add up the magnitudes of all elements."""
    return Reshape(Sum(Abs(x)), ())


@composite
def Axpy(alpha: Operand, x: Operand, y: Operand) -> Any:
    """Take alpha * x + y."""
    check_same_type("Axpy", x, y)
    _check_shape("Axpy", "y", y, x.shape)
    return alpha * x + y


@composite
def DGMM(A: Operand, x: Operand, *, side_right: bool = True) -> Any:
    """Take A @ diag(x), or diag(x) @ A."""
    check_same_type("DGMM", A, x)
    _check_rank("DGMM", A.ndim == 2, "a matrix", A)
    _check_shape("DGMM", "x", x, (A.shape[side_right],))
    return A * (x if side_right else unsqueeze(x, 1))


@composite
def Dot(x: Operand, y: Operand) -> Any:
    """Add up the products of the elements of x and y."""
    _check_shape("Dot", "y", y, x.shape)
    return Reshape(Contract(x, y), ())


@composite
def GEMM(alpha: Operand, beta: Operand, A: Operand, B: Operand, C: Operand | None = None) -> Any:
    """Take alpha * A @ B + beta * C. To transpose a matrix, give a transposed view of it."""
    _check_rank("GEMM", A.ndim == B.ndim == 2, "two matrices", A, B)
    return _blend("GEMM", alpha, MatMul(A, B), beta, C)


@composite
def GEMMBatched(alpha: Operand, beta: Operand, A: Operand, B: Operand, C: Operand | None = None) -> Any:
    """Take GEMM of each matrix of a batch. The axes before the last two broadcast between A and B."""
    return _blend("GEMMBatched", alpha, MatMul(A, B), beta, C)


@composite
def GEMV(alpha: Operand, beta: Operand, A: Operand, x: Operand, y: Operand | None = None) -> Any:
    """Take alpha * A @ x + beta * y."""
    _check_rank("GEMV", A.ndim == 2, "a matrix", A)
    _check_shape("GEMV", "x", x, A.shape[1:])
    return _blend("GEMV", alpha, squeeze(MatMul(A, unsqueeze(x, 1)), 1), beta, y)


@composite
def Nrm2(x: Operand) -> Any:
    """Take the Euclidean norm of all elements, even where their squares overflow. Its gradient at zero is zero."""
    wide = widened("Nrm2", x)
    peak = Max(Abs(detach(wide))) if prod(x.shape) else Sum(detach(wide))
    unit = Where((peak > 0) & (peak < inf), peak, 1)
    total = Sum(Square(wide / unit))
    return typed_like(Reshape(Where(total == 0, 0, unit * Sqrt(Where(total == 0, 1, total))), ()), x.dtype)


@composite
def Scale(alpha: Operand, x: Operand) -> Any:
    """Take alpha * x."""
    return alpha * x


Amax.differentiable = Amin.differentiable = False
