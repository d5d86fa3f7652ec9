"""Joining the job, and a process's place in it. There is one group, which holds every rank."""

from datetime import timedelta

from framework.devices.world import World, world


def init_process_group(
    backend: str | None = None,
    init_method: None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
) -> None:
    """Join the processes that mpiexec or srun started, or form a job of one. Call it before using any device.

    `timeout` bounds the wait for the other ranks here and at each collective, and is 30 minutes by default.
    """
    timeout = timedelta(minutes=30) if timeout is None else timeout
    if world.initialized:
        raise ValueError("init_process_group has been called already; call destroy_process_group() first")
    if backend not in (None, "mpi") or init_method is not None:
        raise ValueError(
            f"the ranks meet through MPI, got backend={backend!r} and init_method={init_method!r}; "
            "leave both out, and start the script with mpiexec"
        )
    if not isinstance(timeout, timedelta) or timeout <= timedelta(0):
        raise ValueError(f"timeout must be a positive datetime.timedelta, got {timeout!r}")
    world.timeout = timeout.total_seconds()
    world.join()
    if world_size not in (-1, world.size) or rank not in (-1, world.rank):
        raise ValueError(
            f"got rank={rank} and world_size={world_size}, but the launcher made this process rank {world.rank} "
            f"of {world.size}; leave both out"
        )
    world.initialized = True


def joined(group: None = None) -> World:
    """The job, once this process has joined it."""
    if not world.initialized:
        raise ValueError("there is no process group yet; call framework.distributed.init_process_group() first")
    if group is not None:
        raise ValueError(f"the only group is that of all ranks, so group must be None; got {group!r}")
    return world


def destroy_process_group(group: None = None) -> None:
    """Undo `init_process_group`. A script need not call it: MPI is shut down at exit."""
    joined(group).initialized = False


def get_node_local_rank() -> int:
    """This process's number among the ranks on its machine."""
    return joined().local_rank


def get_rank(group: None = None) -> int:
    """This process's number, from 0."""
    return joined(group).rank


def get_world_size(group: None = None) -> int:
    """The number of processes in the job."""
    return joined(group).size


def is_available() -> bool:
    """True, since a job of one process needs no MPI."""
    return True


def is_initialized() -> bool:
    """Whether `init_process_group` has been called."""
    return world.initialized
