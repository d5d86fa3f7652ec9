"""Affine maps, and the look-ups that stand for an affine map of one-hot vectors."""

import framework as fw
from framework import Tensor
from framework import math as M
from layers.functional.shapes import check_tensors


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute input @ weight.T + bias."""
    if isinstance(weight, Tensor) and weight.ndim != 2:
        if weight.ndim != 1:
            raise RuntimeError(f"linear expects a weight of shape (out, in) or (in), got {tuple(weight.shape)}")
        return M.Linear(input, weight.unsqueeze(0), None if bias is None else bias.reshape(-1)).squeeze(-1)
    return M.Linear(input, weight, bias)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Look up the row of `weight` for each index."""
    if sparse:
        raise NotImplementedError("embedding has no sparse gradients; pass sparse=False")
    check_tensors("embedding", input, weight)
    if input.dtype.kind != "i":
        raise RuntimeError(f"embedding expects integer indices, got {input.dtype}; convert them with .long()")
    if weight.ndim != 2:
        raise RuntimeError(f"embedding expects a weight of shape (rows, features), got {tuple(weight.shape)}")
    count = weight.shape[0]
    M.check_range(input, 0, count, IndexError, f"embedding index {{}} is out of range for a table of {count} rows")
    if max_norm is not None:
        with fw.no_grad():
            rows = M.Take(weight, input, 0)
            norms = fw.linalg.vector_norm(rows, norm_type, -1, keepdim=True)
            weight[input] = M.Where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    rows = M.Take(weight, input, 0)
    if scale_grad_by_freq:
        flat = input.reshape(-1).long()
        uses = weight.new_zeros(count).scatter_add_(0, flat, weight.new_ones(flat.shape))
        rows = rows.detach() + (rows - rows.detach()) / M.Take(uses, input, 0).unsqueeze(-1)
    if padding_idx is not None:
        rows = M.Where((input == padding_row(padding_idx, count)).unsqueeze(-1), rows.detach(), rows)
    return rows


def padding_row(padding_idx: int, count: int) -> int:
    """Check an embedding's padding index, and count it from the start."""
    if not -count <= padding_idx < count:
        raise ValueError(f"padding_idx {padding_idx} is out of range for a table of {count} rows")
    return padding_idx % count


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Add an axis that is 1 at each label and 0 elsewhere. By default it is just long enough for the largest."""
    check_tensors("one_hot", tensor)
    if tensor.dtype.kind != "i":
        raise RuntimeError(f"one_hot expects integer labels, got {tensor.dtype}; convert them with .long()")
    if num_classes == -1:
        num_classes = int(tensor.max()) + 1
    M.check_range(tensor, 0, num_classes, RuntimeError, f"one_hot label {{}} is out of range for {num_classes} classes")
    return (tensor.unsqueeze(-1) == M.Iota(num_classes, tensor.device)).long()
