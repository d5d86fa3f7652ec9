"""The two kinds of data set, and the data sets that are made of tensors or of other data sets."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, Generic, TypeVar

import numpy as np

from framework import math as M
from framework.data.samplers import host_random
from framework.tensors import Tensor

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Samples that are found by index. A subclass defines `__getitem__` and usually `__len__`."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Any) -> "Dataset[Sample]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample]):
    """A stream of samples. A subclass defines `__iter__`; each worker of a loader iterates over its own copy."""

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __add__(self, other: Any) -> "Dataset[Sample]":
        return ChainDataset([self, other])


def whole_batch(dataset: Any, indices: Sequence[Any]) -> list[Any] | None:
    """The collated samples at `indices`, from data sets that can gather them at once; None from the others."""
    # A subclass that finds its samples in its own way must not inherit the short cut.
    for kind in type(dataset).__mro__:
        if "_whole_batch" in vars(kind):
            return dataset._whole_batch(indices)
        if "__getitem__" in vars(kind) or "__getitems__" in vars(kind):
            break
    return None


def take_rows(tensors: Sequence[Tensor], indices: Sequence[Any]) -> list[Tensor] | None:
    """Those rows of each tensor, or None unless the indices are plain integers."""
    rows = np.asarray(indices)
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        return None
    rows = rows.astype(np.int64, copy=False)
    return [tensor[M.upload(rows, tensor.device)] for tensor in tensors]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if not tensors or not all(isinstance(tensor, Tensor) for tensor in tensors):
            kinds = [type(tensor).__name__ for tensor in tensors]
            raise TypeError(f"TensorDataset takes one or more tensors, got {kinds}; convert arrays with as_tensor()")
        shapes = [tuple(tensor.shape) for tensor in tensors]
        if not all(shape and shape[0] == shapes[0][0] for shape in shapes):
            raise ValueError(f"TensorDataset needs the same number of rows in each tensor, got shapes {shapes}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return self.tensors[0].shape[0]

    def _whole_batch(self, indices: Sequence[Any]) -> list[Any] | None:
        return take_rows(self.tensors, indices)


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Any) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Sample:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)

    def _whole_batch(self, indices: Sequence[Any]) -> list[Any] | None:
        table = M.download(self.indices) if isinstance(self.indices, Tensor) else self.indices
        return whole_batch(self.dataset, [table[index] for index in indices])


class ConcatDataset(Dataset[Sample]):
    """Several indexed data sets, end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise ValueError("ConcatDataset takes one or more indexed data sets; for iterable ones use ChainDataset")
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> Sample:
        if not -len(self) <= index < len(self):
            raise IndexError(f"Index {index} is out of range for {len(self)} samples")
        index = int(index) % len(self)
        part = bisect_right(self.cumulative_sizes, index)
        return self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Sample]):
    """Several iterable data sets, end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[Sample]:
        return chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(dataset: Any, lengths: Sequence[float], generator: Any = None) -> list[Subset[Any]]:
    """Deal the samples at random into subsets of the given sizes, or of fractions that add up to 1."""
    total, sizes = len(dataset), [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        sizes = [math.floor(total * fraction) for fraction in lengths]
        for spare in range(total - sum(sizes)):
            sizes[spare % len(sizes)] += 1
    if sum(sizes) != total or min(lengths, default=0) < 0:
        raise ValueError(
            f"Cannot split {total} samples into {list(lengths)}; give sizes that add up to {total}, or to 1"
        )
    order = host_random(generator).permutation(total).tolist()
    return [Subset(dataset, order[end - size : end]) for size, end in zip(sizes, accumulate(sizes), strict=True)]
