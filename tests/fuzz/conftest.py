"""Fuzz tests run on guarded memory, seeded and quickly. FUSEGRAD_FUZZ_EXAMPLES=N asks for N fresh examples a test."""

import os

import pytest
from hypothesis import HealthCheck, settings

import framework as fw
from tests.fuzz import guards
from tests.gpu.machines import usable

QUICK_EXAMPLES = 25
asked = int(os.environ.get("FUSEGRAD_FUZZ_EXAMPLES") or 0)

settings.register_profile(
    "fuzz",
    max_examples=asked or QUICK_EXAMPLES,
    derandomize=not asked,
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("fuzz")


@pytest.fixture(scope="module", autouse=True)
def guarded_memory():
    with guards.guarded():
        yield


@pytest.fixture(autouse=True)
def canaries(guarded_memory):
    yield
    guards.check()


@pytest.fixture(params=["cpu", "opencl"])
def device(request):
    yield usable(request.param)
    fw.set_default_device("cpu")
