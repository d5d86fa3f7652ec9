"""The graph that passes work on: statements over buffers, joined by strided accesses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, TypeAlias

from framework.dtypes import DType
from framework.kernels.algorithm import Algorithm
from framework.kernels.expr import Expr


@dataclass(eq=False, slots=True)
class Buffer:
    """`size` elements. Most are written once, by one statement, and get their place when memory is planned.

    A buffer with a `home` (slot and byte offset) belongs to the caller. It is `state` if it held something before the
    program and is written by it. Inside a loop, a buffer with a `parent` is the window of that buffer which starts
    `step` elements further on at each turn.
    """

    dtype: DType
    size: int
    home: tuple[int, int] | None = None
    state: bool = False
    mutable: bool = False  # what it holds now may be overwritten later
    parent: Buffer | None = None
    step: int = 0
    start: int = 0  # of such a window, in its parent

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def visible(self) -> bool:
        """Whether something beyond the statements at hand sees it."""
        return self.home is not None or self.parent is not None


class Access(NamedTuple):
    """Element `offset + sum(index * stride)` of a buffer, for each point of a statement's axes."""

    buffer: Buffer | None  # None where the number itself is wanted
    offset: int
    strides: tuple[int, ...]


def leaves(expr: Expr, seen: set[Expr] | None = None) -> Iterator[Expr]:
    """The loads and indices of an expression."""
    seen = set() if seen is None else seen
    seen.add(expr)
    if expr.op in ("load", "index"):
        yield expr
    for arg in expr.args:
        if arg not in seen:
            yield from leaves(arg, seen)


def rewrite(expr: Expr, change: Callable[[Expr], Expr], done: dict[Expr, Expr]) -> Expr:
    """`expr` with `change` applied to its loads and indices."""
    result = done.get(expr)
    if result is None:
        result = expr
        if expr.args:
            args = tuple([rewrite(arg, change, done) for arg in expr.args])
            result = expr if args == expr.args else Expr(expr.op, args, expr.dtype, expr.detail)
        if expr.op in ("load", "index"):
            result = change(result)
        done[expr] = result
    return result


def map_accesses(expr: Expr, change: Callable[[Access], Access]) -> Expr:
    return rewrite(expr, lambda leaf: Expr(leaf.op, leaf.args, leaf.dtype, change(leaf.detail)), {})


@dataclass(eq=False)
class Statement:
    """`target = value` at every point of `extents`, or its `combine` over the `reduced` axes.

    `kind`, `combine` and `position` are as in an Algorithm. No axis has extent 0 or 1.
    """

    names: tuple[str, ...]  # of the functions that it came from
    extents: tuple[int, ...]
    target: Access
    value: Expr
    kind: str = "map"
    reduced: tuple[int, ...] = ()
    combine: str | None = None
    position: Expr | None = None
    origin: Any = None  # the tape entry that it came from, for profiles

    def __post_init__(self) -> None:
        seen: set[Expr] = set()
        found = [*leaves(self.value, seen), *(leaves(self.position, seen) if self.position is not None else ())]
        self.nodes = len(seen)
        self.cost = sum(expr.detail.cost for expr in seen if expr.op == "apply")
        self.indices: list[Access] = [leaf.detail for leaf in found if leaf.op == "index"]
        self.loads: list[Access] = list(dict.fromkeys([leaf.detail for leaf in found if leaf.op == "load"]))
        self.gathered: set[Buffer] = {leaf.detail.buffer for leaf in found if leaf.args}
        self.reads: list[Buffer] = list(dict.fromkeys([load.buffer for load in self.loads]))  # type: ignore[misc]
        self.writes: list[Buffer] = [self.target.buffer]  # type: ignore[list-item]

    @property
    def is_elementwise(self) -> bool:
        return self.kind == "map" and not self.reduced

    def span(self, access: Access) -> int:
        """How many elements an access visits, at most."""
        return prod([extent for extent, stride in zip(self.extents, access.strides, strict=True) if stride])

    @cached_property
    def transposes(self) -> bool:
        """Whether it reads along one axis and writes along another."""
        if self.reduced or 1 not in self.target.strides:
            return False
        axis = self.target.strides.index(1)
        return any(load.strides[axis] not in (0, 1) and 1 in load.strides for load in self.loads)

    def with_accesses(self, change: Callable[[Access], Access], **changes: Any) -> Statement:
        position = None if self.position is None else map_accesses(self.position, change)
        return replace(
            self, target=change(self.target), value=map_accesses(self.value, change), position=position, **changes
        )


