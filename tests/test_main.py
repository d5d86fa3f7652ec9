"""The command line."""

import subprocess
import sys
from importlib import metadata

import pytest

import layers  # noqa: F401
import optim  # noqa: F401
from framework import registry
from framework.__main__ import main


def test_list_prints_every_kind_or_one(capsys):
    assert main(["list"]) == 0
    everything = capsys.readouterr().out
    assert all(f"\n  {name} " in everything for name in ("Exp", "Linear", "MSELoss", "Adam", "StepLR", "normal_"))
    assert main(["list", "optimizer"]) == 0
    optimizers = capsys.readouterr().out
    assert optimizers in everything and "Linear " not in optimizers


def test_describe_shows_a_name_in_every_kind_that_has_it(capsys):
    assert main(["describe", "ReLU"]) == 0
    assert {"math ReLU", "layer ReLU"} <= set(capsys.readouterr().out.splitlines())
    assert main(["describe", "ReLU", "--kind", "layer"]) == 0
    assert "math ReLU" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["describe", "Droput"], "No entry is named 'Droput'; did you mean 'Dropout'?"),
        (["describe", "???", "--kind", "loss"], "No loss is named '???'; `python -m framework list` prints the names"),
        (["list", "layers"], "did you mean 'layer'?"),
        (["reference", __file__], "exists"),
    ],
)
def test_mistakes_give_one_line_and_a_failing_status(arguments, message, capsys):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_devices_starts_with_the_cpu(capsys):
    assert main(["devices"]) == 0
    assert capsys.readouterr().out.startswith("cpu")


def test_reference_writes_a_page_for_each_kind(tmp_path):
    assert main(["reference", str(tmp_path / "new")]) == 0
    assert "\n## Adam\n" in (tmp_path / "new" / "optimizer.md").read_text(encoding="utf-8")
    assert {"math", "layer", "loss", "scheduler", "initializer"} <= {page.stem for page in tmp_path.glob("new/*.md")}


def test_entries_of_other_packages_are_found_through_entry_points(tmp_path):
    info = tmp_path / "blocks-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: blocks\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fusegrad.registry]\nblocks = my_blocks\n")
    (tmp_path / "my_blocks.py").write_text(
        "from framework import Registry\nRegistry.add_kind('metric').register('Recall').describe('Found of all.')\n"
    )
    command = [sys.executable, "-m", "framework", "describe", "Recall"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "metric Recall\n\nFound of all.\n"


def test_a_broken_package_is_a_warning(monkeypatch):
    broken = metadata.EntryPoint("gone", "no_such_module", registry.ENTRY_POINT_GROUP)
    monkeypatch.setattr(metadata, "entry_points", lambda group: [broken])
    registry._import_providers.cache_clear()
    with pytest.warns(UserWarning, match="entries of 'no_such_module' are missing"):
        assert main(["describe", "Exp"]) == 0


def test_importing_leaves_slow_packages_for_later():
    code = "import sys, framework, layers, optim; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not imported & {"pydantic", "tqdm", "ml_dtypes", "safetensors", "pyopencl", "tensorboardX"}
