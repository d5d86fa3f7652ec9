"""The tests in this folder compare with PyTorch, and are skipped where it is not installed."""

from importlib.util import find_spec

import pytest


class NeedsTorch(pytest.Module):
    def collect(self):
        pytest.skip("needs PyTorch: run `make parity`")


def pytest_pycollect_makemodule(module_path, parent):
    return None if find_spec("torch") else NeedsTorch.from_parent(parent, path=module_path)


@pytest.fixture(autouse=True)
def seeded_torch():
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)  # Its spinning threads would slow the other test worker.
