"""Which values and built-in functions hold no hidden state."""

from __future__ import annotations

import builtins
import functools
import math
from collections import OrderedDict, defaultdict
from enum import Enum
from types import (
    BuiltinFunctionType,
    GetSetDescriptorType,
    MethodDescriptorType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from framework.devices import Device, Layout
from framework.dtypes import DType
from framework.jit.watch import Trust, trust_in
from framework.math.dispatch import Function


class Sealed:
    """An object that never changes once it is made, so that its identity says all."""


_PLAIN = (type(None), bool, int, float, str, bytes, range, type(...), type(NotImplemented), Device)
_FIXED = (DType, Function, Layout, Sealed, np.dtype, np.number, np.bool_, np.ufunc)
_BUILTINS = (
    "abs all any bool callable dict divmod enumerate filter float frozenset getattr hasattr int isinstance issubclass "
    "iter len list map max min next object pow range reversed round set slice sorted str sum super tuple type zip"
)
_PURE = {id(each) for each in (*map(vars(builtins).get, _BUILTINS.split()), functools.reduce, functools.partial)}
_PURE.add(id(tuple.__new__))  # which named tuples keep in a closure
_PURE_MODULES = ("math", "_operator", "itertools")
_OPEN_TYPES = (object, tuple, list, dict, OrderedDict, defaultdict, SimpleNamespace)  # a guard sees all that they hold
_NATIVE = (BuiltinFunctionType, GetSetDescriptorType, MethodDescriptorType, WrapperDescriptorType)

# These lead to what a guard does not hold fixed: addresses, offsets and versions, or the interpreter's own objects.
UNGUARDED_ATTRIBUTES = frozenset(
    "as_strided blob ctx data_ptr gi_frame grad_fn storage_offset tb_frame _version __builtins__ __closure__ __dict__ "
    "__getattribute__ __globals__ __self__ __subclasses__".split()
)
EFFECTS = frozenset({"urandom", "warn"})  # all that the trusted part of the library does to the outside world


class UnsafeError(Exception):
    """Says why Python cannot be skipped."""


def is_constant(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(is_constant, value))
    if isinstance(value, Enum):
        return is_constant(value.value)
    return type(value) in _PLAIN or isinstance(value, _FIXED)


def same(a: Any, b: Any) -> bool:
    """Whether no program could tell two values apart, as it can 1 from 1.0, or 0.0 from -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, float | np.floating):
        return bool(a == b) and math.copysign(1, a) == math.copysign(1, b)
    return is_constant(a) and is_constant(b) and bool(a == b)


def is_pure(value: Any) -> bool:
    """Whether a function or class that is written in C only computes from its arguments."""
    if isinstance(value, type) and (value in _OPEN_TYPES or issubclass(value, BaseException | np.number)):
        return is_native(value)
    return id(value) in _PURE or (isinstance(value, type | BuiltinFunctionType) and value.__module__ in _PURE_MODULES)


def is_native(cls: type) -> bool:
    """Whether a class has parts in C."""
    return any(
        isinstance(value, _NATIVE) and cls in (getattr(value, "__objclass__", None), getattr(value, "__self__", None))
        for name, value in vars(cls).items()
        if name not in ("__dict__", "__weakref__")
    )


def hides_state(cls: type) -> bool:
    """Whether instances hold what a guard cannot read, or cannot read without running a user's code."""
    readers = {"__getattribute__", *("__getitem__", "__iter__", "__len__") * issubclass(cls, tuple | list | dict)}
    return any(
        is_native(base) or (trust_in(base.__module__) is Trust.NONE and not readers.isdisjoint(vars(base)))
        for base in cls.__mro__
        if base not in _OPEN_TYPES
    )
