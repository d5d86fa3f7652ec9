"""Checkpoints: what they hold, what they refuse, what survives a fault, and resuming bit for bit."""

import io
import math
import os
import pickle
import random
import signal
import subprocess
import sys
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import framework as fw
import layers as nn
import optim
from framework import checkpoint
from framework.checkpoint import CheckpointError
from framework.dtypes import BY_NAME


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run é.safetensors"


def round_trip(value, path, **options):
    fw.save(value, path)
    return fw.load(path, **options)


def write(path, structure, version="1"):
    metadata = {"fusegrad.version": version, "fusegrad.structure": structure}
    safetensors.numpy.save_file({"a": np.ones(2, np.float32)}, path, metadata)


@pytest.mark.parametrize("dtype", BY_NAME.values(), ids=str)
def test_tensors_keep_their_values_whatever_their_strides(dtype, path):
    whole = fw.arange(12).reshape(3, 4).to(dtype)
    tensors = [whole.T, whole[1:, ::2], whole[2, 3], whole[:0], whole[:1].expand(2, 4)]
    for loaded, saved in zip(round_trip(tensors, path), tensors, strict=True):
        assert (loaded.dtype, loaded.shape, loaded.tolist()) == (dtype, saved.shape, saved.tolist())


def test_plain_values_keep_their_types(path):
    value = {
        0: (None, True, 2**80, -0.0, 0.1, math.inf, math.nan, "1e-3", "é\ud800", b"\x00\xff"),
        "0": [{3}, frozenset(), OrderedDict(tensor="tuple"), fw.Size([2]), fw.float16, fw.device("cpu"), Path("a/b")],
        (1, "x"): [np.float32(0.1), np.float64(0.1), np.bool_(True), np.arange(6, dtype=np.uint32).reshape(2, 3).T],
    }
    assert repr(round_trip(value, path)) == repr(value)


def test_tensors_whose_names_collide_stay_apart(path):
    keys = ["a.b", "0", 0, "__metadata__", "", "value", "\ud800"]
    loaded = round_trip({"a": {"b": fw.tensor(9)}, **{key: fw.tensor(n) for n, key in enumerate(keys)}}, path)
    assert [loaded[key].item() for key in keys] == list(range(len(keys))) and loaded["a"]["b"].item() == 9


def test_parameters_stay_trainable(path):
    param, result = round_trip([nn.Parameter(fw.ones(2)), fw.ones(2, requires_grad=True) * 2], path)
    assert type(param) is nn.Parameter and param.requires_grad
    assert type(result) is fw.Tensor and result.requires_grad and result.is_leaf


def test_tied_tensors_stay_tied_and_other_views_do_not(path):
    weight = nn.Parameter(fw.zeros(2, 2))
    first, tied, turned = round_trip([weight, weight.detach(), weight.detach().T], path)
    tied.add_(1)
    assert (first.sum().item(), turned.sum().item()) == (4, 0) and first.requires_grad and not tied.requires_grad
    assert sorted(safetensors.numpy.load_file(path)) == ["0", "1", "2"]


def test_a_change_to_any_byte_of_the_values_is_noticed(path):
    fw.save({"rate": 0.25, "weight": fw.randn(5)}, path)
    content = path.read_bytes()
    flipped = (content[:at] + bytes([content[at] ^ 1]) + content[at:][1:] for at in range(-20, 0))
    for damaged in (*flipped, content.replace(b"0.25", b"0.75")):
        path.write_bytes(damaged)
        with pytest.raises(CheckpointError, match="checksum does not match"):
            fw.load(path)


@pytest.mark.parametrize(("names", "message"), [("abc", "no place for 'c'"), ("a", "'b' is missing")])
def test_a_tensor_that_another_tool_added_or_removed_is_noticed(path, names, message):
    fw.save({"a": fw.ones(2), "b": fw.ones(2)}, path)
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    edited = {name: np.ones(2, np.float32) for name in names}
    safetensors.numpy.save_file(edited, path, metadata)
    with pytest.raises(CheckpointError, match=f"{message}.*must drop"):
        fw.load(path)
    safetensors.numpy.save_file(edited, path)
    assert list(fw.load(path)) == list(names)


def test_the_random_state_of_python_and_numpy(path):
    python, numpy = round_trip((random.getstate(), np.random.get_state()), path)
    drawn = random.random(), np.random.rand()
    random.setstate(python)
    np.random.set_state(numpy)
    assert (random.random(), np.random.rand()) == drawn


def test_streams():
    stream = io.BytesIO()
    fw.save(fw.arange(3), stream)
    stream.seek(0)
    assert fw.load(stream).tolist() == [0, 1, 2]


def test_a_state_dict_is_a_plain_safetensors_file_and_the_reverse(path):
    state = nn.Sequential(nn.Linear(2, 3)).state_dict()
    fw.save(state, path)
    arrays = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(arrays, path)
    for loaded in (arrays, fw.load(path)):
        assert {key: value.tolist() for key, value in loaded.items()} == {k: v.tolist() for k, v in state.items()}


@pytest.mark.parametrize("map_location", ["cpu", fw.device("cpu"), {"cuda:99": "cpu"}, lambda tensor, place: tensor])
def test_map_location_brings_tensors_from_a_missing_device(map_location, path):
    write(path, '{"tensor": ["a", "cuda:99", false]}')
    with pytest.raises(CheckpointError, match="saved on cuda:99; pass map_location"):
        fw.load(path)
    assert fw.load(path, map_location, weights_only=True).tolist() == [1, 1]


