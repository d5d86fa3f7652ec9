"""Storage is a device's memory, and a Blob is a typed, strided window on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from framework.dim import as_int
from framework.dtypes import DType

if TYPE_CHECKING:
    from framework.devices.context import Context

MOST_AXES = 32
MOST_ELEMENTS = 1 << 56  # so that no byte offset overflows


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Strides without gaps. `order` lists the axes from the outermost in; it is row-major if absent."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in. One that never moves goes right after the axis before it."""
    order = sorted(
        (axis for axis in range(len(shape)) if strides[axis] and shape[axis] > 1), key=lambda a: -abs(strides[a])
    )
    for axis in range(len(shape)):
        if axis not in order:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return order


class Layout:
    """A Blob's device, type, shape and strides (in elements). Equal layouts are one object, so they hash quickly.

    A `weak` layout is that of a Python number, which does not widen the tensors that it meets.
    """

    __slots__ = (
        "__weakref__",
        "ctx",
        "dtype",
        "is_contiguous",
        "itemsize",
        "nbytes",
        "numel",
        "shape",
        "strides",
        "weak",
    )
    _known: WeakValueDictionary[Any, Layout] = WeakValueDictionary()

    ctx: Context
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    weak: bool
    numel: int
    itemsize: int
    nbytes: int
    is_contiguous: bool

    def __new__(
        cls, ctx: Context, dtype: DType, shape: Sequence[int], strides: Sequence[int] | None = None, weak: bool = False
    ) -> Layout:
        key = ctx, dtype, tuple(shape), dense_strides(shape) if strides is None else tuple(strides), weak
        self = cls._known.get(key)
        if self is None:
            self = object.__new__(cls)
            self.ctx, self.dtype, self.weak = ctx, dtype, weak
            self.shape, self.strides = tuple(map(as_int, shape)), tuple(map(as_int, key[3]))
            _check_shape(self.shape)
            ctx.check_dtype(dtype)
            self.numel, self.itemsize = prod(self.shape), dtype.itemsize
            self.nbytes = self.numel * dtype.itemsize
            self.is_contiguous = self._has_strides(dense_strides(self.shape))
            cls._known[key] = self
        return self

    def _has_strides(self, strides: Sequence[int]) -> bool:
        return self.numel == 0 or all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, strides, strict=True)
        )

    @property
    def is_dense(self) -> bool:
        """Whether some order of the axes is contiguous."""
        return self.is_contiguous or self._has_strides(
            dense_strides(self.shape, memory_order(self.shape, self.strides))
        )

    @property
    def overlaps_itself(self) -> bool:
        """Whether two elements may share their memory."""
        reach = 0
        for stride, extent in sorted((abs(s), n) for s, n in zip(self.strides, self.shape, strict=True) if n > 1):
            if stride <= reach:
                return self.numel > 0
            reach += stride * (extent - 1)
        return False

    @property
    def reach(self) -> tuple[int, int]:
        """The range of element offsets that the layout touches, end excluded."""
        if self.numel == 0:
            return 0, 0
        moves = [stride * (extent - 1) for extent, stride in zip(self.shape, self.strides, strict=True)]
        return sum(move for move in moves if move < 0), sum(move for move in moves if move > 0) + 1

    def view(self, shape: Sequence[int], strides: Sequence[int] | None = None) -> Layout:
        return Layout(self.ctx, self.dtype, shape, strides, self.weak and not shape)

    def __repr__(self) -> str:
        return f"Layout({self.ctx.device}, {self.dtype.name}, shape={self.shape}, strides={self.strides})"


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) > MOST_AXES:
        raise RuntimeError(f"a tensor has at most {MOST_AXES} dimensions, got {len(shape)}")
    if any(extent < 0 for extent in shape):
        raise RuntimeError(f"a tensor cannot have a negative size, got shape {shape}")
    if prod(max(extent, 1) for extent in shape) > MOST_ELEMENTS:
        raise RuntimeError(f"shape {shape} has too many elements; the most is 2**56")


class Storage:
    """`nbytes` of one device's memory at `ptr`, which `block` keeps alive.

    While a tape owes it its content, `tape` is that tape and `slot` its number there; a new storage has no memory
    until then. `version` counts writes, for autograd. `shared` counts outsiders, such as NumPy, that can reach it.
    """

    __slots__ = ("__weakref__", "block", "nbytes", "ptr", "recycle", "shared", "slot", "tape", "version")

    def __init__(self, nbytes: int, tape: Any = None, slot: int = 0) -> None:
        self.nbytes, self.tape, self.slot = nbytes, tape, slot
        self.version = self.shared = 0
        self.block: Any = None
        self.ptr: Any = None
        self.recycle: Callable[[], object] = tuple  # called when it is freed, to hand the block back

    def move_to(self, other: Storage) -> Storage:
        """Swap memory with another storage of the same size, and return that."""
        for name in ("block", "ptr", "recycle"):
            mine, theirs = getattr(self, name), getattr(other, name)
            setattr(self, name, theirs)
            setattr(other, name, mine)
        return other

    def settle(self) -> None:
        """Run whatever is pending on this memory."""
        if (tape := self.tape) is not None:
            tape.flush()
            if self.tape is not None and self.tape is not tape:  # another thread ran the tape, and failed
                self.tape.flush()


# No Python runs in this finalizer: a Ctrl-C that arrived there would be swallowed.
Storage.__del__ = vars(Storage)["recycle"]  # type: ignore[attr-defined]


class Blob:
    """The elements of `layout`, starting `offset` elements into `storage`."""

    __slots__ = ("layout", "offset", "storage")

    def __init__(self, storage: Storage, layout: Layout, offset: int = 0) -> None:
        self.storage, self.layout, self.offset = storage, layout, offset

    def __repr__(self) -> str:
        return f"Blob({self.layout}, offset={self.offset})"
