"""Save and load nested tensors as safetensors files. The format is described in docs/checkpoints.md."""

import json
import math
import os
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from framework import dtypes
from framework import math as M
from framework.atomic_write import atomic_write
from framework.devices import Device
from framework.module import Module, Parameter
from framework.tensors import Size, Tensor

VERSION = 1
VERSION_KEY, STRUCTURE_KEY = "fusegrad.version", "fusegrad.structure"
MAX_DEPTH = 100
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
_PICKLE_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")  # torch.save zips its pickle


class CheckpointError(ValueError, RuntimeError):
    """A file is not a checkpoint that can be read."""


def save(obj: Any, f: File) -> None:
    """Write tensors, arrays, numbers and strings, nested in dicts, lists and tuples, to a path or a binary file.

    A path is replaced atomically.
    """
    import safetensors.numpy

    arrays: dict[str, np.ndarray] = {}
    structure = json.dumps(_encode(obj, (), arrays), separators=(",", ":"))
    if len(structure) > MAX_STRUCTURE_BYTES:
        raise ValueError(
            f"The lists and strings to save take {len(structure):,} bytes, over the limit of "
            f"{MAX_STRUCTURE_BYTES:,}; turn long lists of numbers into tensors"
        )
    metadata = {"format": "pt", VERSION_KEY: str(VERSION), STRUCTURE_KEY: structure}  # Hugging Face asks for "pt"
    if not isinstance(f, str | os.PathLike):
        f.write(safetensors.numpy.save(arrays, metadata))
        return
    with atomic_write(f) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)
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


def _encode(value: Any, keys: tuple[Any, ...], arrays: dict[str, np.ndarray]) -> Any:
    """The JSON for `value`, which `keys` lead to. Its tensors go into `arrays`."""
    if len(keys) > MAX_DEPTH:
        raise ValueError(f"Cannot save an object that is nested more than {MAX_DEPTH} deep, or that contains itself")
    if isinstance(value, Tensor):
        tag = "parameter" if isinstance(value, Parameter) else "tensor"
        return {tag: [_store(M.download(value), keys, arrays), str(value.device), value.requires_grad]}
    if isinstance(value, np.ndarray | np.generic) and (value.dtype.kind in "biu" or value.dtype.name in dtypes.BY_NAME):
        return {"array" if isinstance(value, np.ndarray) else "scalar": _store(value, keys, arrays)}
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    for tag, (kind, write, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return {tag: write(value)}
    for tag, kind in _SEQUENCES.items():
        if isinstance(value, kind):
            return {tag: [_encode(item, (*keys, index), arrays) for index, item in enumerate(value)]}
    for tag, kind in _MAPPINGS.items():
        if isinstance(value, kind):
            return {tag: [[_encode(part, (*keys, pair[0]), arrays) for part in pair] for pair in value.items()]}
    place = "".join(f"[{key!r}]" for key in keys)
    advice = "its state_dict()" if isinstance(value, Module) or hasattr(value, "state_dict") else "plain values"
    raise TypeError(f"Cannot save obj{place}, a {type(value).__name__}: checkpoints hold no pickles; save {advice}")


def _store(array: Any, keys: tuple[Any, ...], arrays: dict[str, np.ndarray]) -> str:
    """Put an array under its dotted keys, so that a state dict keeps its names for other readers."""
    name = ".".join(map(str, keys)).encode(errors="backslashreplace").decode() or "value"
    while name in arrays or name == "__metadata__":
        name += f"#{len(arrays)}"
    arrays[name] = np.asarray(array, order="C")  # safetensors ignores strides
    return name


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
        with safetensors.safe_open(path, framework="np") as file:
            metadata, reader = file.metadata() or {}, _Reader(file, map_location)
            if VERSION_KEY not in metadata:
                return {key: reader.tensor(key, "cpu", False) for key in file.keys()}
            if metadata[VERSION_KEY] != str(VERSION):
                raise CheckpointError(
                    f"its format version is {metadata[VERSION_KEY]!r:.20}, not {VERSION}; upgrade fusegrad"
                )
            if len(metadata[STRUCTURE_KEY]) > MAX_STRUCTURE_BYTES:
                raise CheckpointError(f"its structure is over the limit of {MAX_STRUCTURE_BYTES:,} bytes")
            return reader.decode(json.loads(metadata[STRUCTURE_KEY]), 0)
    except CheckpointError as error:
        raise CheckpointError(f"Cannot load {name}: {error}") from None
    except (safetensors.SafetensorError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"Cannot load {name}: it is cut off, damaged or no safetensors file ({error})") from error


class _Reader:
    """Builds objects from the JSON and the arrays of an open file."""

    def __init__(self, file: Any, map_location: MapLocation) -> None:
        self.file, self.map_location, self.unread = file, map_location, set(file.keys())

    def decode(self, node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise CheckpointError(f"it is nested more than {MAX_DEPTH} deep")
        if not isinstance(node, dict | list):
            return node
        [(tag, content)] = dict(node).items()
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](self.decode(item, depth + 1) for item in content)
        if tag in _MAPPINGS:
            return _MAPPINGS[tag]([self.decode(part, depth + 1) for part in pair] for pair in content)
        if tag in ("tensor", "parameter"):
            tensor = self.tensor(*content)
            return Parameter(tensor, tensor.requires_grad) if tag == "parameter" else tensor
        if tag in ("array", "scalar"):
            return self.array(content) if tag == "array" else self.array(content)[()]
        return _AS_TEXT[tag][2](content)

    def array(self, name: str) -> np.ndarray:
        self.unread.remove(name)  # once each, so that a small file cannot fill the memory
        code = self.file.get_slice(name).get_dtype()
        if code not in _READABLE:
            raise CheckpointError(f"{name!r} has the element type {code}; convert it to float32 and save it again")
        if code == "BF16":
            import ml_dtypes  # noqa: F401  (teaches NumPy the type)
        array = self.file.get_tensor(name)
        return array.view(np.uint8).astype(bool) if code == "BOOL" else array  # kernels count on 0 and 1

    def tensor(self, name: str, saved_on: str, requires_grad: bool) -> Tensor:
        array, target = self.array(name), self.map_location or saved_on
        if array.dtype.name not in dtypes.BY_NAME:
            raise CheckpointError(f"{name!r} has the element type {array.dtype}; convert it to int64 and save it again")
        if callable(target):
            moved = target(M.upload(array, Device("cpu")), saved_on)
            if moved is not None:
                return moved.requires_grad_(requires_grad)
            target = saved_on
        try:
            ctx = Device(target.get(saved_on, saved_on) if isinstance(target, Mapping) else target).ctx
        except RuntimeError as error:
            raise CheckpointError(f"{name!r} was saved on {saved_on}; pass map_location='cpu' ({error})") from error
        return M.upload(array, ctx.device).requires_grad_(requires_grad)
