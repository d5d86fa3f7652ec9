"""MNIST, Fashion-MNIST, CIFAR-10 and folders of images. A sample is a float (C, H, W) image in [0, 1] and a label."""

import gzip
import math
import os
import struct
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from framework import math as M
from framework.data.datasets import Dataset, take_rows
from framework.data.downloads import download_file
from framework.devices import Device
from framework.dtypes import get_default_dtype
from framework.tensors import Tensor

MAX_FILE_BYTES = 2**30  # unpacked; MNIST's largest file has 47 MB
IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}

Folder = str | os.PathLike[str]
Transform = Callable[[Any], Any] | None


def _on_cpu(array: np.ndarray) -> Tensor:
    return M.upload(array, Device("cpu"))


def _as_floats(pixels: Tensor) -> Tensor:
    """Channels-last bytes, as channels-first floats in [0, 1]."""
    return pixels.movedim(-1, -3).contiguous().to(get_default_dtype()) / 255


class _Images(Dataset[tuple[Any, Any]]):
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
        image, label = _as_floats(self._pixels(index)), int(self.targets[index])
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(label) if self.target_transform else label,
        )

    def __len__(self) -> int:
        return len(self.targets)


class _Published(_Images):
    """A published data set, held in memory as the uint8 tensor `data` and the int64 tensor `targets`."""

    url: ClassVar[str]
    checksums: ClassVar[dict[str, str]]  # the MD5 of each file that is published
    subfolder: ClassVar[str]  # where torchvision puts them

    def __init__(
        self,
        root: Folder,
        train: bool = True,
        download: bool = False,
        *,
        transform: Transform = None,
        target_transform: Transform = None,
    ) -> None:
        if callable(download):
            raise TypeError(f"The third argument of {type(self).__name__} is download; pass transform= by name")
        super().__init__(root, transform, target_transform)
        self.train, self._download = train, download
        images, labels = self._read()
        if len(images) != len(labels) or labels.max(initial=0) >= len(self.classes):
            raise ValueError(
                f"The files in {self.root} are damaged or mixed up: they hold {len(images)} images, and "
                f"{len(labels)} labels up to {labels.max(initial=0)} for {len(self.classes)} classes"
            )
        self.data, self.targets = _on_cpu(images), _on_cpu(labels.astype(np.int64))

    def _read(self) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _find(self, name: str, packed: str) -> Path:
        """The file `name`, or else the published file `packed` that holds it."""
        folder = self.root / self.subfolder
        for path in (self.root / name, folder / name, self.root / packed, folder / packed):
            if path.is_file() and not (self._download and path == folder / packed):  # a download is checked again
                return path
        if not self._download:
            raise FileNotFoundError(f"Found neither {name} nor {packed} in {self.root} or {folder}; pass download=True")
        download_file(self.url + packed, folder / packed, self.checksums[packed])
        return folder / packed

    def _pixels(self, index: int) -> Tensor:
        pixels = self.data[index]
        return pixels.reshape(*pixels.shape[:2], -1)

    def _whole_batch(self, indices: Sequence[Any]) -> list[Any] | None:
        if self.transform or self.target_transform or not isinstance(self.targets, Tensor):
            return None
        rows = take_rows((self.data, self.targets), indices)
        return rows and [_as_floats(rows[0].reshape(*rows[0].shape[:3], -1)), rows[1]]


