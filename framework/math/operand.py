"""What the math layer knows of a Tensor: a Blob, a place in autograd's history, and arithmetic operators."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from framework.devices import Blob, Device
from framework.dtypes import DType

FUNCTIONS: dict[str, Any] = {}  # every math function, by name
_NUMBERS = (float, int, Real, np.bool_)


def _operator(name: str, *, swap: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Operand, other: Any) -> Any:
        if not isinstance(other, (Operand, *_NUMBERS)):
            if not isinstance(other, np.ndarray):
                return NotImplemented
            other = FUNCTIONS["upload"](other, self.device)
        return FUNCTIONS[name](other, self) if swap else FUNCTIONS[name](self, other)

    return method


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

    __add__, __radd__ = _operator("Add"), _operator("Add", swap=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("EltwiseMult"), _operator("EltwiseMult", swap=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swap=True)
    __floordiv__, __rfloordiv__ = _operator("FloorDiv"), _operator("FloorDiv", swap=True)
    __mod__, __rmod__ = _operator("Remainder"), _operator("Remainder", swap=True)
    __pow__, __rpow__ = _operator("power"), _operator("Pow", swap=True)
    __and__, __rand__ = _operator("BitwiseAnd"), _operator("BitwiseAnd", swap=True)
    __or__, __ror__ = _operator("BitwiseOr"), _operator("BitwiseOr", swap=True)
    __xor__, __rxor__ = _operator("BitwiseXor"), _operator("BitwiseXor", swap=True)
    __lshift__, __rlshift__ = _operator("ShiftLeft"), _operator("ShiftLeft", swap=True)
    __rshift__, __rrshift__ = _operator("ShiftRight"), _operator("ShiftRight", swap=True)
    __lt__, __le__, __gt__, __ge__ = _operator("LT"), _operator("LE"), _operator("GT"), _operator("GE")
    __eq__, __ne__ = _operator("EQ"), _operator("NE")
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return FUNCTIONS["Neg"](self)

    def __invert__(self) -> Any:
        return FUNCTIONS["BitwiseNot"](self)


Operand.result_type = Operand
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
