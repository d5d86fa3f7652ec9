"""The examples that train: each learns, resumes exactly, and names what is wrong with its input."""

import gzip
import os
import re
import struct
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import framework as fw

ROOT = Path(__file__).parents[2]
VERSE = "Größe, café — 猫 🐈\nand the spring came round again.\n" * 8


def figure(lines, name):
    """The number on the last line."""
    return float(re.fullmatch(rf"{name} (\d+\.\d{{4,}})", lines[-1])[1])


def is_picture(path):
    return Path(path).read_bytes().startswith(b"\x89PNG")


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
    assert figure(run("digits", "--epochs", 4), "test accuracy") > 0.9


def test_fashion_mnist_learns(run, stripes):
    lines = run("fashion_mnist", "--data", stripes, "--epochs", 8, "--seed", 1, "--device", "cpu")
    assert figure(lines, "test accuracy") > 0.9
    assert is_picture("runs/fashion_mnist/curves.png")
    with pytest.raises(SystemExit, match="same --epochs"):
        run("fashion_mnist", "--data", stripes, "--epochs", 9, "--resume")


def test_fashion_mnist_names_a_cut_off_or_missing_file(run, stripes):
    path = stripes / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(SystemExit, match=f"{path.name} is cut off"):
        run("fashion_mnist", "--data", stripes)
    path.unlink()
    with pytest.raises(SystemExit, match=path.name):
        run("fashion_mnist", "--data", stripes)


def test_fashion_mnist_names_an_unknown_device(run, stripes):
    with pytest.raises(SystemExit, match="abacus"):
        run("fashion_mnist", "--data", stripes, "--device", "abacus")


def test_resnet_learns_a_folder_of_the_users(run):
    from PIL import Image

    for colour in ("black", "white"):
        Path("photos", colour).mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", (40 + number, 50), colour).save(f"photos/{colour}/{number}.JPG")
    assert figure(run("finetune_resnet", "--quick", "--data", "photos", "--epochs", 40), "test accuracy") == 1
    with pytest.raises(SystemExit, match="is for the classes"):
        run("finetune_resnet", "--quick", "--resume")
    with pytest.raises(SystemExit, match="no subfolders"):
        run("finetune_resnet", "--quick", "--data", "photos/black")


def test_char_gpt_learns_a_text_as_windows_and_macos_save_it(run):
    folder = Path("Mes données [2] 猫 100%")
    folder.mkdir()
    (folder / "a.TXT").write_text(unicodedata.normalize("NFD", VERSE), encoding="utf-8-sig", newline="\r\n")
    lines = run("char_gpt", "--quick", "--data", folder / "a.TXT", "--steps", 200, "--out", folder)
    assert lines[0] == f"{len(VERSE)} characters, {len(set(VERSE))} different ones"
    assert figure(lines, "validation loss") < 0.5
    assert "🐈" in (folder / "sample.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "message"),
    [(VERSE.encode("utf-16"), "not UTF-8"), ("plain".encode("utf-16-le") * 99, "NUL"), (b"short", "at least 170")],
)
def test_char_gpt_refuses_what_it_cannot_learn_from(run, content, message):
    Path("verse.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        run("char_gpt", "--quick", "--data", "verse.txt")


def test_vae_learns_and_draws(run, stripes):
    run("vae", "--data", stripes, "--epochs", 10)
    history = fw.load("runs/vae/checkpoint.safetensors")["history"]
    assert history[-1] < history[0] / 2
    assert is_picture("runs/vae/samples.png")


def test_pinn_finds_the_exact_solution(run):
    assert figure(run("pinn", "--quick", "--frequency", 5), "largest error") < 0.02
    assert is_picture("runs/pinn/solution.png")


def test_extending_learns_and_resumes(tmp_path):
    pytest.importorskip("matplotlib")

    def extending(*arguments):  # in a process of its own, because it registers entries
        command = [sys.executable, ROOT / "examples/extending.py", *arguments]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).splitlines()

    first = figure(extending("--steps", "20"), "training loss")
    assert figure(extending("--quick", "--resume"), "training loss") < 0.02 < first


@pytest.mark.parametrize("name", ["char_gpt", "fashion_mnist", "finetune_resnet", "pinn", "vae"])
def test_a_resumed_run_equals_an_unbroken_one(run, stripes, monkeypatch, name):
    arguments = [name, "--quick", *(["--data", stripes, "--epochs", 2] if name == "fashion_mnist" else [])]
    with pytest.raises(SystemExit, match="checkpoint.safetensors"):
        run(*arguments, "--resume")
    run(*arguments, "--out", "unbroken")
    save = fw.save

    def save_and_stop(*saved):
        save(*saved)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fw, "save", save_and_stop)
        run(*arguments, "--out", "broken")
    stopped = fw.load("broken/checkpoint.safetensors")["model"]
    run(*arguments, "--out", "broken", "--resume")
    expected, found = (fw.load(f"{folder}/checkpoint.safetensors")["model"] for folder in ("unbroken", "broken"))
    assert not all(fw.equal(stopped[key], expected[key]) for key in expected)
    assert all(fw.equal(found[key], expected[key]) for key in expected)