@dataclass(eq=False)
class Loop:
    """`body`, `turns` times over."""

    turns: int
    body: list[Any]
    reads: list[Buffer]
    writes: list[Buffer]


@dataclass(eq=False)
class Host:
    """A Python function of Blobs, one for each of `windows`. No state is written before one that `guards`."""

    name: str
    function: Callable[..., None]
    windows: list[tuple[Access, tuple[int, ...]]]  # with their shapes
    reads: list[Buffer]
    writes: list[Buffer] = field(default_factory=list)
    guards: bool = False
    has_effect: bool = False  # beyond its writes, so it runs even if nothing reads them


@dataclass(eq=False)
class Kernel:
    """An algorithm, and the buffer and element offset that each of its pointers stands for."""

    algorithm: Algorithm
    pointers: list[tuple[Buffer, int]]
    origins: tuple[int, ...]  # the tape entries that it works on

    def __post_init__(self) -> None:
        written = self.algorithm.written
        self.writes = [buffer for position, (buffer, _) in enumerate(self.pointers) if position in written]
        self.reads = [buffer for buffer, _ in self.pointers]

    @property
    def loads(self) -> list[Buffer]:
        """The buffers whose contents it depends on. It may load one part of a buffer, and write another."""
        loaded = self.algorithm.loaded
        return [b for at, b in enumerate(self.reads) if at in loaded or b not in self.writes or b.mutable]


Node: TypeAlias = "Statement | Loop | Host | Kernel"


def translation(
    extents: Sequence[int], access: Access, shape: Sequence[int], stored: Access
) -> Callable[[Access], Access] | None:
    """`access`, over `extents`, reads elements that `stored` lays out over `shape`. This returns the function that
    carries any access over `shape` to the matching one over `extents`, if strides can express that."""
    if access[1:] == stored[1:] and tuple(extents) == tuple(shape):
        return same
    axes = sorted(
        (a for a in range(len(shape)) if shape[a] > 1 and stored.strides[a]), key=lambda a: -stored.strides[a]
    )
    if any(stored.strides[axis] < 0 for axis in axes):
        return None

    def digits(number: int) -> list[tuple[int, int]] | None:
        found, rest = [], abs(number)
        for axis in axes:
            digit, rest = divmod(rest, stored.strides[axis])
            if digit:
                found.append((axis, digit if number > 0 else -digit))
        return None if rest else found

    start = digits(access.offset - stored.offset)
    moves = [digits(stride) if extent > 1 else [] for extent, stride in zip(extents, access.strides, strict=True)]
    if start is None or None in moves:
        return None
    low, high = [0] * len(shape), [0] * len(shape)
    for axis, digit in start:
        low[axis] = high[axis] = digit
    for extent, move in zip(extents, moves, strict=True):
        for axis, digit in move or ():
            (high if digit > 0 else low)[axis] += digit * (extent - 1)
    if any(low[axis] < 0 or high[axis] >= shape[axis] for axis in axes):
        return None

    def carry(other: Access) -> Access:
        offset, *strides = (
            sum([other.strides[axis] * digit for axis, digit in move or ()]) for move in (start, *moves)
        )
        return Access(other.buffer, other.offset + offset, tuple(strides))

    return carry


def same(access: Access) -> Access:
    return access


def merge_axes(extents: Sequence[int], order: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """Join the neighbours in `order` that all the stride lists walk as one axis: (innermost axis, extent) of each."""
    runs: list[tuple[int, int]] = []
    for axis in order:
        extent = extents[axis]
        if runs and all(each[runs[-1][0]] == each[axis] * extent for each in strides):
            extent *= runs.pop()[1]
        runs.append((axis, extent))
    return runs


def carry_view(extents: Sequence[int], access: Access, shape: Sequence[int], old: Access, new: Access) -> Access | None:
    """Where `access` finds its elements once those that `old` lays out over `shape` have moved to `new`."""
    order = sorted((axis for axis in range(len(shape)) if shape[axis] > 1), key=lambda axis: -old.strides[axis])
    runs = merge_axes(shape, order, (old.strides, new.strides))
    old, new = (
        Access(each.buffer, each.offset, tuple([each.strides[axis] for axis, _ in runs])) for each in (old, new)
    )
    carry = translation(extents, access, [extent for _, extent in runs], old)
    return carry(new) if carry else None
