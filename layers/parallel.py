"""One model trained by all ranks of a job, each on its own part of the batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import framework as fw
from framework import math as M
from framework.autograd.engine import after_backward
from framework.distributed import get_rank, get_world_size
from framework.distributed.buckets import average_gradients, copy_from_first_rank
from framework.distributed.collectives import gather_now
from framework.module import Module
from framework.tensors.random import state_for

_SEED_STEP = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio: its multiples lie far from each other and from 0


class DistributedDataParallel(Module):
    """Wrap `module`, so that all ranks start from rank 0's weights and each backward pass averages their gradients.

    The arguments are PyTorch's; docs/distributed.md describes them.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        *,
        broadcast_buffers: bool = True,
        process_group: None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module) or not any(each.requires_grad for each in module.parameters()):
            raise RuntimeError("DistributedDataParallel needs a Module with a parameter that requires grad")
        if bucket_cap_mb is not None and not bucket_cap_mb > 0:
            raise ValueError(f"bucket_cap_mb must be above 0, got {bucket_cap_mb}")
        device = next(module.parameters()).device
        named = [fw.device("cuda", each) if isinstance(each, int) else fw.device(each) for each in device_ids or ()]
        if named and [each.ctx for each in named] != [device.ctx]:
            raise ValueError(f"device_ids must name the module's one device, {device}; got {device_ids}")
        self.module, self.broadcast_buffers, self.moves_inputs = module, broadcast_buffers, bool(named)
        self.bucket_bytes = (bucket_cap_mb or 25) * 2**20
        self.require_backward_grad_sync = True
        self.seed_mask = fw.tensor([get_rank(process_group) * _SEED_STEP % 2**63, 0], device=device)
        _check_same_everywhere(module)
        copy_from_first_rank(
            [*module.parameters(), *(module.buffers() if broadcast_buffers else ())], self.bucket_bytes
        )
        after_backward[self] = type(self)._synchronize

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        after_backward[self] = type(self)._synchronize

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        device = self.seed_mask.device
        if self.moves_inputs:
            args, kwargs = _moved((args, kwargs), device)
        # Only the model's own draws differ by rank. The seed that the script sees, sets and saves is the common one.
        state = state_for(None, device)
        M.update(M.BitwiseXor, state, self.seed_mask)
        try:
            return self.module(*args, **kwargs)
        finally:
            M.update(M.BitwiseXor, state, self.seed_mask)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes in this block only add to the local gradients. The next one outside averages the sums."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def _synchronize(self, reached: set[int]) -> None:
        if not self.require_backward_grad_sync or not fw.distributed.is_initialized() or get_world_size() == 1:
            return
        trained = [each for each in self.module.parameters() if each.requires_grad]
        if not reached.isdisjoint(map(id, trained)):
            average_gradients(trained, self.bucket_bytes)
            if self.broadcast_buffers:
                copy_from_first_rank(self.module.buffers(), self.bucket_bytes)


def _moved(value: Any, device: fw.device) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_moved(each, device) for each in value)
    if type(value) is dict:
        return {key: _moved(each, device) for key, each in value.items()}
    return value.to(device) if isinstance(value, fw.Tensor) else value


def _check_same_everywhere(module: Module) -> None:
    mine = [
        f"{name} ({each.dtype.name}, shape {tuple(each.shape)}, requires_grad={each.requires_grad})"
        for name, each in (*module.named_parameters(), *module.named_buffers())
    ]
    models = gather_now("DistributedDataParallel()", mine)
    for rank, model in enumerate(models):
        for expected, found in zip_longest(models[0], model, fillvalue="nothing"):
            if expected != found:
                raise RuntimeError(
                    f"all ranks must build the same model, but rank 0 has {expected} where rank {rank} has {found}"
                )
