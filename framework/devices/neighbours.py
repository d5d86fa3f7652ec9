"""A script that ends a rank, given its process id, once another that MPICH's launcher started beside it has ended.

A rank that waits to join holds Python's lock and would wait for ever, so a process of its own must do the looking.
"""

import contextlib
import os
import select
import signal
import sys
from pathlib import Path

LOOK_SECONDS = 0.5


def watch(rank: int) -> None:
    """Until the rank closes standard input."""
    # The launcher makes each rank the leader of a session, and may have started it through a shell.
    launcher = Path(f"/proc/{os.getsid(rank)}/stat").read_text().rpartition(")")[2].split()[1]
    children, missed = Path(f"/proc/{launcher}/task/{launcher}/children"), False
    if not Path(f"/proc/{launcher}/comm").read_text().startswith("hydra_pmi_proxy"):
        return
    while not select.select([sys.stdin], [], [], LOOK_SECONDS)[0]:
        missing = len(children.read_text().split()) < int(os.environ["MPI_LOCALNRANKS"])
        if missing and missed:  # at the first look, the launcher may still be starting them
            print("Another rank has ended without calling init_process_group, which ends the job", file=sys.stderr)
            select.select([sys.stdin], [], [], LOOK_SECONDS)  # for the launcher to pass that on
            os.kill(rank, signal.SIGTERM)
            return
        missed = missing


if __name__ == "__main__":
    with contextlib.suppress(OSError):  # only Linux lists the processes in this way
        watch(int(sys.argv[1]))
