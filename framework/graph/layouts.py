"""Chooses the layouts around a contraction: which way its vectors run, and which operand is packed for that."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from framework.devices.blob import memory_order
from framework.dtypes import arithmetic_type
from framework.graph.builder import Domain, GraphBuilder, Ref, merged
from framework.kernels.expr import Expr, apply, multiply

TRANSPOSE_CYCLES = 0.4  # for one element
PANEL_VECTORS = 4
FEW_RESULTS = 1 << 16
MOST_PARTS = 64
PART_ELEMENTS = 1 << 17


def _product(a: Expr, b: Expr) -> Expr:
    return apply(multiply, a, b)


def contract(graph: GraphBuilder, a: Ref, b: Ref, axes: Sequence[int]) -> Ref:
    """The sum of `a * b` over `axes`, which stay as 1. Both have one shape, with stride 0 where they broadcast."""
    refs, reduced, restore = merged([a, b], axes)
    shape = refs[0].shape
    if not reduced or 0 in shape or not a.dtype.is_floating_point:
        return graph.reduce("add", _product, [a, b], axes)
    choice = _orient(graph, refs, reduced)
    if choice is None:
        return restore(graph.reduce("add", _product, refs, reduced))
    side, axis = choice
    spread, vector = refs[1 - side], refs[side]
    reduced.sort(key=lambda each: -abs(spread.strides[each]))
    order = [*(other for other in range(len(shape) - len(reduced)) if other != axis), axis, *reduced]
    result = _tiled(graph, spread.pick(order), vector.pick(order), len(shape) - len(reduced))
    return restore(result.pick([order.index(each) for each in range(len(shape))]))


def _orient(graph: GraphBuilder, refs: list[Ref], reduced: list[int]) -> tuple[int, int] | None:
    """The operand and the axis for the vectors, or None if a plain reduction is quicker. Costs are in cycles."""
    shape, kept = refs[0].shape, len(refs[0].shape) - len(reduced)
    own_axes = [
        (side, axis)
        for side in (0, 1)
        for axis in range(kept)
        if not refs[1 - side].strides[axis] and refs[side].strides[axis]
    ]
    lanes = graph.ctx.traits.vector_bytes // arithmetic_type(refs[0].dtype).itemsize
    if not lanes:
        return max(own_axes, key=lambda choice: choice[1]) if len({side for side, _ in own_axes}) == 2 else None
    products, results = prod(shape), prod(shape[:kept])

    def vectors(axis: int) -> float:
        return products / shape[axis] * -(-shape[axis] // lanes)

    costs: dict[tuple[int, int] | None, float] = {}
    for side, axis in own_axes:
        moved = refs[side].span * (refs[side].strides[axis] != 1 and not graph.is_invariant(refs[side])) + results * (
            axis != kept - 1
        )
        costs[side, axis] = vectors(axis) / 2 + moved * TRANSPOSE_CYCLES
    plain = [axis for axis in range(len(shape)) if all(ref.strides[axis] in (0, 1) for ref in refs)]
    costs[None] = min((vectors(axis) * 1.5 + results * 6 * (axis >= kept) for axis in plain), default=products * 2)
    return min(costs, key=costs.__getitem__)


def _tiled(graph: GraphBuilder, spread: Ref, vector: Ref, kept: int) -> Ref:
    """The first `kept` axes are kept, and the last of them is the vector axis."""
    shape, traits, axis = spread.shape, graph.ctx.traits, kept - 1
    panel = PANEL_VECTORS * traits.vector_bytes // arithmetic_type(vector.dtype).itemsize
    packs = bool(panel) and (vector.strides[axis] != 1 or _thrashes(vector, kept) or graph.is_invariant(vector))
    if packs and panel >= shape[axis] >= panel // 2 and vector.span > spread.buffer.size:
        panel = shape[axis] // 2 if shape[axis] % (panel // 2) == 0 else panel  # each thread packs what it will read
    in_panels = packs and shape[axis] > panel and shape[axis] % panel == 0
    if in_panels:
        spread, vector, kept = spread.split(axis, panel), vector.split(axis, panel), kept + 1
    if packs:
        vector = _packed(graph, vector, kept)

    def emit(refs: Sequence[Ref], axes: Sequence[int]) -> Ref:
        domain, rank = Domain(refs[0].shape), len(refs[0].shape)
        # Parts of a long sum go outermost, so that the vector axis stays the innermost.
        order = sorted(range(rank), key=lambda each: each < kept)
        target = graph.new(
            arithmetic_type(vector.dtype), tuple(1 if a in axes else n for a, n in enumerate(domain.shape)), order
        )
        return graph.state(domain, target, _product(*map(domain.load, refs)), axes, kind="contract", combine="add")

    axes, outer = range(kept, len(spread.shape)), spread.shape[kept]
    parts = min(_parts(graph, spread, vector, kept), outer)
    if parts >= 4:
        result = graph.in_parts("add", [spread, vector], axes, kept, outer // parts, emit)
    else:
        result = emit([spread, vector], axes)
    return result.with_axis(axis, (), ()).with_axis(axis, (shape[axis],), (1,)) if in_panels else result


def _parts(graph: GraphBuilder, spread: Ref, vector: Ref, kept: int) -> int:
    """Into how many parts to cut a long sum: to give threads work if there are few results, or to fit the cache.
    Each part writes results of its own, so those must stay much smaller than its operands."""
    shape, traits = spread.shape, graph.ctx.traits
    results = prod(shape[:kept])
    if not traits.cache_bytes:
        return min(prod(shape[kept:]) // traits.contract_depth, MOST_PARTS) if results <= FEW_RESULTS else 0
    # Problems that lie one after another in memory, such as attention's heads, are parts already.
    smaller, larger = sorted((spread, vector), key=lambda ref: ref.span)
    outside = [axis for axis in range(kept) if larger.strides[axis] > abs(larger.strides[kept]) * (shape[kept] - 1)]
    problems = prod(shape[axis] for axis in outside if smaller.strides[axis])
    sizes, results = sum(min(ref.span, ref.buffer.size) for ref in (spread, vector)) // problems, results // problems
    for_threads = min(sizes // max(16 * results, FEW_RESULTS // 2), MOST_PARTS) if results <= FEW_RESULTS // 4 else 0
    for_cache = 0 if outside else min(sizes // PART_ELEMENTS, sizes // (2 * results))
    return max(for_threads, for_cache)


def _thrashes(vector: Ref, kept: int) -> bool:
    """Whether a much-used operand steps by a large power of two, and so falls into few sets of the cache."""
    uses = prod(vector.shape) // vector.span
    return uses >= 256 and vector.shape[-1] >= 64 and vector.strides[-1] * vector.dtype.itemsize % 1024 == 0


def _packed(graph: GraphBuilder, vector: Ref, kept: int) -> Ref:
    """A copy in the order in which the tile reads it."""
    shape = tuple([extent if stride else 1 for extent, stride in zip(vector.shape, vector.strides, strict=True)])
    outer = [axis for axis in memory_order(shape, vector.strides) if axis < kept - 1]
    summed = list(range(kept, len(shape)))
    if prod(vector.shape) // vector.span <= 256:  # little use, so a plain transposition matters more than the reading
        summed = [axis for axis in memory_order(shape, vector.strides) if axis >= kept]
    order = [*outer, *summed, kept - 1]
    return graph.invariant(lambda: graph.arrange(vector._replace(shape=shape), order), vector).broadcast(vector.shape)
