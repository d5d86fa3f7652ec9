"""The two first examples, run as a user runs them."""

import gzip
import re
import runpy
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """Run an example, and return the accuracy on its last line."""

    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        last_line = capsys.readouterr().out.splitlines()[-1]
        return float(re.fullmatch(r"test accuracy (\d\.\d{4})", last_line)[1])

    return run_example


@pytest.fixture
def stripes(tmp_path):
    """Files in the format of Fashion-MNIST, whose label is the place of a bright stripe."""
    rng = np.random.default_rng(0)
    for part, count in (("train", 256), ("t10k", 50)):
        labels = rng.integers(0, 10, count, dtype=np.uint8)
        images = rng.integers(0, 60, (count, 28, 28), dtype=np.uint8)
        images[np.arange(28) // 3 == labels[:, None]] = 255
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape)
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return tmp_path


def test_digits_learns(run):
    pytest.importorskip("sklearn")
    assert run("digits.py", "--epochs", 4) > 0.9


def test_fashion_mnist_learns(run, stripes):
    assert run("fashion_mnist.py", "--data", stripes, "--epochs", 6, "--seed", 1, "--device", "cpu") > 0.9


def test_fashion_mnist_names_a_cut_off_or_missing_file(run, stripes):
    path = stripes / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(SystemExit, match=f"{path.name} is cut off"):
        run("fashion_mnist.py", "--data", stripes)
    path.unlink()
    with pytest.raises(SystemExit, match=path.name):
        run("fashion_mnist.py", "--data", stripes)


def test_fashion_mnist_names_an_unknown_device(run, stripes):
    with pytest.raises(SystemExit, match="abacus"):
        run("fashion_mnist.py", "--data", stripes, "--device", "abacus")
