"""Margins around the last axes: constant, mirrored, repeated or wrapped."""

import math
from collections.abc import Sequence
from typing import Any

import framework as fw
from framework import Tensor
from framework import math as M
from layers.functional.shapes import check_tensors

# For each padding mode: how much wider than the axis a margin may be, and where position i of an axis of n reads.
_BORDERS: dict[str, tuple[float, Any]] = {
    "reflect": (-1, lambda i, n: n - 1 - (n - 1 - i.abs()).abs()),
    "replicate": (math.inf, lambda i, n: i.clamp(0, n - 1)),
    "circular": (0, lambda i, n: i % n),
}


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add margins. `pad` holds the widths before and after the last axis, then the axis before it, and so on."""
    check_tensors("pad", input)
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(f"pad expects two widths an axis for at most {input.ndim} axes, got {tuple(pad)}")
    widths = [(0, 0)] * (input.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    if mode == "constant":
        return M.Pad(input, value or 0, tuple(widths))
    if mode not in _BORDERS:
        raise ValueError(f"pad: mode must be 'constant', 'reflect', 'replicate' or 'circular', got {mode!r}")
    if value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value, got {value}")
    allowance, source = _BORDERS[mode]
    out = input
    for axis, (before, after) in enumerate(widths):
        if before or after:
            length = input.shape[axis]
            if length == 0 or max(before, after) > length + allowance:
                raise RuntimeError(f"pad: axis {axis} of {tuple(input.shape)} is too short to {mode} {tuple(pad)}")
            if mode == "circular":  # Wrapping goes round what is left after cropping.
                out = out.narrow(axis, max(-before, 0), length + min(before, 0) + min(after, 0))
                before, after, length = max(before, 0), max(after, 0), out.shape[axis]
            out = M.Take(out, source(fw.arange(-before, length + after, device=input.device), length), axis)
    return input.clone() if out is input else out