def read_idx(path: Path, rank: int) -> np.ndarray:
    """The array of bytes in an IDX file, which is gzipped if its name ends in .gz."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{rank + 1}I", file.read(4 * rank + 4))
            if magic != 0x800 + rank:
                raise ValueError(f"{path} is not an IDX file of bytes with {rank} axes: it starts with {magic:#010x}")
            if math.prod(size or 1 for size in shape) > MAX_FILE_BYTES:
                raise ValueError(f"{path} declares the shape {shape}, over the limit of {MAX_FILE_BYTES:,} bytes")
            content = file.read(math.prod(shape) + 1)
    except (EOFError, struct.error) as error:
        raise ValueError(f"{path} is cut off; fetch it again") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged or not gzipped ({error}); fetch it again") from error
    if len(content) != math.prod(shape):
        fault = "is cut off" if len(content) < math.prod(shape) else "is longer than it declares"
        raise ValueError(f"{path} {fault}: its shape {shape} takes {math.prod(shape):,} bytes; fetch it again")
    return np.frombuffer(content, np.uint8).reshape(shape)


class MNIST(_Published):
    """Handwritten digits from four IDX files, plain or gzipped. `data` is (N, 28, 28)."""

    classes = [
        f"{digit} - {name}" for digit, name in enumerate("zero one two three four five six seven eight nine".split())
    ]
    url, subfolder = "https://ossci-datasets.s3.amazonaws.com/mnist/", "MNIST/raw"
    checksums = {
        "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    }

    def _read(self) -> tuple[np.ndarray, np.ndarray]:
        def read(content: str, rank: int) -> np.ndarray:
            name = f"{'train' if self.train else 't10k'}-{content}-idx{rank}-ubyte"
            return read_idx(self._find(name, f"{name}.gz"), rank)

        return read("images", 3), read("labels", 1)


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, in the format of MNIST."""

    classes = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
    url, subfolder = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/", "FashionMNIST/raw"
    checksums = {
        "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
    }


class CIFAR10(_Published):
    """Small colour pictures from the binary version, unpacked or in its archive. `data` is (N, 32, 32, 3)."""

    classes = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    url, subfolder = "https://www.cs.toronto.edu/~kriz/", "cifar-10-batches-bin"
    checksums = {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"}
    file_shape = (10_000, 1 + 3 * 32 * 32)  # each record is a label and three planes

    def _read(self) -> tuple[np.ndarray, np.ndarray]:
        import tarfile

        names = [f"data_batch_{number}.bin" for number in range(1, 6)] if self.train else ["test_batch.bin"]
        size, parts = math.prod(self.file_shape), []
        for name in names:
            path = self._find(name, *self.checksums)
            try:
                with path.open("rb") if path.name == name else tarfile.open(path, "r:gz") as source:
                    member = f"{self.subfolder}/{name}"
                    file: Any = source.extractfile(member) if isinstance(source, tarfile.TarFile) else source
                    parts.append(file.read(size + 1))
            except (EOFError, KeyError, OSError, tarfile.TarError, zlib.error) as error:
                raise ValueError(f"Cannot read {name} from {path} ({error}); fetch it again") from error
            if len(parts[-1]) != size:
                fault = "is cut off" if len(parts[-1]) < size else "is too long"
                raise ValueError(f"{name} in {path.parent} {fault}: it must have {size:,} bytes; fetch it again")
        records = np.frombuffer(b"".join(parts), np.uint8).reshape(-1, self.file_shape[1])
        return np.ascontiguousarray(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), records[:, 0]


def read_image(path: Folder, size: int | tuple[int, int] | None = None) -> np.ndarray:
    """An image as (H, W, 3) bytes: upright, on white where it is transparent, and scaled and cut to fill `size`."""
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise ImportError("Reading images needs Pillow: pip install 'fusegrad[images]'") from error
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the image {path} ({error}); repair or remove it") from error
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    if size is not None:
        image = ImageOps.fit(image, (size, size) if isinstance(size, int) else size[::-1], Image.Resampling.BILINEAR)
    return np.asarray(image)


class ImageFolder(_Images):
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
        found = {
            path.name: _images_under(path) for path in self.root.iterdir() if path.is_dir() and _is_shown(path.name)
        }
        self.classes, self.size = sorted(found), size
        if empty := [name for name in self.classes if not found[name]] or not found:
            lack = f"no images in {empty}" if found else "no subfolders"
            raise FileNotFoundError(f"Found {lack} under {self.root}; it needs one subfolder of images for each class")
        self.samples = [(path, label) for label, name in enumerate(self.classes) for path in found[name]]
        self.targets = [label for _, label in self.samples]

    def _pixels(self, index: int) -> Tensor:
        return _on_cpu(read_image(self.samples[index][0], self.size))


def _is_shown(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _images_under(folder: Path) -> list[str]:
    paths = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = filter(_is_shown, subfolders)
        paths += [os.path.join(parent, n) for n in filter(_is_shown, names) if Path(n).suffix.lower() in IMAGE_SUFFIXES]
    return sorted(paths)
