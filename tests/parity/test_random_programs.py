"""Eager and compiled against PyTorch, on seeded random programs. FUSEGRAD_RANDOM_PROGRAMS sets how many."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "jit" / "random_programs.py"


def test_random_programs_give_the_results_of_pytorch():
    count = os.environ.get("FUSEGRAD_RANDOM_PROGRAMS", "40")
    done = subprocess.run([sys.executable, SCRIPT, "0", count, "torch"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
