"""A training step on a quiet machine, and beside a busy process for every core: `python -m benchmarks.busy`."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter

from benchmarks import report
from benchmarks.runners import RUNNERS, Task
from benchmarks.worker import COMPARED_STEPS, FEWEST_SAMPLES, Clock
from benchmarks.workloads import WORKLOADS
from framework.devices.pool import default_thread_count

MOST_SLOWDOWN = 4
SPIN = "print(flush=True)\nwhile True: pass"


@contextmanager
def busy_cores() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(default_thread_count()):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", SPIN], stdout=subprocess.PIPE))
            stack.callback(process.kill)
            assert process.stdout is not None
            process.stdout.readline()
        yield


def mean_seconds(clock: Clock, seconds: float) -> float:
    """The mean, since a median would miss the short steps that lose their core for a whole time slice."""
    start, steps = perf_counter(), 0
    while perf_counter() - start < seconds or steps < FEWEST_SAMPLES:
        clock.step()
        steps += 1
    return (perf_counter() - start) / steps


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.busy", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=2, help="how long each step is timed (default: 2)")
    options = parser.parse_args()
    runners, slowdowns = ("compiled", "eager"), []
    lines = [["workload", *(title for runner in runners for title in (f"{runner}, quiet", "busy", "ratio"))]]
    for workload in options.workloads:
        lines.append([workload])
        for runner in runners:
            clock = Clock(next(RUNNERS[runner](Task(workload))), training=True)
            for _ in range(COMPARED_STEPS):
                clock.step()
            quiet = mean_seconds(clock, options.seconds)
            with busy_cores():
                busy = mean_seconds(clock, options.seconds)
            slowdowns.append(busy / quiet)
            lines[-1] += report.number(quiet * 1e3), report.number(busy * 1e3), report.number(busy / quiet, True)
    print(report.hardware("cpu"), report.markdown("Beside busy processes: milliseconds a step", lines), sep="\n\n")
    if max(slowdowns) > MOST_SLOWDOWN:
        print(f"FAILED: a step took more than {MOST_SLOWDOWN} times its quiet time", file=sys.stderr)
    return int(max(slowdowns) > MOST_SLOWDOWN)


if __name__ == "__main__":
    sys.exit(main())
