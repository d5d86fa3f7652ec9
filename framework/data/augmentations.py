"""Augmentations of (..., C, H, W) images, with a separate draw for each image.

They are tensor operations, so they run on a whole batch, on its device, and inside a compiled step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import framework as fw
from framework import math as M
from framework.data.samplers import checked_count
from framework.tensors import Tensor


def _one_for_each(images: Any) -> tuple[int, ...]:
    """The shape that holds one number for each image."""
    if not isinstance(images, Tensor) or images.ndim < 3:
        found = f"shape {tuple(images.shape)}" if isinstance(images, Tensor) else f"a {type(images).__name__}"
        raise ValueError(f"An augmentation takes a tensor of shape (..., C, H, W), got {found}")
    return (*images.shape[:-3], 1, 1, 1)


def _height_and_width(name: str, value: Any, least: int) -> list[int]:
    pair = value if isinstance(value, Sequence) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} is one integer or two, got {value!r}")
    return [checked_count(name, part, least) for part in pair]


@dataclass
class Compose:
    """Apply several transforms in order."""

    transforms: Sequence[Callable[[Any], Any]]

    def __call__(self, images: Any) -> Any:
        for transform in self.transforms:
            images = transform(images)
        return images


class Normalize:
    """Subtract `mean` and divide by `std`, which hold one number, or one for each channel."""

    def __init__(self, mean: Any, std: Any) -> None:
        self.mean, self.std = (np.asarray(values, np.float64).reshape(-1, 1, 1) for values in (mean, std))
        if not self.std.all():
            raise ValueError(f"Normalize divides by std, which must not be 0; got {std}")
        self._tensors: dict[Any, list[Tensor]] = {}  # by type and device

    def __call__(self, images: Tensor) -> Tensor:
        _one_for_each(images)
        if not images.dtype.is_floating_point or not {len(self.mean), len(self.std)} <= {1, images.shape[-3]}:
            raise ValueError(
                f"Normalize takes float images with {max(len(self.mean), len(self.std))} channels, got "
                f"{images.dtype.name} of shape {tuple(images.shape)}; divide bytes by 255, and put channels first"
            )
        key = images.dtype, images.device
        if key not in self._tensors:
            self._tensors[key] = [fw.tensor(part, dtype=key[0], device=key[1]) for part in (self.mean, 1 / self.std)]
        mean, scale = self._tensors[key]
        return (images - mean) * scale


class RandomCrop:
    """Pad by `padding` (left and right, top and bottom) with `fill`, then cut out `size` (height, width) anywhere."""

    def __init__(self, size: int | Sequence[int], padding: int | Sequence[int] = 0, *, fill: float = 0) -> None:
        self.size, self.fill = _height_and_width("size", size, 1), fill
        self.padding = _height_and_width("padding", padding, 0)[::-1]

    def __call__(self, images: Tensor) -> Tensor:
        each, device = _one_for_each(images), images.device
        widths = tuple((width, width) for width in [0] * (images.ndim - 2) + self.padding)
        images = M.Pad(images, self.fill, widths)
        if any(size > extent for size, extent in zip(self.size, images.shape[-2:], strict=True)):
            raise ValueError(f"Cannot crop {self.size} from padded images of shape {tuple(images.shape)}")
        for axis, size, shape in zip((-2, -1), self.size, ((-1, 1), (-1,)), strict=True):
            start = fw.randint(images.shape[axis] - size + 1, each, device=device)
            images = M.Gather(images, start + M.Iota(size, device).reshape(shape), images.ndim + axis)
        return images


class RandomHorizontalFlip:
    """Mirror each image with the chance `p`."""

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"p is a chance between 0 and 1, got {p}")
        self.p = p

    def __call__(self, images: Tensor) -> Tensor:
        return fw.where(fw.rand(_one_for_each(images), device=images.device) < self.p, images.flip(-1), images)
