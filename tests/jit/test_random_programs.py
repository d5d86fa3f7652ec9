"""Compiled against eager, on seeded random programs. FUSEGRAD_RANDOM_PROGRAMS sets how many."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.jit.random_programs import Program, fault

COUNT = int(os.environ.get("FUSEGRAD_RANDOM_PROGRAMS", "60"))
PER_PROCESS = 500
SCRIPT = Path(__file__).with_name("random_programs.py")


@pytest.mark.parametrize("first", range(0, COUNT, PER_PROCESS))
def test_compiled_programs_give_the_eager_results(first):
    count = min(PER_PROCESS, COUNT - first)
    done = subprocess.run([sys.executable, SCRIPT, str(first), str(count)], capture_output=True, text=True)
    lines = done.stdout.splitlines()
    seeds = [line for line in lines if line.startswith("seed")]
    faults = "\n".join(line for line in lines if not line.startswith("seed"))
    assert (done.returncode, len(seeds)) == (0, count), f"stopped after {seeds[-1:]}\n{faults}\n{done.stderr}"


def test_a_kernel_that_reads_one_part_of_a_join_and_writes_another_waits_for_the_first():
    inputs = (
        "x = floats(0, (2, 512, 2, 34), 'float32')",
        "y = floats(1, (1, 2, 34), 'float32')",
    )
    lines = (
        "product = x.flip(3) @ y.expand_as(x).transpose(-1, -2) / 34",
        "energy = (product * product).sum(3)",
        "pooled = F.avg_pool2d(fw.stack([energy, energy.cos()], 1), (2, 2), (2, 1), (0, 1))",
    )
    assert fault(Program(inputs, lines, ("pooled",))) is None
