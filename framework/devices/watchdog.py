"""A script that kills a rank which waits in vain to join its job. It takes that rank's process id and its timeout.

The rank waits in C and holds Python's lock, so a process of its own must do the looking. Launchers end a whole job for
a rank that dies by a signal, but MPICH's does not for one that exits before it has joined.
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

LOOK_SECONDS = 0.5


def neighbour_is_missing(rank: int) -> bool:
    """Whether MPICH's launcher has fewer children than this machine has ranks. Only Linux tells."""
    try:  # the launcher makes each rank the leader of a session, and may have started it through a shell
        launcher = Path(f"/proc/{os.getsid(rank)}/stat").read_text().rpartition(")")[2].split()[1]
        children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
        is_mpich = Path(f"/proc/{launcher}/comm").read_text().startswith("hydra_pmi_proxy")
        return is_mpich and len(children) < int(os.environ["MPI_LOCALNRANKS"])
    except (OSError, KeyError, AttributeError):
        return False


def watch(rank: int, timeout: float) -> None:
    joining = threading.Thread(target=os.read, args=(0, 1), daemon=True)  # the rank closes our input once it has joined
    joining.start()
    deadline, misses = time.monotonic() + timeout, 0
    while misses < 2 and time.monotonic() < deadline:  # at the first miss, the launcher may still be starting them
        joining.join(LOOK_SECONDS)
        if not joining.is_alive():
            return
        misses = misses + 1 if neighbour_is_missing(rank) else 0
    cause = "another rank has ended without calling" if misses else f"in {timeout:g} s, not all ranks came to"
    print(f"The job cannot start: {cause} init_process_group", file=sys.stderr, flush=True)
    time.sleep(LOOK_SECONDS)  # for the launcher to pass that on
    os.kill(rank, getattr(signal, "SIGKILL", signal.SIGTERM))


if __name__ == "__main__":
    watch(int(sys.argv[1]), float(sys.argv[2]))
