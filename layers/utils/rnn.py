"""Batches of sequences of unequal length: padded to the longest, or packed with no padding."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import framework as fw
from framework import Tensor
from framework import math as M
from layers import functional as F


class PackedSequence(NamedTuple):
    """The elements of several sequences in order of time; at each time, longer sequences come first."""

    data: Tensor
    batch_sizes: Tensor  # how many sequences reach each time; always on the CPU
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> "PackedSequence":
        """Move or cast the data. Takes the arguments of `Tensor.to`."""
        data = self.data.to(*args, **kwargs)
        return PackedSequence(data, self.batch_sizes, *(None if o is None else o.to(data.device) for o in self[2:]))


def presence(batch_sizes: Tensor) -> np.ndarray:
    """Tell which places of the padded (time, batch) grid a packed sequence fills."""
    sizes = np.array(batch_sizes.tolist())
    return np.arange(sizes[0]) < sizes[:, None]


def pack_grid(padded: Tensor, present: np.ndarray) -> Tensor:
    """Keep the places of (time, batch, ...) that are present."""
    places = M.upload(np.flatnonzero(present), padded.device)
    return M.Take(padded[: len(present)].flatten(0, 1), places, 0)


def unpack_grid(data: Tensor, present: np.ndarray, padding_value: float = 0.0) -> Tensor:
    """Lay packed data out as (time, batch, ...)."""
    places = np.where(present, present.cumsum().reshape(present.shape) - 1, len(data))
    filler = data.new_full((1, *data.shape[1:]), padding_value)
    return M.Take(fw.cat([data, filler]), M.upload(places, data.device), 0)


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack sequences of shape (length, ...), padding each to the longest."""
    sequences = list(sequences)
    if not sequences:
        raise RuntimeError("pad_sequence needs at least one sequence")
    if padding_side not in ("left", "right"):
        raise ValueError(f"pad_sequence: padding_side must be 'left' or 'right', got {padding_side!r}")
    longest, padded = max(map(len, sequences)), []
    for sequence in sequences:
        gap = longest - len(sequence)
        widths = (0, 0) * (sequence.ndim - 1) + ((0, gap) if padding_side == "right" else (gap, 0))
        padded.append(F.pad(sequence, widths, value=padding_value))
    return fw.stack(padded, 0 if batch_first else 1)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding of a batch, so that a recurrent layer stops at the end of each sequence."""
    counts = np.array(lengths.tolist() if isinstance(lengths, Tensor) else list(map(int, lengths)), np.int64)
    padded = input.transpose(0, 1) if batch_first else input
    if padded.ndim < 2 or counts.shape != (padded.shape[1],) or counts.size == 0:
        raise RuntimeError(f"pack_padded_sequence got {counts.size} lengths for a batch of shape {tuple(input.shape)}")
    if counts.min() < 1 or counts.max() > len(padded):
        raise RuntimeError(f"lengths must be between 1 and the padded length {len(padded)}, got {counts.tolist()}")
    orders = []
    if not enforce_sorted:
        order = np.argsort(-counts, kind="stable")
        orders = [M.upload(indices, input.device) for indices in (order, np.argsort(order))]
        counts, padded = counts[order], M.Take(padded, orders[0], 1)
    elif (np.diff(counts) > 0).any():
        raise RuntimeError(f"lengths {counts.tolist()} must be sorted from the longest; or pass enforce_sorted=False")
    present = np.arange(counts[0])[:, None] < counts
    return PackedSequence(pack_grid(padded, present), fw.tensor(present.sum(1), device="cpu"), *orders)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """Undo `pack_padded_sequence`: give the padded batch, in its first order, and its lengths."""
    present = presence(sequence.batch_sizes)
    if total_length is not None:
        if total_length < len(present):
            raise ValueError(f"total_length ({total_length}) cannot be less than the longest sequence ({len(present)})")
        present = np.pad(present, ((0, total_length - len(present)), (0, 0)))
    padded, lengths = unpack_grid(sequence.data, present, padding_value), fw.tensor(present.sum(0), device="cpu")
    if (order := sequence.unsorted_indices) is not None:
        padded, lengths = padded.index_select(1, order), lengths.index_select(0, order.cpu())
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack sequences of shape (length, ...)."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)
