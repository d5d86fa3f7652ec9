"""Every public name that is promised to behave as PyTorch's exists."""

import pkgutil
from pathlib import Path

import pytest

LINES = Path(__file__).with_name("api.txt").read_text(encoding="utf-8").splitlines()
NAMES = [line for line in LINES if line and not line.startswith("#")]


@pytest.mark.parametrize("name", NAMES)
def test_name_exists(name):
    package, _, attributes = name.partition(".")
    assert pkgutil.resolve_name(f"{package}:{attributes}") is not None
