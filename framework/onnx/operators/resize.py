"""Resize: along one axis after another, each output is a weighted sum of a few inputs that the host works out."""

import math
from typing import Any, Literal

import numpy as np

from framework import Tensor
from framework import math as M
from framework.onnx.operators.entries import Host, Ints, operator

# Where output i lies in an input of n elements, for a scale s and an output of m elements.
_COORDINATES = {
    "align_corners": lambda i, n, s, m: i * (n - 1) / max(m - 1, 1),
    "asymmetric": lambda i, n, s, m: i / s,
    "half_pixel": lambda i, n, s, m: (i + 0.5) / s - 0.5,
    "half_pixel_symmetric": lambda i, n, s, m: (n - m / s) / 2 + (i + 0.5) / s - 0.5,
    "pytorch_half_pixel": lambda i, n, s, m: (i + 0.5) / s - 0.5 if m > 1 else i * 0,
    "tf_half_pixel_for_nn": lambda i, n, s, m: (i + 0.5) / s,
}
_ROUNDINGS: dict[str, Any] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
}
Coordinates: Any = Literal[tuple(_COORDINATES)]
Rounding: Any = Literal[tuple(_ROUNDINGS)]


def _blend(
    x: Tensor, axis: int, places: np.ndarray, cubic: float | None, squeeze: float, exclude_outside: int
) -> Tensor:
    """Filter with a tent, or with Keys' kernel of this `cubic` coefficient. A `squeeze` below 1 widens the filter."""
    reach = math.ceil((1 if cubic is None else 2) / squeeze)
    taps = np.floor(places)[:, None] + np.arange(1 - reach, 1 + reach)
    gap = abs(taps - places[:, None]) * squeeze
    if cubic is None:
        weights = np.maximum(1 - gap, 0)
    else:
        near, far = ((cubic + 2) * gap - cubic - 3) * gap**2 + 1, (((gap - 5) * gap + 8) * gap - 4) * cubic
        weights = np.select([gap <= 1, gap < 2], [near, far])
    if exclude_outside:
        weights *= (taps >= 0) & (taps < x.shape[axis])
    weights = (weights / weights.sum(1, keepdims=True)).reshape(*taps.shape, *[1] * (x.ndim - axis - 1))
    return (_pick(x, axis, taps) * M.upload(weights.astype(x.dtype.numpy), x.device)).sum(axis + 1)


def _pick(x: Tensor, axis: int, places: np.ndarray) -> Tensor:
    return M.Take(x, M.upload(places.clip(0, x.shape[axis] - 1).astype(np.int64), x.device), axis)


@operator("Resize")
def resize(
    x: Tensor,
    roi: Host = None,
    scales: Host = None,
    sizes: Host = None,
    *,
    antialias: int = 0,
    axes: Ints = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
    opset: int,
) -> Tensor:
    """Resample to other sizes. `roi` and `extrapolation_value` concern only cropping, which is not supported."""
    if opset < 11:  # The second input held the scales, and there was one way to place the outputs.
        scales, coordinate_transformation_mode, nearest_mode = roi, "asymmetric", "floor"
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    lengths = [x.shape[axis] for axis in axes]
    if not sizes:
        sizes = [n if scale == 1 else int(np.float32(scale) * n) for scale, n in zip(scales, lengths, strict=True)]
    else:
        scales = [size / length for size, length in zip(sizes, lengths, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            scales = [(min if keep_aspect_ratio_policy == "not_larger" else max)(scales)] * len(axes)
            sizes = [int(scales[0] * length + 0.5) for length in lengths]
    result = x if mode == "nearest" or x.is_floating_point() else x.float()
    for axis, length, scale, size in zip(axes, lengths, scales, sizes, strict=True):
        if scale == 1:
            continue
        places = _COORDINATES[coordinate_transformation_mode](np.arange(size, dtype=float), length, scale, size)
        if mode == "nearest":
            rounding = "ceil" if opset < 11 and scale < 1 else nearest_mode
            result = _pick(result, axis, _ROUNDINGS[rounding](places.round(9)))
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            result = _blend(result, axis, places, cubic, min(scale, 1) if antialias else 1, exclude_outside)
    return result.to(x.dtype)


@operator("Upsample")
def upsample(x: Tensor, scales: Host, *, mode: Literal["nearest", "linear"] = "nearest") -> Tensor:
    """Enlarge by a factor for each axis."""
    return resize(x, scales, mode=mode, opset=10)
