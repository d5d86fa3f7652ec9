"""What the framework knows of a size that ONNX export keeps variable: that it is no plain number.

Such sizes stand in shapes only while a model is exported. Code that handles sizes lets them through by calling
`as_int`, `smaller`, `larger` and `slice_range` in place of `operator.index`, `min`, `max` and `slice.indices`. It may
compare them. But where it tests two for equality, the unequal case must raise, or else be right for equal ones too.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any


class Dim:
    """A number that follows named sizes. `framework.onnx.sizes` gives it its arithmetic."""

    def extreme(self, choice: Any, other: Any) -> Any:
        """`choice(self, other)`, for `min` or `max`, without deciding which of the two that is."""
        raise NotImplementedError


def varies(number: Any) -> bool:
    """Whether this is a Dim, or nested lists or tuples that hold one."""
    return any(map(varies, number)) if isinstance(number, list | tuple) else isinstance(number, Dim)


def as_int(size: Any) -> int:
    """An integer of any type as an int, and a Dim as it is."""
    return size if type(size) is int or (isinstance(size, Dim) and isinstance(size, int)) else operator.index(size)


def _extreme(choice: Any, a: Any, b: Any) -> Any:
    return a.extreme(choice, b) if isinstance(a, Dim) else b.extreme(choice, a) if isinstance(b, Dim) else choice(a, b)


def smaller(a: Any, b: Any) -> Any:
    return _extreme(min, a, b)


def larger(a: Any, b: Any) -> Any:
    return _extreme(max, a, b)


def broadcast_sizes(sizes: Sequence[Any]) -> set[Any]:
    """The different sizes other than 1. Dims that turn out to be equal count once, though either may become 1."""
    kept = [size for size in sizes if size != 1]
    if not varies(kept) or not all(size == kept[0] for size in kept):
        return set(kept)
    return {size for size in kept if not varies(size)} or {reduce(larger, kept)}


def slice_range(part: slice, size: int) -> tuple[int, int, int]:
    """The start, count and step of a slice on an axis of this size."""
    step = 1 if part.step is None else as_int(part.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")

    def edge(bound: Any, absent: int, limit: Any) -> Any:
        """Clipped on one side only, which keeps formulas short: past the other, the count is 0 anyway."""
        if bound is None:
            return absent
        is_negative = smaller(larger(-as_int(bound), 0), 1)
        return limit(as_int(bound) + size * is_negative, absent)

    start = edge(part.start, 0, larger) if step > 0 else edge(part.start, size - 1, smaller)
    stop = edge(part.stop, size, smaller) if step > 0 else edge(part.stop, -1, larger)
    return start, larger(-((start - stop) // step), 0), step
