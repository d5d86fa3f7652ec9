"""Help and reference pages, and that the built-in entries give them all they need."""

from typing import Annotated

import pytest

import layers  # noqa: F401
import optim  # noqa: F401
from framework import reference
from framework.arguments import REQUIRED
from framework.registry import Arg, Registry

# Taken at collection, before any test registers an entry of its own.
BUILT_IN = {kind: [Registry.get(kind).find(name) for name in Registry.get(kind).names()] for kind in Registry.kinds()}


@pytest.fixture
def metrics(monkeypatch):
    monkeypatch.setattr(Registry, "_by_kind", {})
    registry = Registry.add_kind("metric")

    @registry.register("Error")
    def error(power: Annotated[int, Arg("The power of |x|.", ge=1)] = 2) -> float:
        """Measure the error.

        Smaller is better.
        """

    return registry


@pytest.mark.parametrize("kind", BUILT_IN)
def test_every_built_in_entry_and_argument_is_described(kind):
    entries = BUILT_IN[kind]
    assert entries
    assert [entry.name for entry in entries if not entry.description or entry.body is None] == []
    assert [(entry.name, field.name) for entry in entries for field in entry.arguments if not field.description] == []


@pytest.mark.parametrize("kind", BUILT_IN)
def test_every_built_in_default_is_inside_its_range(kind):
    for entry in BUILT_IN[kind]:
        for field in entry.arguments:
            if field.default is not REQUIRED:
                assert field.validate(field.default, entry.name) == field.default


def test_listing_and_help(metrics):
    assert reference.listing("metric") == "metric (1)\n  Error  Measure the error."
    assert reference.help_text("metric", metrics.find("Error")).splitlines()[2:] == [
        "Measure the error.",
        "",
        "Smaller is better.",
        "",
        "  power: int >= 1, default 2",
        "      The power of |x|.",
        "",
        "Returns float.",
    ]


def test_pages_hold_a_table_of_arguments(metrics, tmp_path):
    Registry.add_kind("empty")
    assert reference.write_pages(tmp_path) == [tmp_path / "metric.md"]
    lines = (tmp_path / "metric.md").read_text(encoding="utf-8").splitlines()
    assert {"[Error](#error)", "## Error", r"| `power` | `int >= 1, default 2` | The power of \|x\|. |"} <= set(lines)
