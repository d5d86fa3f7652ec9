"""Prints each kernel's share of a compiled training step, and how near it comes to the machine's measured peaks."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from functools import reduce
from math import prod
from statistics import median
from threading import get_ident
from typing import Any

import numpy as np

import framework as fw
import layers as nn
import layers.functional as F
import optim
from benchmarks.sweep import SWEEP
from benchmarks.workloads import WORKLOADS, step_of
from framework.devices.launch import Timing
from framework.graph.program import observers
from framework.kernels.expr import Expr, fma

CHAINS, LINKS = 12, 64  # enough independent multiply-adds to keep every unit busy


def _multiply_adds(in1: Expr) -> Expr:
    chains = [in1 + start for start in range(CHAINS)]
    for _ in range(LINKS):
        chains = [fma(chains[at], in1, chains[at - 1]) for at in range(CHAINS)]  # crossed, so they are interleaved
    return reduce(lambda total, chain: total + chain, chains)


def _best_seconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(20):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def peaks() -> tuple[float, float]:
    """Float32 operations a second from registers, and bytes a second in a copy that no cache holds."""
    function = fw.math.elementwise("MultiplyAdds", "Keep the arithmetic units busy.", _multiply_adds)
    small, large = fw.full((1 << 21,), 0.001), fw.ones(1 << 26)
    operations = 2 * CHAINS * LINKS * small.numel()
    return operations / _best_seconds(lambda: function(small)), 2 * large.nbytes / _best_seconds(large.clone)


def report(name: str, flops: float, bandwidth: float, top: int) -> None:
    model, optimizer, arrays = {**WORKLOADS, **SWEEP}[name](fw, nn, F, optim, np.random.default_rng(0))
    step, batch = fw.compile(step_of(model, optimizer, F)), [fw.tensor(array) for array in arrays]
    step(*batch)
    runs: list[list[Timing]] = []
    observers[get_ident()] = lambda program, timings: runs.append(timings) if program.fixed else None
    for _ in range(15):
        step(*batch)
    del observers[get_ident()]
    rows: dict[tuple[str, bool], Any] = {}  # seconds and work, by name and by whether it is a contraction
    for launches in zip(*runs, strict=True):
        kernel, _, algorithm, repeats = launches[0]
        if algorithm is not None:
            contracts = algorithm.kind == "contract"
            work = repeats * (2 * prod(algorithm.extents) if contracts else algorithm.traffic())
            seconds = median(launch.seconds for launch in launches)
            rows[kernel, contracts] = rows.get((kernel, contracts), 0) + np.array([seconds, work])
    total = sum(seconds for seconds, _ in rows.values())
    print(f"\n{name}: {1e3 * total:.3g} ms")
    for (kernel, contracts), (seconds, work) in sorted(rows.items(), key=lambda row: -row[1][0])[:top]:
        share, peak = work / seconds / (flops if contracts else bandwidth), "FMA" if contracts else "memory"
        print(f"  {seconds / total:6.1%} of the step  {share:5.0%} of the {peak:6} peak  {kernel}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=[*WORKLOADS, *SWEEP], default=list(WORKLOADS))
    parser.add_argument("--top", type=int, default=8, help="kernels to list for each workload")
    options = parser.parse_args()
    flops, bandwidth = peaks()
    print(f"Peaks: {flops / 1e9:.0f} GFLOP/s and {bandwidth / 1e9:.0f} GB/s. Kernels that work in a cache pass 100%.")
    for name in options.workloads:
        report(name, flops, bandwidth, options.top)


if __name__ == "__main__":
    main()
