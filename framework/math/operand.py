"""What the math layer knows of a Tensor: a Blob, a place in autograd's history, and arithmetic operators."""

# The operators name records that are made after this file is read.
# mypy: disable-error-code="has-type"

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from framework import math as M
from framework.devices import Blob, Device
from framework.dtypes import DType


def _operator(find: Callable[[], Callable[..., Any]], *, swap: bool = False) -> Callable[[Any, Any], Any]:
    call: Any = None

    def method(self: Operand, other: Any) -> Any:
        nonlocal call
        call = call or find().__call__  # type: ignore[operator]  # a bound method is quicker to call than its object
        if not isinstance(other, _OPERANDS):
            if not isinstance(other, np.ndarray):
                return NotImplemented
            other = M.upload(other, self.device)
        return call(other, self) if swap else call(self, other)

    return method


def _operators(find: Callable[[], Callable[..., Any]]) -> tuple[Callable[[Any, Any], Any], ...]:
    """An operator and its reflection."""
    return _operator(find), _operator(find, swap=True)


class Operand:
    """The base class of Tensor. Results are made without `__init__`, so all but `blob` has a default on the class."""

    result_type: ClassVar[type[Operand]]

    _requires_grad = False
    _node: Any = None  # what computed it
    _index = 0  # among that node's outputs
    _base: Any = None  # of a view
    _base_node: Any = None  # the base's node when this view's was made
    _grad: Any = None
    _hooks: Any = None  # of a leaf
    _uncounted = False  # writes through `.data`, and its views, leave the version alone

    def __init__(self, blob: Blob) -> None:
        self.blob = blob

    @property
    def shape(self) -> tuple[int, ...]:
        return self.blob.layout.shape

    @property
    def ndim(self) -> int:
        return len(self.blob.layout.shape)

    @property
    def dtype(self) -> DType:
        return self.blob.layout.dtype

    @property
    def device(self) -> Device:
        return self.blob.layout.ctx.device

    __add__, __radd__ = _operators(lambda: M.Add)
    __sub__, __rsub__ = _operators(lambda: M.Sub)
    __mul__, __rmul__ = _operators(lambda: M.EltwiseMult)
    __truediv__, __rtruediv__ = _operators(lambda: M.Div)
    __floordiv__, __rfloordiv__ = _operators(lambda: M.FloorDiv)
    __mod__, __rmod__ = _operators(lambda: M.Remainder)
    __pow__, __rpow__ = _operator(lambda: M.power), _operator(lambda: M.Pow, swap=True)
    __and__, __rand__ = _operators(lambda: M.BitwiseAnd)
    __or__, __ror__ = _operators(lambda: M.BitwiseOr)
    __xor__, __rxor__ = _operators(lambda: M.BitwiseXor)
    __lshift__, __rlshift__ = _operators(lambda: M.ShiftLeft)
    __rshift__, __rrshift__ = _operators(lambda: M.ShiftRight)
    __lt__, __gt__ = _operator(lambda: M.LT), _operator(lambda: M.GT)
    __le__, __ge__ = _operator(lambda: M.LE), _operator(lambda: M.GE)
    __eq__, __ne__ = _operator(lambda: M.EQ), _operator(lambda: M.NE)
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return M.Neg(self)

    def __invert__(self) -> Any:
        return M.BitwiseNot(self)


Operand.result_type = Operand
_OPERANDS = (Operand, float, int, Real, np.bool_)  # the abstract class is slow to test for
_new = object.__new__


def wrap(blob: Blob) -> Any:
    """A Tensor with no history."""
    result = _new(Operand.result_type)
    result.blob = blob
    return result


def detach(x: Operand, counted: bool = True) -> Any:
    """The same memory with no history. Writes through a result that is not `counted` escape the version check."""
    result = wrap(x.blob)
    if x._uncounted or not counted:
        result._uncounted = True
    return result
