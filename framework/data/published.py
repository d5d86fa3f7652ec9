"""MNIST, Fashion-MNIST and CIFAR-10, read from the files in which they were published."""

import gzip
import io
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from framework import math as M
from framework.data.datasets import take_rows
from framework.data.downloads import download_file
from framework.data.images import Folder, LabelledImages, Transform, as_floats
from framework.devices import Device
from framework.tensors import Tensor

MAX_IDX_BYTES = 2**30  # unpacked; MNIST's largest file has 47 MB


class _Published(LabelledImages):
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
        self.data, self.targets = (M.upload(array, Device("cpu")) for array in (images, labels.astype(np.int64)))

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
        return rows and [as_floats(rows[0].reshape(*rows[0].shape[:3], -1)), rows[1]]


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
        names = [f"data_batch_{number}.bin" for number in range(1, 6)] if self.train else ["test_batch.bin"]
        size, parts = math.prod(self.file_shape), []
        unpack = cache(lambda path: _read_at_most(path, 6 * size + 2**20))  # six batches, and the archive's notes
        for name in names:
            path = self._find(name, *self.checksums)
            parts.append(_read_at_most(path, size) if path.name == name else _member(unpack(path), name, path))
            if len(parts[-1]) != size:
                raise ValueError(f"{name} in {path.parent} is cut off or too long: it must have {size:,} bytes")
        records = np.frombuffer(b"".join(parts), np.uint8).reshape(-1, self.file_shape[1])
        return np.ascontiguousarray(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), records[:, 0]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """A file, which is gzipped if its name ends in .gz. gzip's checksum is checked when it is read to its end."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield file
    except (EOFError, struct.error) as error:
        raise ValueError(f"{path} is cut off; fetch it again") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged or not gzipped ({error}); fetch it again") from error


def _read_at_most(path: Path, limit: int) -> bytes:
    with _opened(path) as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise ValueError(f"{path} holds more than the limit of {limit:,} bytes; fetch it again")
    return content


def _member(archive: bytes, name: str, path: Path) -> bytes:
    """The file of this name, in any folder of the unpacked archive from `path`."""
    import tarfile

    try:
        for member in tarfile.TarFile(fileobj=io.BytesIO(archive)):
            if member.isfile() and Path(member.name).name == name and not member.issparse():
                return archive[member.offset_data : member.offset_data + member.size]
    except (tarfile.TarError, OverflowError, RecursionError, ValueError) as error:
        raise ValueError(f"{path} is damaged or no archive ({error}); fetch it again") from error
    raise ValueError(f"{path} holds no {name}; fetch the binary version")


def read_idx(path: Path, rank: int) -> np.ndarray:
    """The array of bytes in an IDX file."""
    with _opened(path) as file:
        magic, *shape = struct.unpack(f">{rank + 1}I", file.read(4 * rank + 4))
        if magic != 0x800 + rank:
            raise ValueError(f"{path} is not an IDX file of bytes with {rank} axes: it starts with {magic:#010x}")
        if math.prod(size or 1 for size in shape) > MAX_IDX_BYTES:
            raise ValueError(f"{path} declares the shape {shape}, over the limit of {MAX_IDX_BYTES:,} bytes")
        content = file.read(math.prod(shape) + 1)
    if len(content) != math.prod(shape):
        fault = "is cut off" if len(content) < math.prod(shape) else "is longer than it declares"
        raise ValueError(f"{path} {fault}: its shape {shape} takes {math.prod(shape):,} bytes; fetch it again")
    return np.frombuffer(content, np.uint8).reshape(shape)