def test_what_cannot_be_saved_is_named_and_leaves_the_old_file(path, monkeypatch):
    fw.save("old", path)
    monkeypatch.setattr(checkpoint, "MAX_STRUCTURE_BYTES", 1000)
    loop = []
    loop.append(loop)
    for value, message in (
        ({"parts": [1, nn.ReLU()]}, r"obj\['parts'\]\[1\], a ReLU.*state_dict"),
        (np.array([None]), "a ndarray"),
        (loop, "contains itself"),
        ([0.5] * 1000, "over the limit"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            fw.save(value, path)
    assert fw.load(path) == "old" and os.listdir(path.parent) == [path.name]


def test_the_deepest_object_that_saves_also_loads(path):
    value = 1
    for _ in range(checkpoint.MAX_DEPTH):
        value = {"key": value}
    assert round_trip(value, path) == value
    with pytest.raises(ValueError, match="nested"):
        fw.save([value], path)


def test_pickles_are_refused(path):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    for content in (stream.getvalue(), pickle.dumps({"a": 1}, 2), pickle.dumps({"a": 1})):
        path.write_bytes(content)
        with pytest.raises(CheckpointError, match="is a pickle.*save_file"):
            fw.load(path)


def test_a_header_whose_length_looks_like_a_pickle_loads(path):
    path.write_bytes((0x280).to_bytes(8, "little") + b"{}".ljust(0x280))
    assert fw.load(path) == {}


def test_a_file_cut_off_anywhere_is_refused(path):
    fw.save({"a": fw.ones(4)}, path)
    content = path.read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(CheckpointError, match="cut off"):
            fw.load(path)


@pytest.mark.parametrize(
    ("structure", "version", "message"),
    [
        ("1", "2", "format version is '2'"),
        ("[1", "1", "damaged"),
        ('{"list":[' * 150 + "]}" * 150, "1", "nested more than 100"),
        ('{"list": [{"array": "a"}, {"array": "a"}]}', "1", "damaged"),
        ('{"eval": "1"}', "1", "damaged"),
        ('{"list": "abc"}', "1", "damaged"),
    ],
    ids=range(6),
)
def test_bad_metadata_is_refused(structure, version, message, path):
    write(path, structure, version)
    with pytest.raises(CheckpointError, match=message):
        fw.load(path)


def test_an_element_type_that_tensors_lack_is_named(path):
    for dtype, name in ((np.uint16, "uint16"), (np.complex64, "C64")):
        safetensors.numpy.save_file({"odd": np.ones(2, dtype)}, path)
        with pytest.raises(CheckpointError, match=f"'odd' has the element type {name}"):
            fw.load(path)


def test_saving_keeps_links_and_permissions(path):
    plain, link = path.with_name("plain"), path.with_name("latest")
    plain.touch()
    fw.save(1, path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    fw.save(2, link)
    assert link.is_symlink() and fw.load(path) == 2 and path.stat().st_mode & 0o777 == 0o640


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        fw.save(1, tmp_path / "missing" / "run")
    with pytest.raises(OSError, match="is a folder"):
        fw.save(1, tmp_path)
    with pytest.raises(FileNotFoundError):
        fw.load(tmp_path / "run")


@pytest.mark.parametrize(("handling", "status"), [("SIG_DFL", -signal.SIGXFSZ), ("SIG_IGN", 1)], ids=["kill", "full"])
def test_a_kill_or_a_full_disk_in_mid_save_leaves_the_old_file(handling, status, path):
    # Writing past the limit on file size kills the process, or fails as on a full disk if the signal is ignored.
    script = (
        "import resource, signal, sys, numpy, framework\n"
        f"signal.signal(signal.SIGXFSZ, signal.{handling})\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))\n"
        "framework.save(numpy.ones(2**20), sys.argv[1])"
    )
    fw.save("old", path)
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert result.returncode == status and fw.load(path) == "old"
    if status == 1:
        assert "OSError: Cannot write" in result.stderr and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("wrap", [lambda step: step, fw.compile], ids=["eager", "compiled"])
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(wrap, path):
    data = fw.data.TensorDataset(fw.randn(24, 4), fw.randint(3, (24,)))

    def train(epochs, seed, resume=False):
        fw.manual_seed(seed)
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3))
        optimizer = optim.AdamW(model.parameters())
        parts = {"model": model, "optimizer": optimizer, "schedule": optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 12)}
        if resume:
            saved = fw.load(path)
            fw.set_rng_state(saved["random"])
            for name, part in parts.items():
                part.load_state_dict(saved[name])

        @wrap
        def step(inputs, labels):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()

        for _ in range(epochs):
            for batch in fw.data.DataLoader(data, batch_size=8, shuffle=True):
                step(*batch)
                parts["schedule"].step()
        fw.save({"random": fw.get_rng_state(), **{name: part.state_dict() for name, part in parts.items()}}, path)
        return {name: array.tobytes() for name, array in safetensors.numpy.load_file(path).items()}

    unbroken = train(4, seed=1)
    assert train(2, seed=1) != unbroken
    assert train(2, seed=2, resume=True) == unbroken
