"""Every public name that is promised to behave as PyTorch's exists."""

import pkgutil
from pathlib import Path

import pytest

import framework as fw

LINES = Path(__file__).with_name("api.txt").read_text(encoding="utf-8").splitlines()
NAMES = [line for line in LINES if line and not line.startswith("#")]


@pytest.mark.parametrize("name", NAMES)
def test_name_exists(name):
    package, _, attributes = name.partition(".")
    assert pkgutil.resolve_name(f"{package}:{attributes}") is not None


@pytest.mark.parametrize(
    ("name", "advice"), [("nn", "import layers"), ("optim", "import optim"), ("utils", "import data")]
)
def test_a_subpackage_of_pytorch_says_where_it_is(name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(fw, name)


def test_the_switches_that_scripts_set_leave_products_as_they_are():
    x = fw.randn(9, 9)
    before = x @ x
    fw.set_float32_matmul_precision("medium")
    fw.use_deterministic_algorithms(True, warn_only=True)
    assert fw.equal(x @ x, before)
    with pytest.raises(ValueError, match="got 'low'"):
        fw.set_float32_matmul_precision("low")
