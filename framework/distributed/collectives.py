"""The calls that all ranks make together. Those on tensors work in place, keep no history, and can be compiled."""

import operator
import os
from collections.abc import Sequence
from enum import Enum
from typing import Any

from framework import checkpoint
from framework import math as M
from framework.distributed.group import joined
from framework.tensors import Tensor


class ReduceOp(Enum):
    """How `all_reduce` combines the ranks' elements."""

    SUM = "sum"
    AVG = "avg"
    PRODUCT = "prod"
    MIN = "min"
    MAX = "max"


class Work:
    """What `async_op=True` returns. The call has taken effect by then, so there is nothing to wait for."""

    def is_completed(self) -> bool:
        return True

    def wait(self) -> bool:
        return True


def _untracked(tensor: Tensor) -> Any:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"a collective takes Tensors, got {type(tensor).__name__}; convert it with fw.tensor()")
    return M.detach(tensor)


def gather_now(purpose: str, value: Any, group: None = None) -> list[Any]:
    """Every rank's `value`. In a compiled step, the collectives that were recorded before it run first."""
    world, tape = joined(group), M.state().tape
    if tape is not None:
        tape.notice("waited for the other ranks")
        tape.flush("the ranks met")
    return world.gather_objects(purpose, value)


def all_gather(tensor_list: Sequence[Tensor], tensor: Tensor, group: None = None, async_op: bool = False) -> Any:
    """Copy each rank's `tensor` into the tensor of that number in `tensor_list`."""
    size, tensor, targets = joined(group).size, _untracked(tensor), [_untracked(each) for each in tensor_list]
    if [(each.shape, each.dtype) for each in targets] != [(tensor.shape, tensor.dtype)] * size:
        raise ValueError(
            f"all_gather needs a list of {size} tensors of {tensor.dtype.name} and shape {tuple(tensor.shape)}, got "
            f"{[(each.dtype.name, tuple(each.shape)) for each in targets]}"
        )
    rows = tensor.new_empty((size, *tensor.shape))
    M.AllGather(rows, tensor)
    for target, row in zip(targets, rows, strict=True):
        M.assign(target, row)
    return Work() if async_op else None


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: None = None, async_op: bool = False
) -> Any:
    """Fill `output_tensor` with the ranks' tensors, stacked or joined along the first axis."""
    size, output, tensor = joined(group).size, _untracked(output_tensor), _untracked(input_tensor)
    stacked = (size, *tensor.shape)
    if output.shape not in (stacked, (size * tensor.shape[0], *tensor.shape[1:]) if tensor.ndim else stacked):
        raise ValueError(f"{size} tensors of shape {tuple(tensor.shape)} do not fill shape {tuple(output.shape)}")
    M.AllGather(output.view(stacked), tensor)
    return Work() if async_op else None


def all_gather_object(object_list: list[Any], obj: Any, group: None = None) -> None:
    """Put each rank's `obj` at that place in `object_list`. The objects travel as pickles."""
    if len(object_list) != joined(group).size:
        raise ValueError(f"all_gather_object needs a list of {joined().size} places, got {len(object_list)}")
    object_list[:] = gather_now("all_gather_object()", obj)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, async_op: bool = False) -> Any:
    """Combine the ranks' tensors element by element."""
    size, tensor, op = joined(group).size, _untracked(tensor), ReduceOp(op)
    if op is ReduceOp.AVG:
        if not tensor.is_floating_point():
            raise ValueError(f"ReduceOp.AVG needs a floating-point tensor, got {tensor.dtype.name}")
        tensor /= size  # first, so that a sum of halves cannot overflow
    M.AllReduce(tensor, "sum" if op is ReduceOp.AVG else op.value)
    return Work() if async_op else None


def barrier(group: None = None, async_op: bool = False) -> Any:
    """Wait until every rank has come here."""
    gather_now("barrier()", None, group)
    return Work() if async_op else None


def broadcast(tensor: Tensor, src: int, group: None = None, async_op: bool = False) -> Any:
    """Overwrite `tensor` with that of rank `src`."""
    joined(group)
    M.Broadcast(_untracked(tensor), operator.index(src))
    return Work() if async_op else None


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """`fw.save` on rank 0 alone. No rank returns before the file is whole."""
    if joined().rank == 0:
        checkpoint.save(obj, path)
    gather_now("save()", None)
