"""Attention. Long sequences go a block of queries at a time, and their gradient computes each block's weights again,
so memory grows with the length and not with its square. A causal block skips the keys that none of it sees."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

from framework.math.arithmetic import Exp, Where
from framework.math.copies import Concat, Empty, Pad
from framework.math.normalization import SoftMaxBackward, shift_to_peak, typed_like, widened
from framework.math.operand import Operand
from framework.math.products import MatMul, check_same_type, transposed
from framework.math.records import composite
from framework.math.reductions import Sum, positions
from framework.math.views import Slice

FEW_KEYS = 256  # below this the weights are small, and keeping them beats computing them twice
BLOCK = 64  # queries, at least
MOST_SHAPES = 8  # of causal blocks: each needs kernels of its own


class _Block(NamedTuple):
    """`count` queries from `start` on, which see only the first `seen` keys."""

    start: int
    count: int  # type: ignore[assignment]
    seen: int

    def queries(self, x: Operand) -> Any:
        return Slice(x, x.ndim - 2, self.start, self.count)

    def keys(self, x: Operand, axis: int = -2) -> Any:
        return Slice(x, x.ndim + axis, 0, self.seen)

    def share(self, x: Operand) -> Any:
        """Of something that broadcasts to (..., queries, keys)."""
        x = self.queries(x) if x.ndim > 1 and x.shape[-2] > 1 else x
        return self.keys(x, -1) if x.ndim and x.shape[-1] > 1 else x


def _blocks(query: Operand, key: Operand, causal: bool) -> list[_Block]:
    queries, keys = query.shape[-2], key.shape[-2]
    step = BLOCK * -(-queries // (BLOCK * MOST_SHAPES))
    rows = min(step, 2 * BLOCK) if query.blob.layout.ctx.traits.cache_bytes else 16 * BLOCK
    if keys < FEW_KEYS or queries < 2 * max(rows, BLOCK):
        return [_Block(0, queries, keys)]
    spans = [(start, min(rows, queries - start)) for start in range(0, queries, rows)]
    return [
        _Block(start, count, min(-(-(start + count) // step) * step, keys) if causal else keys)
        for start, count in spans
    ]


def _weights(block: _Block, query: Operand, key: Operand, mask: Operand | None, scale: Operand, causal: bool) -> Any:
    scores = widened("Attention", MatMul(block.queries(query), transposed(block.keys(key)))) * block.share(scale)
    if mask is not None:
        scores = scores + block.share(mask)
    last = scores.ndim - 1
    if causal:
        scores = Where(positions(scores, last) <= positions(scores, last - 1) + block.start, scores, -inf)
    peak = shift_to_peak(scores, last)[1]
    grown = Exp(scores - Where(peak == -inf, 0, peak))
    total = Sum(grown, (last,))
    return typed_like(grown * (1 / Where(total == 0, 1, total)), query.dtype)


def _joined(parts: Sequence[Any]) -> Any:
    return Concat(parts, parts[0].ndim - 2) if len(parts) > 1 else parts[0]


def _lengthened(x: Operand, axis: int, length: int) -> Any:
    widths = [(0, 0)] * x.ndim
    widths[axis] = 0, length - x.shape[axis]
    return Pad(x, 0, tuple(widths)) if length > x.shape[axis] else x


def _add_product(total: Any, pairs: Operand, rows: Operand) -> Any:
    """Add a block's `pairs.T @ rows` to the sum over the blocks before it, which saw no more keys than it does."""
    if total is None:
        return MatMul(transposed(pairs), rows)
    return _lengthened(total, -2, pairs.shape[-1]) + MatMul(transposed(pairs), rows)


@composite
def Attention(
    query: Operand, key: Operand, value: Operand, mask: Operand | None, scale: Operand, *, causal: bool
) -> Any:
    """Mix the values by softmax(query @ key.T * scale + mask).

    With `causal`, a query sees the keys up to its own index. One that may see none gives zeros.
    """
    check_same_type("Attention", query, key, value)
    if min(query.ndim, key.ndim, value.ndim) < 2 or key.shape[-2:] != (value.shape[-2], query.shape[-1]):
        shapes = ", ".join(str(tuple(part.shape)) for part in (query, key, value))
        raise RuntimeError(f"Attention expects shapes (..., L, E), (..., S, E) and (..., S, V), got {shapes}")
    pairs = query.shape[-2], key.shape[-2]
    for name, x in (("mask", mask), ("scale", scale)):
        if x is not None and any(n not in (1, m) for n, m in zip(x.shape[::-1], pairs[::-1], strict=False)):
            raise RuntimeError(f"Attention's {name} must broadcast to {pairs} in its last axes, got {tuple(x.shape)}")
    parts = []
    for block in _blocks(query, key, causal):
        weights = _weights(block, query, key, mask, scale, causal)
        parts.append(MatMul(weights, block.keys(value)))
    return _joined(parts), weights if len(parts) == 1 else Empty((0,), query.dtype, query.device)


def _gradient(
    g: Operand,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None,
    scale: Operand,
    out2: Operand,
    causal: bool,
    needs: Any,
) -> Any:
    blocks, length = _blocks(query, key, causal), key.shape[-2]
    by_query: list[Any] = []
    of_key: Any = None
    of_value: Any = None
    for block in blocks:
        weights = out2 if len(blocks) == 1 else _weights(block, query, key, mask, scale, causal)
        slope, queries, keys = block.queries(g), block.queries(query), block.keys(key)
        scores = SoftMaxBackward(MatMul(slope, transposed(block.keys(value))), weights, g.ndim - 1)
        scaled = scores * block.share(scale)
        of_scale = scores * MatMul(queries, transposed(keys)) if needs[4] else scores
        by_query.append([MatMul(scaled, keys), *(_lengthened(x, -1, length) for x in (scores, of_scale))])
        of_key, of_value = _add_product(of_key, scaled, queries), _add_product(of_value, weights, slope)
    of_query, of_mask, of_scale = (_joined(parts) for parts in zip(*by_query, strict=True))
    return of_query, _lengthened(of_key, -2, length), _lengthened(of_value, -2, length), of_mask, of_scale


Attention.differentiate(_gradient, first_order_only=True)
