"""Labelled images, and folders of them. A sample is a float (C, H, W) image in [0, 1] and a label."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework import math as M
from framework.data.collate import default_collate
from framework.data.datasets import Dataset
from framework.devices import Device
from framework.dtypes import get_default_dtype
from framework.tensors import Tensor

# Pillow goes by content, not by name, and for other formats it may start other programs.
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}

Folder = str | os.PathLike[str]
Transform = Callable[[Any], Any] | None


def as_floats(pixels: Tensor) -> Tensor:
    """Channels-last bytes, as channels-first floats in [0, 1]."""
    return pixels.movedim(-1, -3).contiguous().to(get_default_dtype()) / 255


class LabelledImages(Dataset[tuple[Any, Any]]):
    """Labelled images. A subclass sets `targets` and gives `_pixels`."""

    classes: Sequence[str]
    targets: Any

    def __init__(self, root: Folder, transform: Transform, target_transform: Transform) -> None:
        self.root, self.transform, self.target_transform = Path(root).expanduser(), transform, target_transform

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes)}

    def _pixels(self, index: int) -> Tensor:
        raise NotImplementedError

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image, label = as_floats(self._pixels(index)), int(self.targets[index])
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(label) if self.target_transform else label,
        )

    def __len__(self) -> int:
        return len(self.targets)


class ImageFolder(LabelledImages):
    """The images under `root`, with one subfolder for each class. `size` brings them to one (height, width)."""

    def __init__(
        self,
        root: Folder,
        transform: Transform = None,
        target_transform: Transform = None,
        *,
        size: int | tuple[int, int] | None = None,
    ) -> None:
        super().__init__(root, transform, target_transform)
        found: dict[str, list[str]] = {}
        for folder in filter(os.DirEntry.is_dir, _shown(self.root)):
            name = unicodedata.normalize("NFC", folder.name)  # macOS splits off accents, which would reorder the labels
            found.setdefault(name, []).extend(_images_under(folder, {self.root.resolve()}))
        self.classes, self.size = sorted(found), size
        if empty := [name for name in self.classes if not found[name]] or not found:
            lack = f"no images in {empty}" if found else "no subfolders"
            raise FileNotFoundError(f"Found {lack} under {self.root}; it needs one subfolder of images for each class")
        self.samples = [(path, label) for label, name in enumerate(self.classes) for path in sorted(found[name])]
        self.targets = [label for _, label in self.samples]

    def _pixels(self, index: int) -> Tensor:
        return M.upload(read_image(self.samples[index][0], self.size), Device("cpu"))

    def _whole_batch(self, indices: Sequence[Any]) -> list[Any] | None:
        if self.transform or self.target_transform:
            return None
        samples = [(read_image(self.samples[index][0], self.size), int(self.targets[index])) for index in indices]
        pixels, labels = default_collate(samples)
        return [as_floats(pixels), labels]


def _shown(folder: Folder) -> list[os.DirEntry[str]]:
    return [entry for entry in os.scandir(folder) if not entry.name.startswith(".") and entry.name != "__MACOSX"]


def _images_under(folder: Folder, above: set[Path]) -> Iterator[str]:
    """Links are followed, unless they lead back to one of the folders `above`."""
    if (real := Path(folder).resolve()) in above:
        return
    for entry in _shown(folder):
        if entry.is_dir():
            yield from _images_under(entry, above | {real})
        elif os.path.splitext(entry.name)[1].lower() in SUFFIXES:
            yield entry.path


def read_image(path: Folder, size: int | tuple[int, int] | None = None) -> np.ndarray:
    """An image as (H, W, 3) bytes: upright, on white where it is transparent, and scaled and cut to fill `size`."""
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise ImportError("Reading images needs Pillow: pip install 'fusegrad[images]'") from error
    wanted = (size, size) if isinstance(size, int) else size and size[::-1]  # width first
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.mode == "F" or (image.mode, image.format) == ("I", "TIFF"):
                raise ValueError("its pixels are floats or signed integers, which have no fixed white")
            if wanted:  # A JPEG decodes faster at a half to an eighth of its size. Twice the result's keeps it sharp.
                image.draft(None, (2 * max(wanted),) * 2)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the image {path} ({error}); repair or remove it") from error
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "RGB":
        image = image.convert("RGB")
    if wanted and wanted != image.size:
        image = ImageOps.fit(image, wanted, Image.Resampling.BILINEAR)
    return np.asarray(image)
