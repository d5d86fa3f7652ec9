"""The words in which primitives say what they compute. Each result is laid out like the operands that it came from."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from framework.devices.blob import dense_strides, memory_order
from framework.devices.context import Context
from framework.devices.launch import CONSTANTS
from framework.dtypes import DType, arithmetic_type, int64
from framework.graph.statements import Access, Buffer, Host, Node, Statement, merge_axes
from framework.kernels.expr import COMBINERS, Expr, apply, cast, const, identity

NUMBER_FORMATS = {"float64": "d", "float32": "f4x", "int64": "q", "bool": "?7x"}


class Ref(NamedTuple):
    """An array inside the graph. Its strides are the compiler's, and need not be the ones that Python sees."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def access(self) -> Access:
        return Access(self.buffer, self.offset, self.strides)

    @property
    def span(self) -> int:
        """How many distinct elements it has, at most."""
        return prod([extent for extent, stride in zip(self.shape, self.strides, strict=True) if stride])

    def broadcast(self, shape: tuple[int, ...]) -> Ref:
        strides = [stride if extent > 1 else 0 for extent, stride in zip(self.shape, self.strides, strict=True)]
        return Ref(self.buffer, self.offset, (0,) * (len(shape) - len(strides)) + tuple(strides), shape)

    def with_axis(self, axis: int, extents: tuple[int, ...], strides: tuple[int, ...], start: int = 0) -> Ref:
        """Put any number of axes in the place of one, and begin at its element `start`."""
        return Ref(
            self.buffer,
            self.offset + start * self.strides[axis],
            self.strides[:axis] + strides + self.strides[axis + 1 :],
            self.shape[:axis] + extents + self.shape[axis + 1 :],
        )

    def narrow(self, axis: int, start: int, count: int) -> Ref:
        return self.with_axis(axis, (count,), (self.strides[axis],), start)

    def split(self, axis: int, inner: int) -> Ref:
        """One axis as two, without any rest that `inner` leaves."""
        return self.with_axis(
            axis, (self.shape[axis] // inner, inner), (self.strides[axis] * inner, self.strides[axis])
        )

    def pick(self, axes: Sequence[int]) -> Ref:
        return Ref(
            self.buffer, self.offset, tuple([self.strides[a] for a in axes]), tuple([self.shape[a] for a in axes])
        )


def leading_order(refs: Sequence[Ref]) -> list[int]:
    """The memory order of the largest of some equally shaped arrays. The compiler's own beat the caller's."""
    leader = max(refs, key=lambda ref: (ref.span, ref.buffer.home is None))
    return memory_order(leader.shape, leader.strides)


def same_value(x: Expr) -> Expr:
    return x


class Domain:
    """The axes of a statement that is being written: those of `shape`, less the ones of extent 1."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.axes = [axis for axis, extent in enumerate(shape) if extent != 1]
        self.extents = tuple([shape[axis] for axis in self.axes])

    def access(self, ref: Ref) -> Access:
        strides = ref.broadcast(self.shape).strides
        return Access(ref.buffer, ref.offset, tuple([strides[axis] for axis in self.axes]))

    def load(self, ref: Ref, extra: Expr | None = None) -> Expr:
        return Expr("load", () if extra is None else (extra,), arithmetic_type(ref.dtype), self.access(ref))

    def index(self, offset: int, strides: Sequence[int] | None = None) -> Expr:
        """An integer that depends on shapes. Unlike a constant, it does not tie the kernel to them."""
        return Expr("index", (), int64, Access(None, offset, tuple([strides[a] if strides else 0 for a in self.axes])))


class GraphBuilder:
    """Collects statements, in an order in which they could run."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.nodes: list[Node] = []
        self.constants = bytearray()
        self.names: tuple[str, ...] = ()  # of the function being lowered
        self.origin: Any = None
        self.remembered: dict[Buffer, dict[Any, Ref]] = {}
        self._constants: dict[bytes, Ref] = {}

    def new(self, dtype: DType, shape: tuple[int, ...], order: Sequence[int] | None = None) -> Ref:
        return Ref(Buffer(dtype, prod(shape)), 0, dense_strides(shape, order), shape)

    def constant(self, value: float, dtype: DType) -> Ref:
        packed = struct.pack("=" + NUMBER_FORMATS[dtype.name], value)
        key = dtype.name.encode() + packed
        if key not in self._constants:
            self._constants[key] = Ref(Buffer(dtype, 1, (CONSTANTS, len(self.constants))), 0, (), ())
            self.constants += packed
        return self._constants[key]

    def remember(self, key: tuple[Any, ...], source: Ref, make: Callable[[], Ref]) -> Ref:
        """Make a rearranged copy of `source` only once, however many kernels want it."""
        copies = self.remembered.setdefault(source.buffer, {})
        if (source, key) not in copies:
            copies[source, key] = make()
        return copies[source, key]

    def is_invariant(self, source: Ref) -> bool:
        """Whether statements are going into a loop that does not change `source`."""
        return False

    def invariant(self, make: Callable[[], Ref], source: Ref) -> Ref:
        """`make()`, which reads only `source`."""
        return make()

    def state(self, domain: Domain, target: Ref, value: Expr, axes: Sequence[int] = (), **options: Any) -> Ref:
        """Add a statement that reduces `axes`."""
        if 0 not in domain.extents:
            reduced = tuple([place for place, axis in enumerate(domain.axes) if axis in axes])
            if not reduced and options.get("kind") != "scatter":
                options = {}
            value = cast(value, arithmetic_type(target.dtype))
            access = domain.access(target)
            self.nodes.append(
                Statement(self.names, domain.extents, access, value, reduced=reduced, origin=self.origin, **options)
            )
        return target

    def map(self, function: Callable[..., Expr], refs: Sequence[Ref], dtype: DType, shape: tuple[int, ...]) -> Ref:
        """`function` of the elements of `refs`, broadcast to `shape`."""
        order = leading_order([ref.broadcast(shape) for ref in refs]) if refs and len(shape) > 1 else None
        if order is not None and (short := self._short_axes(shape, order)):
            refs = [self._repeated(ref.broadcast(shape), order, *short) for ref in refs]
        domain = Domain(shape)
        return self.state(domain, self.new(dtype, shape, order), function(*map(domain.load, refs)))

    def _short_axes(self, shape: tuple[int, ...], order: Sequence[int]) -> tuple[int, int] | None:
        """The two innermost axes of a large array, if the last is too short for a vector, as a norm's groups are."""
        axes = [axis for axis in order if shape[axis] > 1]
        short = len(axes) > 2 and shape[axes[-1]] * 4 < self.ctx.traits.vector_bytes
        return (axes[-2], axes[-1]) if short and prod(shape) > self.ctx.traits.reduce_points else None

    def _repeated(self, ref: Ref, order: Sequence[int], outer: int, inner: int) -> Ref:
        """A small operand that is broadcast along `inner` only, written out so that vectors can span both axes."""
        if ref.strides[inner] or not ref.strides[outer] or ref.span * ref.shape[inner] * 16 > prod(ref.shape):
            return ref
        shape = tuple([n if ref.strides[axis] or axis == inner else 1 for axis, n in enumerate(ref.shape)])
        return self.arrange(ref._replace(shape=shape), order).broadcast(ref.shape)

    def copy(self, source: Ref, target: Ref) -> Ref:
        domain = Domain(target.shape)
        return self.state(domain, target, domain.load(source))

    def convert(self, source: Ref, dtype: DType) -> Ref:
        """The values of `source` as they are now, in `dtype`."""
        if source.dtype is dtype and not source.buffer.mutable:
            return source
        return self.map(same_value, [source], dtype, source.shape)

    def arrange(self, source: Ref, order: Sequence[int] | None = None) -> Ref:
        """`source` without gaps, with its axes in this order."""
        strides = dense_strides(source.shape, order)
        if source.broadcast(source.shape).strides == source._replace(strides=strides).broadcast(source.shape).strides:
            return self.convert(source, source.dtype)
        return self.remember((strides,), source, lambda: self.copy(source, self.new(source.dtype, source.shape, order)))

    def reduce(self, combine: str, function: Callable[..., Expr], refs: Sequence[Ref], axes: Sequence[int]) -> Ref:
        """Combine `function` of equally shaped `refs` over `axes`, which stay as 1. The type is that of arithmetic."""
        shape, dtype = refs[0].shape, arithmetic_type(refs[0].dtype)
        kept_shape = tuple([1 if axis in axes else extent for axis, extent in enumerate(shape)])
        if 0 in shape:
            return self.map(lambda: const(identity(combine, dtype), dtype), [], dtype, kept_shape)
        order = leading_order(refs)
        long_axes = [axis for axis in order if axis in axes and shape[axis] > 1]
        short = self._short_axes(shape, order)
        if short and len(long_axes) > 1 and short[1] in axes and short[0] not in axes:
            partial = self.reduce(combine, function, refs, long_axes[:-1])
            return self.reduce(combine, same_value, [partial], long_axes[-1:])
        if long_axes:
            # A part should fit the cache, and leave other parts to other threads.
            outer, wanted = long_axes[0], self.ctx.traits.reduce_points
            within = prod([shape[axis] for axis in order[order.index(outer) + 1 :]])
            part = max(wanted // within, -(-16 // prod([shape[axis] for axis in long_axes[1:]])))
            if prod(kept_shape) >= wanted:  # threads have work already, and each part would cost much memory
                part = max(4 * part, shape[outer] // 16)
            if shape[outer] >= 2 * part:
                return self.in_parts(
                    combine, refs, axes, outer, part, lambda *cut: self.reduce(combine, function, *cut)
                )
        domain = Domain(shape)
        return self.state(
            domain, self.new(dtype, kept_shape, order), function(*map(domain.load, refs)), axes, combine=combine
        )

    def in_parts(
        self, combine: str, refs: Sequence[Ref], axes: Sequence[int], axis: int, part: int, reduce: Callable[..., Ref]
    ) -> Ref:
        """Reduce `axis` in parts of about `part` elements, then reduce the parts. `reduce` takes refs and axes."""
        extent = refs[0].shape[axis]
        part = next((size for size in range(part, min(2 * part, extent // 2 + 1)) if extent % size == 0), part)
        partial = reduce([ref.split(axis, part) for ref in refs], [other + (other >= axis) for other in axes])
        total = self.reduce(combine, same_value, [partial], [axis]).with_axis(axis, (), ())
        if rest := extent % part:
            last = reduce([ref.narrow(axis, extent - rest, rest) for ref in refs], axes)
            return self.map(lambda a, b: apply(COMBINERS[combine], a, b), [total, last], total.dtype, total.shape)
        return total

    def host(
        self, function: Callable[..., None], inputs: Sequence[Ref], outputs: Sequence[Ref], **options: bool
    ) -> None:
        """Call Python in mid-program, on a Blob for each input and output."""
        windows = [(ref.access, ref.shape) for ref in (*inputs, *outputs)]
        reads, writes = ([ref.buffer for ref in refs] for refs in (inputs, outputs))
        self.nodes.append(Host(self.names[0], function, windows, reads, writes, **options))


def merged(refs: Sequence[Ref], axes: Sequence[int]) -> tuple[list[Ref], list[int], Callable[[Ref], Ref]]:
    """Equally shaped `refs` with as few axes as can be, the reduced ones among them, and the way back for a result."""
    shape = refs[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in axes and shape[axis] != 1]
    reduced = [axis for axis in leading_order(refs) if axis in axes and shape[axis] != 1]
    kept_runs, reduced_runs = (merge_axes(shape, group, [ref.strides for ref in refs]) for group in (kept, reduced))
    runs = kept_runs + reduced_runs
    flat = [ref.pick([axis for axis, _ in runs])._replace(shape=tuple([extent for _, extent in runs])) for ref in refs]

    def restore(result: Ref) -> Ref:
        strides, stride = [0] * len(shape), 0
        innermost = {axis: result.strides[place] for place, (axis, _) in enumerate(kept_runs)}
        for axis in reversed(kept):
            strides[axis] = innermost.get(axis, stride)
            stride = strides[axis] * shape[axis]
        return Ref(
            result.buffer, result.offset, tuple(strides), tuple([1 if a in axes else n for a, n in enumerate(shape)])
        )

    return flat, list(range(len(kept_runs), len(runs))), restore
