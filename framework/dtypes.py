"""Element types, and the rules by which they combine."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

BY_NAME: dict[str, DType] = {}


class DType:
    """An element type. `kind` is "b" (bool), "u" (unsigned), "i" (signed) or "f" (floating point)."""

    def __init__(self, name: str, kind: str, itemsize: int) -> None:
        self.name, self.kind, self.itemsize = name, kind, itemsize
        self.is_floating_point = kind == "f"
        self.is_signed = kind in "if"
        self.is_complex = False
        self.category = {"b": 0, "u": 1, "i": 1, "f": 2}[kind]
        BY_NAME[name] = self

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes  # slow to import, and rarely needed

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.name)

    def __repr__(self) -> str:
        return f"framework.{self.name}"

    def __reduce__(self) -> str:
        return "bool_" if self.kind == "b" else self.name


bool_ = DType("bool", "b", 1)
uint8 = DType("uint8", "u", 1)
int8 = DType("int8", "i", 1)
int16 = DType("int16", "i", 2)
int32 = DType("int32", "i", 4)
int64 = DType("int64", "i", 8)
float16 = DType("float16", "f", 2)
bfloat16 = DType("bfloat16", "f", 2)
float32 = DType("float32", "f", 4)
float64 = DType("float64", "f", 8)

_default = float32
_BY_NUMPY = {dtype.numpy: dtype for dtype in BY_NAME.values() if dtype is not bfloat16}


def get_default_dtype() -> DType:
    """The type that Python floats take."""
    return _default


def store_default_dtype(dtype: DType) -> None:
    """Change the default. Use `framework.set_default_dtype`, which also drops what was traced under the old one."""
    global _default
    if not isinstance(dtype, DType) or not dtype.is_floating_point:
        raise TypeError(f"the default dtype must be a floating-point type, got {dtype!r}")
    _default = dtype


def from_numpy(dtype: Any) -> DType:
    """The element type that matches a NumPy one, whatever its byte order."""
    found = _BY_NUMPY.get(dtype) or BY_NAME.get(np.dtype(dtype).name)
    if found is None:
        raise TypeError(f"tensors cannot hold NumPy type {np.dtype(dtype)}; convert it to one of {', '.join(BY_NAME)}")
    return found


def promote_types(first: DType, second: DType) -> DType:
    """The smallest type of the higher category that holds both."""
    if first is second:
        return first
    low, high = sorted((first, second), key=lambda dtype: (dtype.category, dtype.itemsize))
    if (low.category, low.itemsize) == (high.category, high.itemsize):
        return float32 if high.is_floating_point else int16
    return high


def arithmetic_type(dtype: DType) -> DType:
    """The type in which kernels compute on `dtype`: 16-bit floats are only a storage format."""
    return float32 if dtype.is_floating_point and dtype.itemsize == 2 else dtype
