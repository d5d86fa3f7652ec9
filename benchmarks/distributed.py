"""Time data-parallel training on two one-core ranks of this machine, and estimate it on 64 machines."""

import argparse
import itertools
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks import report
from benchmarks.runners import PeerScript, Script, Task, fusegrad_script
from benchmarks.workloads import WORKLOADS

JOBS = {"alone": 1, "apart": 2, "fusegrad": 2, "torch": 2}  # with their ranks. Those "apart" exchange nothing
WARM_STEPS = {"torch": 3}
USUAL_WARM_STEPS = 10  # by then a compiled step has settled
COMPARED_STEPS = 3
JOB_SECONDS = 60

MACHINES = 64
NETWORKS = {"10 Gb/s, 50 us": (10e9 / 8, 50e-6), "100 Gb/s, 2 us": (100e9 / 8, 2e-6)}  # bytes a second, and latency
SPEEDUPS = (1, 16)  # of a machine over the measured core
ASSUMPTIONS = f"""An estimate, not a measurement. It assumes:
- one rank on each of {MACHINES} machines, each with the measured batch, so the whole is {MACHINES} times as large;
- a machine computes a step in the measured time of one core, or {SPEEDUPS[1]} times as fast;
- each rank sends 2 (n - 1) / n times the gradients' size at the link's full speed, and waits 3 log2(n) latencies;
- the exchange does not overlap the backward pass, no rank lags, and batch norm's buffers cost nothing."""


def time_steps(step: Callable[..., Any], script: Script, rank: int, warm: int, seconds: float, dist: Any) -> Any:
    """The first losses and the median step. All ranks take the number of steps that rank 0 chooses."""
    batches = itertools.islice(itertools.cycle(script.batches), rank, None, 2)

    def timed() -> tuple[float, float]:
        start = perf_counter()
        return step(*next(batches)).item(), perf_counter() - start

    losses, times = zip(*[timed() for _ in range(warm)], strict=True)
    count = script.fw.tensor([max(5, int(seconds / min(times)))])
    dist.broadcast(count, 0)
    return {"losses": losses[:COMPARED_STEPS], "step": statistics.median(timed()[1] for _ in range(count.item()))}


def run_rank(job: str, workload: str, seconds: float, folder: Path) -> None:
    rank, warm = int(os.environ["PMI_RANK"]), WARM_STEPS.get(job, USUAL_WARM_STEPS)
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[rank % len(cores)]})
    if job == "torch":
        plain = PeerScript(Task(workload))
        dist = plain.fw.distributed
        dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=JOBS[job])
        tuned = PeerScript(Task(workload))
        tuned = tuned.in_channels_last() if tuned.has_images else tuned
        results = []
        for script in (plain, tuned.with_fused_optimizer() if tuned.can_fuse else tuned):
            script.model = script.fw.nn.parallel.DistributedDataParallel(script.model, gradient_as_bucket_view=True)
            results.append(time_steps(script.function(), script, rank, warm, seconds / 2, dist))
        result = min(results, key=lambda each: each["step"])
    else:
        from layers.parallel import DistributedDataParallel

        ours = fusegrad_script(Task(workload))
        dist = ours.fw.distributed
        dist.init_process_group()
        if job == "fusegrad":
            ours.model = DistributedDataParallel(ours.model)
        result = time_steps(ours.fw.compile(ours.function()), ours, rank, warm, seconds, dist)
        result["bytes"] = sum(each.numel() * each.element_size() for each in ours.model.parameters())
    (folder / f"{rank}.json").write_text(json.dumps(result), encoding="utf-8")
    dist.barrier()
    if job == "torch":
        os._exit(0)  # skips gloo's teardown, which is not being measured
    dist.destroy_process_group()


def run_job(mpiexec: str, job: str, workload: str, seconds: float) -> Any:
    """Rank 0's result, with the step of the slowest rank."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": str(int(JOB_SECONDS + 2 * seconds))}
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory(prefix="fusegrad-bench-") as folder:
        command = [mpiexec, "-n", str(JOBS[job]), sys.executable, "-m", "benchmarks.distributed"]
        command += ["--workloads", workload, "--seconds", str(seconds), "--rank-of", job, folder]
        subprocess.run(command, env=environment, check=True)
        results = [json.loads(path.read_text(encoding="utf-8")) for path in sorted(Path(folder).glob("*.json"))]
    return results[0] | {"step": max(result["step"] for result in results)}


def measured_table(best: dict[str, dict[str, Any]]) -> str:
    lines = [["workload", "1 rank", "2 ranks apart", "2 ranks", "scaling", "torch, 2 ranks", "torch / fusegrad"]]
    for workload, results in best.items():
        steps = {job: result["step"] for job, result in results.items()}
        cells = {job: f"{steps[job] * 1e3:.1f}" if job in steps else "-" for job in JOBS}
        scaling = f"{steps['alone'] / steps['fusegrad']:.0%}"
        gain = f"{steps['torch'] / steps['fusegrad']:.2f}" if "torch" in steps else "-"
        lines.append([workload, cells["alone"], cells["apart"], cells["fusegrad"], scaling, cells["torch"], gain])
    return report.markdown("Data-parallel training, one core and one batch to a rank: milliseconds a step", lines)


def estimate_table(best: dict[str, dict[str, Any]]) -> str:
    lines = [["workload", "gradients, MB", "compute, ms", *NETWORKS]]
    for (workload, results), speedup in itertools.product(best.items(), SPEEDUPS):
        compute, size = results["alone"]["step"] / speedup, results["alone"]["bytes"]
        line = [f"{workload}, {speedup}x one core", f"{size / 1e6:.2f}", f"{compute * 1e3:.1f}"]
        for bandwidth, latency in NETWORKS.values():
            exchange = 2 * (MACHINES - 1) / MACHINES * size / bandwidth + 3 * math.log2(MACHINES) * latency
            line.append(f"{MACHINES * compute / (compute + exchange):.0f}")
        lines.append(line)
    return report.markdown(f"Estimate for {MACHINES} machines: throughput, in times that of one", lines)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["resnet", "gpt"])
    parser.add_argument("--rounds", type=int, default=3, help="interleaved rounds; the best median counts (default: 3)")
    parser.add_argument("--seconds", type=float, default=1.5, help="length of one job's round (default: 1.5)")
    parser.add_argument("--rank-of", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank_of:
        run_rank(options.rank_of[0], options.workloads[0], options.seconds, Path(options.rank_of[1]))
        return 0
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
    if mpiexec is None:
        parser.error("it needs the mpiexec of the mpich wheel: pip install 'fusegrad[mpich]'")
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be above zero")
    print(report.hardware("cpu"), end="\n\n", flush=True)
    best: dict[str, dict[str, Any]] = {workload: {} for workload in options.workloads}
    jobs = [job for job in JOBS if job != "torch" or find_spec("torch")]
    for workload, _, job in itertools.product(best, range(options.rounds), jobs):
        result = run_job(mpiexec, job, workload, options.seconds)
        best[workload][job] = min(result, best[workload].get(job, result), key=lambda each: each["step"])
    print(measured_table(best), estimate_table(best), ASSUMPTIONS, sep="\n\n")
    for workload, results in best.items():
        ours, theirs = (results.get(job, results["fusegrad"])["losses"] for job in ("fusegrad", "torch"))
        if not all(math.isclose(a, b, rel_tol=2e-3) for a, b in zip(ours, theirs, strict=True)):
            print(f"FAILED {workload}: the first losses are {ours}, and PyTorch's {theirs}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
