"""What every test can rely on: a kernel cache apart from the user's, and seeded random numbers."""

import os
import random
import tempfile

import numpy as np
import pytest

SEED = 0


def pytest_configure(config):
    # Workers and child processes inherit the variable, so one run builds each kernel once.
    if not os.environ.get("FUSEGRAD_CACHE_DIR"):
        folder = tempfile.TemporaryDirectory(prefix="fusegrad-tests-", ignore_cleanup_errors=True)
        os.environ["FUSEGRAD_CACHE_DIR"] = folder.name
        config.add_cleanup(folder.cleanup)
    os.environ.setdefault("POCL_CACHE_DIR", os.path.join(os.environ["FUSEGRAD_CACHE_DIR"], "pocl"))


@pytest.fixture(autouse=True)
def seeded():
    import framework as fw  # After pytest_configure has chosen the cache.

    random.seed(SEED)
    np.random.seed(SEED)
    fw.manual_seed(SEED)
