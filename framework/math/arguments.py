"""Checks a new call's arguments against the annotations of its function, before any shape rule trips over them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, get_args, get_origin

import numpy as np

from framework.arguments import in_words
from framework.devices import Layout
from framework.dtypes import DType
from framework.math.operand import Operand

if TYPE_CHECKING:
    from framework.math.dispatch import Function

_ACCEPTED = {bool: Integral, int: Integral, float: Real, str: str, DType: DType, NoneType: NoneType}


def check_arguments(function: Function, operands: Sequence[Any], attributes: Sequence[Any]) -> None:
    """Each operand is given as its layout, its Python type or None."""
    name, hints = function.name, function.hints
    for operand, found in zip(cycle(function.operands), operands):  # a variadic function has one name for all
        if found is None and hints.get(operand) in (Operand, Layout):
            raise TypeError(f"{name} takes a Tensor or a number as {operand}, got None")
        if isinstance(found, type) and not issubclass(found, Real | np.bool_):
            raise TypeError(f"{name} takes Tensors and numbers, got {found.__name__}; convert it with fw.tensor()")
    shape = operands[0].shape if operands and type(operands[0]) is Layout else ()
    for attribute, value in zip(function.attributes, attributes, strict=True):
        if not _fits(value, hints.get(attribute)):
            raise TypeError(f"{name} takes {attribute} as {in_words(hints[attribute])}, got {value!r}")
        if attribute in ("axis", "axes") and isinstance(value, int | tuple):
            _check_axes(name, shape, value if isinstance(value, tuple) else (value,))


def _fits(value: Any, hint: Any) -> bool:
    """Whether an attribute has its declared type, as far as that is made of numbers, strings and tuples."""
    parts = get_args(hint)
    if get_origin(hint) is UnionType:
        return any(_fits(value, part) for part in parts)
    if get_origin(hint) is not tuple:
        return isinstance(value, _ACCEPTED.get(hint, object))
    if not isinstance(value, tuple):
        return False
    parts = parts[:1] * len(value) if ... in parts else parts
    return len(parts) == len(value) and all(map(_fits, value, parts))


def _check_axes(name: str, shape: tuple[int, ...], axes: tuple[int, ...]) -> None:
    for axis in axes:
        if not 0 <= axis < len(shape):
            raise IndexError(f"{name} got axis {axis} for a tensor of shape {shape}; axes count from 0")
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"{name} got the axes {axes}; name each only once")
