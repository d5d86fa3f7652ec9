"""Show a tensor as text."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.tensors.arguments import choose

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = ["set_printoptions"]

_DEFAULTS: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None}
_PROFILES = {
    None: {},
    "default": _DEFAULTS,
    "short": {**_DEFAULTS, "precision": 2, "edgeitems": 2},
    "full": {**_DEFAULTS, "threshold": sys.maxsize},
}
_options = dict(_DEFAULTS)


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set the digits shown, the size above which only the edges are shown, and the width of a line."""
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    _options.update(choose("set_printoptions", "profile", profile, _PROFILES), sci_mode=sci_mode)
    _options.update({name: value for name, value in given.items() if value is not None})


def _shown(values: np.ndarray) -> np.ndarray:
    """The elements that are printed: all of a small array, and the edges of a large one."""
    edge = _options["edgeitems"]
    if values.size > _options["threshold"]:
        for axis, size in enumerate(values.shape):
            if size > 2 * edge:
                values = values.take(range(-edge, edge), axis)
    return values


def _float_pattern(values: np.ndarray) -> str:
    """One format for all the elements, so that their points line up."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    scientific = _options["sci_mode"]
    if scientific is None:
        scientific = sizes.size and (sizes.max() > min(1e8, 1e3 * sizes.min()) or sizes.min() < 1e-4)
    if scientific:
        return f".{_options['precision']}e"
    return "#.0f" if np.array_equal(sizes, np.floor(sizes)) else f".{_options['precision']}f"


def describe(input: Tensor) -> str:
    """`repr(tensor)`: the values, then whatever cannot be told from them."""
    values, pattern = M.download(input), ""
    if input.dtype.is_floating_point:
        pattern = _float_pattern(_shown(values).astype(np.float64))
    width = max((len(format(x.item(), pattern)) for x in _shown(values).flat if np.isfinite(x)), default=0)
    formatter: Any = {"all": lambda x: format(x.item(), pattern).rjust(width)}
    body = np.array2string(
        values,
        max_line_width=_options["linewidth"],
        threshold=_options["threshold"],
        edgeitems=_options["edgeitems"],
        separator=", ",
        prefix="tensor(",
        formatter=formatter,
    )
    implied = (dtypes.get_default_dtype(), dtypes.int64, dtypes.bool_)[: 3 if values.size else 1]
    notes = {
        f"device='{input.device}'": input.device.type != "cpu",
        f"size={tuple(input.shape)}": values.size == 0 and values.ndim > 1,
        f"dtype={input.dtype}": input.dtype not in implied,
        f"grad_fn=<{getattr(input.grad_fn, 'name', '')}>": input.grad_fn is not None,
        "requires_grad=True": input.requires_grad and input.is_leaf,
    }
    return f"tensor({', '.join([body, *(note for note, applies in notes.items() if applies)])})"


def formatted(input: Tensor, spec: str) -> str:
    """`f"{loss:.4f}"`: a 0-d tensor is formatted as its number."""
    return format(input.item(), spec) if input.ndim == 0 else object.__format__(input, spec)
