"""The type of a tensor's shape."""

from __future__ import annotations

import math
from typing import Any


class Size(tuple[int, ...]):
    """A tuple of extents that can also count its elements."""

    __slots__ = ()

    def __add__(self, other: tuple[Any, ...]) -> Size:
        return Size(tuple.__add__(self, other))

    def __getitem__(self, index: Any) -> Any:
        found = tuple.__getitem__(self, index)
        return Size(found) if type(index) is slice else found

    def __repr__(self) -> str:
        return f"framework.Size({list(self)})"

    def numel(self) -> int:
        """The product of the extents."""
        return math.prod(self)
