"""Jobs under a real mpiexec, with all ranks on this machine."""

import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

import framework as fw
from tests.gpu.machines import usable

ROOT = Path(__file__).parents[2]
RANKS = Path(__file__).with_name("ranks.py")
MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))  # the mpich wheel's
TIMEOUT = 180
CASES = """collectives eager compiled profiled compiled_module each_rank_in_its_own_way unread_results
barrier_in_a_step failed_check_after_a_collective accumulation unused_parameters dropout_and_buffers one_rank_evaluates
uneven_data cores differing_models differing_calls checkpoint""".split()

pytestmark = pytest.mark.skipif(
    not (MPIEXEC and find_spec("mpi4py")) and "mpi" not in os.environ.get("FUSEGRAD_TEST_REQUIRE", ""),
    reason="needs the mpich extra",
)


def run_job(ranks, folder, script, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    # mpiexec ends the ranks itself at its own limit, which killing it might not.
    environment |= {"PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": str(TIMEOUT)}
    command = [MPIEXEC, "-n", str(ranks), sys.executable, script, *arguments]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=TIMEOUT + 20)
    assert "TIMED OUT" not in result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """One job of each size runs all the cases. They share a folder, so the second resumes the first's checkpoint."""
    folder = tmp_path_factory.mktemp("jobs")
    return folder, {ranks: run_job(ranks, folder, RANKS, *CASES) for ranks in (2, 3)}


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("case", CASES)
def test_case(jobs, ranks, case):
    result = jobs[1][ranks]
    assert f"passed {case}\n" in result.stdout, result.stderr


def test_jobs_end_well_and_leave_one_checkpoint(jobs):
    folder, results = jobs
    assert [result.returncode for result in results.values()] == [0, 0]
    assert [fw.load(path)["steps"] for path in folder.iterdir()] == [4]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("raises", "rank one's own error"),
        ("before_joining", "rank one's own error"),
        ("never_joins", "ended without calling init_process_group"),
        ("comes_late", "in 1 s, not all ranks came"),
        ("killed", "signal 9"),
        ("exits", "rank 1 is at the end of the script"),
        ("stalls", "not all ranks came to all_reduce"),
    ],
)
def test_one_rank_ends_the_job(tmp_path, case, words):
    result = run_job(2, tmp_path, RANKS, case)
    assert result.returncode != 0 and words in result.stdout + result.stderr
    assert f"passed {case}" not in result.stdout


def test_device_tensors_pass_through_the_host(tmp_path):
    usable("opencl")
    result = run_job(2, tmp_path, RANKS, "opencl")
    assert result.returncode == 0, result.stderr


def test_the_example_learns_and_resumes(tmp_path):
    pytest.importorskip("sklearn")
    example, options = ROOT / "examples" / "distributed.py", ["--checkpoint", "digits.safetensors", "--epochs"]
    first = run_job(2, tmp_path, example, *options, "4")
    assert first.returncode == 0, first.stderr
    second = run_job(1, tmp_path, example, *options, "6")
    assert second.stdout.startswith("epoch  5") and float(second.stdout.split()[-1]) > 0.9, second.stderr
