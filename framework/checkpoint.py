"""Save and load nested tensors as safetensors files. The format is described in docs/checkpoints.md."""

import json
import math
import os
import shutil
import tempfile
import zlib
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.atomic_write import atomic_write
from framework.devices import Device
from framework.devices.blob import MOST_AXES
from framework.module import Parameter
from framework.tensors import Size, Tensor

VERSION = 1
VERSION_KEY, STRUCTURE_KEY, CHECKSUM_KEY = "fusegrad.version", "fusegrad.structure", "fusegrad.checksum"
MAX_DEPTH = 100
MAX_ITEMS = 2_000_000  # in all containers together
MAX_STRUCTURE_BYTES = 32 * 2**20  # safetensors reads no header over 100 MB, and escaping may double the JSON

File = str | os.PathLike[str] | IO[bytes]
MapLocation = Device | str | Mapping[str, Any] | Callable[[Tensor, str], Tensor | None] | None

# A subclass comes before its base.
_SEQUENCES: dict[str, Any] = {"size": Size, "tuple": tuple, "list": list, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"ordered_dict": OrderedDict, "dict": dict}
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "device": (Device, str, Device),
    "dtype": (dtypes.DType, lambda dtype: dtype.name, dtypes.BY_NAME.__getitem__),
    "float": (float, repr, float),
    "path": (Path, str, Path),
}
_READABLE = {"BOOL", "BF16", "F16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64"}
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
_CHANGED = "so it was damaged or edited; a tool that edits tensors must drop the fusegrad.* metadata"
_PICKLE_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")  # torch.save zips its pickle


class CheckpointError(ValueError, RuntimeError):
    """A file is not a checkpoint that can be read."""


