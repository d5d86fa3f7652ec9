"""Join samples into a batch of tensors."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import framework as fw
from framework.tensors import Tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers along a new first axis, inside whatever dicts and tuples hold them."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor | np.ndarray):
        _check_alike(
            "shape", [each.blob.layout.shape if isinstance(each, Tensor) else np.shape(each) for each in batch]
        )
        return fw.stack(list(batch)) if isinstance(first, Tensor) else fw.tensor(np.stack(batch), device="cpu")
    if isinstance(first, int | float | np.number | np.bool_):
        return fw.tensor(list(batch), dtype=fw.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        _check_alike("length", [len(sample) for sample in batch])
        return _like(first, [default_collate(column) for column in zip(*batch, strict=True)])
    raise TypeError(
        f"Cannot collate a {type(first).__name__}: samples are made of tensors, arrays, numbers, strings, dicts "
        "and lists; convert it in the data set, or give the loader a collate_fn"
    )


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays in one sample into tensors."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "biuf":
        return fw.tensor(data, device="cpu")
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, list | tuple):
        return _like(data, [default_convert(item) for item in data])
    return data


def _check_alike(quality: str, found: list[Any]) -> None:
    for number, value in enumerate(found):
        if value != found[0]:
            raise RuntimeError(
                f"The samples of a batch must have one {quality}, got {found[0]} at entry 0 and {value} at entry "
                f"{number}; resize them, or pad them in a collate_fn"
            )


def _like(sample: Any, contents: Any) -> Any:
    """Keep the type of a named tuple or a mutable mapping. Other tuples become lists, as in PyTorch."""
    if isinstance(sample, MutableMapping):
        kept = copy.copy(sample)
        kept.update(contents)
        return kept
    return type(sample)(*contents) if hasattr(sample, "_fields") else contents
