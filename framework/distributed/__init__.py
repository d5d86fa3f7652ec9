"""Training on many processes over MPI, under the names of `torch.distributed`."""

from framework.distributed.collectives import (
    ReduceOp,
    all_gather,
    all_gather_into_tensor,
    all_gather_object,
    all_reduce,
    barrier,
    broadcast,
    save,
)
from framework.distributed.group import (
    destroy_process_group,
    get_node_local_rank,
    get_rank,
    get_world_size,
    init_process_group,
    is_available,
    is_initialized,
)

__all__ = [
    "ReduceOp", "all_gather", "all_gather_into_tensor", "all_gather_object", "all_reduce", "barrier", "broadcast",
    "destroy_process_group", "get_node_local_rank", "get_rank", "get_world_size", "init_process_group", "is_available",
    "is_initialized", "save",
]  # fmt: skip