def save(obj: Any, f: File) -> None:
    """Write tensors, arrays, numbers and strings, nested in dicts, lists and tuples, to a path or a binary file.

    A path is replaced atomically.
    """
    import safetensors.numpy

    writer = _Writer()
    structure = json.dumps(writer.encode(obj, ()), separators=(",", ":"))
    _check_size(len(structure), MAX_STRUCTURE_BYTES, "bytes of JSON")
    metadata = {
        "format": "pt",  # Hugging Face asks for it
        VERSION_KEY: str(VERSION),
        STRUCTURE_KEY: structure,
        CHECKSUM_KEY: str(zlib.crc32(structure.encode(), writer.checksum)),
    }
    if not isinstance(f, str | os.PathLike):
        f.write(safetensors.numpy.save(writer.arrays, metadata))
        return
    with atomic_write(f) as draft:
        try:
            safetensors.numpy.save_file(writer.arrays, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write {f}, which is left as it was: {error}") from None


def load(
    f: File, map_location: MapLocation = None, *, weights_only: bool | None = None, mmap: bool | None = None
) -> Any:
    """Read what `save` wrote, or any safetensors file as a dict of tensors. No code from the file is ever run.

    Tensors return to the devices that they were saved from, unless `map_location` names another.
    """
    if isinstance(f, str | os.PathLike):
        return _read(f, str(f), map_location)
    with tempfile.TemporaryDirectory() as folder:  # safetensors reads metadata from paths only
        path = Path(folder, "stream")
        with path.open("wb") as copy:
            shutil.copyfileobj(f, copy)
        return _read(path, "the stream", map_location)


def _check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(f"The object is over the limit of {limit:,} {unit}; turn long lists and texts into tensors")


def _checksum(array: np.ndarray, before: int) -> int:
    """Extend a CRC by an array. Its words are summed first, because a CRC of them all would double a load's time."""
    content = array.reshape(-1).view(np.uint8)
    whole = len(content) - len(content) % 8
    digest = f"{array.dtype.name} {array.shape} {content[:whole].view('<u8').sum()} "
    return zlib.crc32(digest.encode() + content[whole:].tobytes(), before)


class _Writer:
    """Turns an object into JSON, and collects its arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.first_names: dict[Any, str] = {}  # by a tensor's place in memory
        self.items = self.characters = self.checksum = 0

    def encode(self, value: Any, keys: tuple[Any, ...]) -> Any:
        """The JSON for `value`, which `keys` lead to."""
        if len(keys) > MAX_DEPTH:
            raise ValueError(f"Cannot save an object that is nested more than {MAX_DEPTH} deep, or contains itself")
        if isinstance(value, Tensor):
            return {"parameter" if isinstance(value, Parameter) else "tensor": self.tensor(value, keys)}
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype.kind in "biu" or value.dtype.name in dtypes.BY_NAME:
                return {"array" if isinstance(value, np.ndarray) else "scalar": self.array(value, keys)}
        if isinstance(value, str):
            return self.text(value)
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        for tag, kind in _SEQUENCES.items():
            if isinstance(value, kind):
                return {tag: [self.encode(item, (*keys, index)) for index, item in enumerate(self.counted(value))]}
        for tag, kind in _MAPPINGS.items():
            if isinstance(value, kind):
                pairs = self.counted(value.items())
                return {tag: [[self.encode(part, (*keys, pair[0])) for part in pair] for pair in pairs]}
        for tag, (kind, write, _) in _AS_TEXT.items():
            if isinstance(value, kind):
                return {tag: self.text(write(value))}
        place = "".join(f"[{key!r}]" for key in keys)
        advice = "its state_dict()" if hasattr(value, "state_dict") else "plain values"
        raise TypeError(f"Cannot save obj{place}, a {type(value).__name__}: checkpoints hold no pickles; save {advice}")

    def counted(self, container: Any) -> Any:
        """Sizes are checked on the way, because an object that repeats its parts is small until it is written out."""
        self.items += len(container)
        _check_size(self.items, MAX_ITEMS, "items")
        return container

    def text(self, text: str) -> str:
        self.characters += len(text)
        _check_size(self.characters, MAX_STRUCTURE_BYTES, "bytes of JSON")
        return text

    def array(self, array: Any, keys: tuple[Any, ...]) -> str:
        """Put an array under its dotted keys, so that a state dict keeps its names for other readers."""
        name = ".".join(map(str, keys)).encode(errors="backslashreplace").decode() or "value"
        while name in self.arrays or name == "__metadata__":
            name += f"#{len(self.arrays)}"
        self.arrays[name] = np.asarray(array, array.dtype.newbyteorder("="), order="C")  # safetensors ignores strides
        self.checksum = _checksum(self.arrays[name], self.checksum)
        return self.text(name)

    def tensor(self, tensor: Tensor, keys: tuple[Any, ...]) -> list[Any]:
        name, blob = self.array(M.download(tensor), keys), tensor.blob
        first = self.first_names.setdefault((blob.storage, blob.offset, blob.layout), name)
        return [name, str(tensor.device), tensor.requires_grad] + [first] * (first != name)


def _read(path: str | os.PathLike[str], name: str, map_location: MapLocation) -> Any:
    import safetensors

    with open(path, "rb") as file:
        start = file.read(9)
    if start.startswith(_PICKLE_STARTS) and start[8:] != b"{":
        raise CheckpointError(
            f"{name} is a pickle, which could run code when loaded. If you trust it, convert it where PyTorch is "
            "installed: safetensors.torch.save_file(torch.load(OLD_PATH), NEW_PATH)"
        )
    try:
        # Not mapped: a mapped file that another program shortens kills the process.
        with safetensors.safe_open(path, framework="np", backend="pread") as file:
            return _Reader(file, map_location).read()
    except CheckpointError as error:
        raise CheckpointError(f"Cannot load {name}: {error}") from None
    except (safetensors.SafetensorError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"Cannot load {name}: it is cut off, damaged or no safetensors file ({error})") from error


class _Reader:
    """Builds an object from the JSON and the arrays of an open file."""

    def __init__(self, file: Any, map_location: MapLocation) -> None:
        self.file, self.map_location, self.unread = file, map_location, set(file.keys())
        self.tensors: dict[str, Tensor] = {}
        self.checksum = 0

    def read(self) -> Any:
        metadata = self.file.metadata() or {}
        if VERSION_KEY not in metadata and STRUCTURE_KEY not in metadata:
            return {name: self.tensor(name, "cpu", name) for name in sorted(self.unread)}
        version, structure = metadata[VERSION_KEY], metadata[STRUCTURE_KEY]
        if version != str(VERSION):
            raise CheckpointError(f"its format version is {version!r:.20}, not {VERSION}; upgrade fusegrad")
        if len(structure) > MAX_STRUCTURE_BYTES:
            raise CheckpointError(f"its structure is over the limit of {MAX_STRUCTURE_BYTES:,} bytes")
        try:
            tree = json.loads(structure)
        except RecursionError:
            raise CheckpointError(_TOO_DEEP) from None
        result = self.decode(tree, 0)
        checksum = str(zlib.crc32(structure.encode(), self.checksum))
        if metadata.get(CHECKSUM_KEY, checksum) != checksum:
            raise CheckpointError(f"its checksum does not match, {_CHANGED}")
        if self.unread:
            raise CheckpointError(f"its structure has no place for {min(self.unread)!r}, {_CHANGED}")
        return result

    def decode(self, node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise CheckpointError(_TOO_DEEP)
        if not isinstance(node, dict | list):
            return node
        match list(node.items()) if isinstance(node, dict) else None:
            case [(tag, list(items))] if tag in _SEQUENCES:
                return _SEQUENCES[tag](self.decode(item, depth + 1) for item in items)
            case [(tag, list(pairs))] if tag in _MAPPINGS and all(isinstance(pair, list) for pair in pairs):
                return _MAPPINGS[tag]([self.decode(part, depth + 1) for part in pair] for pair in pairs)
            case [("tensor" | "parameter" as tag, [str(name), str(device), bool(requires_grad), *ties])]:
                tensor = self.tensor(name, device, ties[0] if ties else name)
                return Parameter(tensor, requires_grad) if tag == "parameter" else tensor.requires_grad_(requires_grad)
            case [("array" | "scalar" as tag, str(name))]:
                return self.array(name) if tag == "array" else self.array(name)[()]
            case [(tag, str(text))] if tag in _AS_TEXT:
                return _AS_TEXT[tag][2](text)
        raise ValueError(f"{node!r:.80} stands for no value")

    def array(self, name: str) -> np.ndarray:
        if name not in self.unread:  # once each, so that a small file cannot fill the memory
            raise CheckpointError(f"{name!r:.80} is missing or used twice, {_CHANGED}")
        self.unread.remove(name)
        code = self.file.get_slice(name).get_dtype()
        if code not in _READABLE:
            raise CheckpointError(f"{name!r} has the element type {code}; convert it to float32 and save it again")
        if code == "BF16":
            import ml_dtypes  # noqa: F401  (teaches NumPy the type)
        array = self.file.get_tensor(name)
        self.checksum = _checksum(array, self.checksum)
        return array.view(np.uint8).astype(bool) if code == "BOOL" else array  # kernels count on 0 and 1

    def tensor(self, name: str, saved_on: str, first: str) -> Tensor:
        """`first` is the name under which the tensor's memory was first saved."""
        array = self.array(name)
        if array.dtype.kind == "u" and array.itemsize > 1:
            raise CheckpointError(f"{name!r} has the element type {array.dtype}; convert it to int64 and save it again")
        if array.ndim > MOST_AXES:
            raise CheckpointError(f"{name!r} has {array.ndim} dimensions, over the limit of {MOST_AXES}")
        if first == name:
            self.tensors[name] = self.placed(array, name, saved_on)
        return M.detach(self.tensors[first])

    def placed(self, array: np.ndarray, name: str, saved_on: str) -> Tensor:
        target = self.map_location or saved_on
        if callable(target):
            if (moved := target(M.upload(array, Device("cpu")), saved_on)) is not None:
                return moved
            target = saved_on
        try:
            ctx = Device(target.get(saved_on, saved_on) if isinstance(target, Mapping) else target).ctx
        except RuntimeError as error:
            raise CheckpointError(f"{name!r} was saved on {saved_on}; pass map_location='cpu' ({error})") from error
        return M.upload(array, ctx.device)
