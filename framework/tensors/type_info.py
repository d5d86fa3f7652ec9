"""The limits of each element type."""

from __future__ import annotations

import numpy as np

from framework.dtypes import DType, get_default_dtype
from framework.tensors.conversion import checked_dtype

__all__ = ["finfo", "iinfo"]


class finfo:  # noqa: N801
    """The range and precision of a floating-point type, as Python numbers."""

    def __init__(self, type: DType | None = None) -> None:
        import ml_dtypes  # its finfo also knows bfloat16, but it is slow to import

        dtype = checked_dtype(type or get_default_dtype())
        if not dtype.is_floating_point:
            raise TypeError(f"finfo takes a floating-point type, got {dtype.name}; use iinfo")
        limits = ml_dtypes.finfo(dtype.numpy)
        self.dtype, self.bits = dtype.name, limits.bits
        self.min, self.max = float(limits.min), float(limits.max)
        self.eps, self.resolution = float(limits.eps), 10.0**-limits.precision
        self.tiny = self.smallest_normal = float(limits.smallest_normal)

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, tiny={self.tiny:g}, dtype={self.dtype})"


class iinfo:  # noqa: N801
    """The range of an integer type."""

    def __init__(self, type: DType) -> None:
        dtype = checked_dtype(type)
        if dtype.kind not in "iu":
            raise TypeError(f"iinfo takes an integer type, got {dtype.name}; finfo takes floating-point types")
        limits = np.iinfo(dtype.numpy)
        self.dtype, self.bits, self.min, self.max = dtype.name, limits.bits, limits.min, limits.max

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"
