"""Gives each temporary buffer a place in one arena, which it shares with those that live at other times."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from framework.graph.statements import Buffer

ALIGNMENT = 256  # a multiple of every device's vector
STAGGER = 1 << 12  # large buffers are kept off multiples of this apart, where loads and stores would collide


def plan_memory(uses: Sequence[Iterable[Buffer]], slices: int = 1) -> tuple[dict[Buffer, int], int]:
    """`uses` has the buffers of each step. Returns the byte offset of one slice of each, and the arena's size."""
    steps = [list(dict.fromkeys(buffers)) for buffers in uses]
    last = {buffer: position for position, buffers in enumerate(steps) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    gaps: list[tuple[int, int]] = []  # start and end, the most recently freed last: its memory is still in cache
    top = 0
    for position, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer not in offsets:
                size = _size(buffer, slices)
                fitting = [gap for gap in reversed(gaps) if gap[1] - gap[0] >= size]
                gap = min(fitting, key=lambda gap: (gap[1] - gap[0]).bit_length(), default=None)
                gap = gap or next((gap for gap in gaps if gap[1] == top), (top, top))
                offsets[buffer], end = gap[0], gap[0] + size
                gaps = [other for other in gaps if other != gap] + [(end, gap[1])] * (end < gap[1])
                top = max(top, end)
        for buffer in buffers:
            if last[buffer] == position and buffer.size:
                start, end = offsets[buffer], offsets[buffer] + _size(buffer, slices)
                touching = [gap for gap in gaps if gap[1] == start or gap[0] == end]
                gaps = [gap for gap in gaps if gap not in touching]
                gaps.append((min([start] + [gap[0] for gap in touching]), max([end] + [gap[1] for gap in touching])))
    return offsets, top


def _size(buffer: Buffer, slices: int) -> int:
    size = -(-(buffer.size // slices) * buffer.dtype.itemsize // ALIGNMENT) * ALIGNMENT
    return size + ALIGNMENT * (size > 0 and size % STAGGER == 0)
