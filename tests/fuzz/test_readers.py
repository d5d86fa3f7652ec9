"""Checkpoints, IDX files, CIFAR-10 and configs, whole or damaged: each gives the right result or a clear error."""

import copy
import gzip
import io
import json
import math
import struct
import tarfile
import tempfile
from collections import OrderedDict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import framework as fw
from framework import config
from framework.checkpoint import CheckpointError
from framework.data.published import read_idx
from framework.dtypes import BY_NAME

EXTREMES = st.sampled_from([-1, 0, 1, 2, 3, 2**31, 2**32 - 1, 2**62, 2**63, 2**64 - 1, 2**70])
SHAPES = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)


@contextmanager
def file_of(name, content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        yield Path(folder, name)


@st.composite
def damaged(draw, content):
    """`content` with a bit flipped, with its end cut off, or with a few bytes replaced by any number of others."""
    at = draw(st.sampled_from(range(len(content))))
    flipped = st.integers(0, 7).map(lambda bit: bytes([content[at] ^ 1 << bit]) + content[at + 1 :])
    spliced = st.builds(lambda new, dropped: new + content[at + dropped :], st.binary(max_size=8), st.integers(0, 8))
    return content[:at] + draw(flipped | spliced | st.just(b""))


def jsons(leaves, keys):
    return st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2))


@st.composite
def edited(draw, document, values):
    """A JSON document with one value, anywhere in it, replaced or removed."""
    document = node = copy.deepcopy(document)
    while True:
        key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and draw(st.integers(0, 3))):
            break
        node = node[key]
    if draw(st.integers(0, 5)):
        node[key] = draw(values)
    else:
        del node[key]
    return document


def spelled_out(value):
    """What must survive a save, in a form that == compares exactly."""
    if isinstance(value, fw.Tensor):
        return type(value), value.dtype, value.requires_grad, value.shape, repr(value.tolist())
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, repr(value.tolist())
    if isinstance(value, dict | list | tuple):
        return type(value), [spelled_out(item) for item in (value.items() if isinstance(value, dict) else value)]
    return type(value), frozenset(map(repr, value)) if isinstance(value, frozenset) else repr(value)


KEYS = st.none() | st.integers() | st.text(max_size=3) | st.sampled_from(["a.b", "a", "b", "__metadata__", "\ud800"])
TENSORS = st.builds(
    lambda array, dtype, turned: (fw.tensor(array.T) if turned else fw.tensor(array)).to(dtype),
    arrays(np.int8, SHAPES),
    st.sampled_from(list(BY_NAME.values())),
    st.booleans(),
)
ARRAYS = arrays(st.sampled_from(["?", "u2", ">i4", "u8", "f2", ">f8"]), SHAPES).map(np.transpose)
SAVABLE = st.recursive(
    TENSORS | ARRAYS | KEYS | st.floats() | st.binary(max_size=3) | st.frozensets(KEYS, max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(KEYS, inner, max_size=3, dict_class=OrderedDict)
    ),
    max_leaves=8,
)


def saved(value):
    fw.save(value, stream := io.BytesIO())
    return stream.getvalue()


def load_or_none(content):
    """A list of what the file holds, or None if it is refused."""
    with file_of("run.safetensors", content) as path:
        try:
            return [fw.load(path)]
        except CheckpointError as error:
            assert str(path) in str(error)
    return None


@given(SAVABLE, st.data())
def test_a_checkpoint_loads_as_it_was_saved_or_its_damage_is_noticed(value, data):
    content, expected = saved(value), spelled_out([value])
    assert spelled_out(load_or_none(content)) == expected
    loaded = load_or_none(data.draw(damaged(content)))
    if loaded is not None and spelled_out(loaded) != expected:
        pytest.fail(f"a damaged file gave {loaded}")


@given(st.data())
def test_a_checkpoint_with_an_edited_header_loads_as_it_was_saved_or_is_refused(data):
    value = {"a": fw.arange(4.0), "b": fw.ones(0, 2), "c": np.array([True, False])}
    content = saved(value)
    end = 8 + int.from_bytes(content[:8], "little")
    header = dict(sorted(json.loads(content[8:end]).items()))
    metadata = {"__metadata__": header.pop("__metadata__")}
    leaves = EXTREMES | st.sampled_from([None, 0.5, "I32", "BF16", "U8", "F8_E4M3", "F4", "C64", [1] * 70 + [4]])
    header = data.draw(edited(header, jsons(leaves, st.sampled_from(["dtype", "shape", "data_offsets"]))))
    text = json.dumps(metadata | header).encode()
    loaded = load_or_none(struct.pack("<Q", len(text)) + text + content[end:])
    assert loaded is None or spelled_out(loaded) == spelled_out([value])


TAGS = st.sampled_from("array bytes device dict dtype float list parameter path scalar set size tensor tuple".split())
WORDS = st.sampled_from([None, True, 0.5, "a", "b", "cpu", "cpu:1", "", "ff", "int8", ["a", "cpu", True, "b"]])
STRUCTURE = {
    "dict": [
        [{"tuple": [1, {"bytes": "00"}]}, {"parameter": ["a", "cpu", True]}],
        ["k", {"list": [{"tensor": ["b", "cpu", False]}, {"size": [2]}, {"set": [{"dtype": "int8"}]}]}],
    ]
}


@given(edited(STRUCTURE, jsons(WORDS | EXTREMES, TAGS)))
def test_any_structure_loads_as_something_that_can_be_saved_or_is_refused(structure):
    metadata = {"fusegrad.version": "1", "fusegrad.structure": json.dumps(structure)}
    loaded = load_or_none(safetensors.numpy.save({"a": np.ones(2, np.float32), "b": np.arange(3)}, metadata))
    assert loaded is None or load_or_none(saved(loaded)) is not None


def idx(shape, values):
    return struct.pack(f">{len(shape) + 1}I", 0x800 + len(shape), *shape) + values


@given(arrays(np.uint8, array_shapes(max_dims=3, min_side=0)), st.booleans(), st.data())
def test_an_idx_file_is_read_exactly_or_refused(array, packed, data):
    sizes = st.lists(EXTREMES.filter(range(2**32).__contains__), min_size=array.ndim, max_size=array.ndim)
    plain = idx(data.draw(st.just(array.shape) | sizes), array.tobytes())
    whole = gzip.compress(plain, mtime=0) if packed else plain
    content = data.draw(st.just(whole) | damaged(whole))
    with file_of("images.gz" if packed else "images", content) as path:
        try:
            found = read_idx(path, array.ndim)
        except ValueError as error:
            assert str(path) in str(error) and (content, plain) != (whole, idx(array.shape, array.tobytes()))
        else:  # Only gzip has a checksum; a plain file is right if it is what the result would be written as.
            assert idx(found.shape, found.tobytes()) == (plain if packed else content)


class OneImage(fw.data.CIFAR10):
    file_shape = (1, 3073)


RECORD = bytes([7]) + bytes(range(256)) * 12


def archive_of(name, kind=tarfile.REGTYPE, size=None, **extended):
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.pax_headers = kind, name, extended
    member.size = len(RECORD) if size is None else size
    return member.tobuf() + RECORD.ljust(10 * tarfile.BLOCKSIZE, b"\0")


ARCHIVE = archive_of("./cifar-10-batches-bin/test_batch.bin")
PACKED = gzip.compress(ARCHIVE, mtime=0)
ODD_ARCHIVES = st.builds(
    archive_of,
    st.sampled_from(["test_batch.bin", "a" * 200 + "/test_batch.bin", "../test_batch.bin", "other"]),
    st.sampled_from([bytes([kind]) for kind in b"0012357LSgx"]),
    st.none() | EXTREMES,
) | damaged(ARCHIVE[:512]).map(lambda header: header + ARCHIVE[512:])


@given(st.just(PACKED) | damaged(PACKED) | ODD_ARCHIVES.map(gzip.compress))
def test_a_cifar_archive_gives_its_image_or_is_refused(content):
    with file_of("cifar-10-binary.tar.gz", content) as path:
        try:
            dataset = OneImage(path.parent, train=False)
        except ValueError as error:
            assert str(path.parent) in str(error) and content != PACKED
        else:
            assert bytes(dataset.targets.tolist() + dataset.data.permute(0, 3, 1, 2).flatten().tolist()) == RECORD


@given(damaged(RECORD[:8]).map(lambda start: start + RECORD[8:]))
def test_a_cifar_batch_is_read_exactly_or_refused(content):
    with file_of("test_batch.bin", content) as path:
        if len(content) == len(RECORD) and content[0] < 10:
            image, label = OneImage(path.parent, train=False)[0]
            assert bytes([label, *(image * 255).round().long().flatten().tolist()]) == content
        else:
            with pytest.raises(ValueError, match="cut off|more than the limit|labels up to"):
                OneImage(path.parent, train=False)


CONFIG = {
    "model": {"name": "Sequential", "layers": [{"name": "Linear", "args": [2, 3], "dtype": "float32"}, "ReLU"]},
    "loss": {"name": "CrossEntropyLoss", "weight": [1, 2, 3], "reduction": "sum"},
    "optimizer": {"name": "Adam", "lr": 0.5, "betas": [0.8, 0.9]},
    "scheduler": {"name": "StepLR", "step_size": 2},
}
TOML = b'model = { name = "Linear", args = [2, 3] }\n[optimizer]\nname = "SGD"\nlr = 5e-1 # rate\n'
NAMES = st.sampled_from(["name", "args", "layers", "bias", "device", "params", "optimizer", "", "a.b"])
SETTINGS = st.sampled_from([None, True, -1, 0, 3, 2**50, 2**70, 0.5, math.nan, math.inf, "1e-3", "0,5", "", "ReLU"])


@given(
    st.tuples(st.just("run.json"), edited(CONFIG, jsons(SETTINGS, NAMES)).map(json.dumps).map(str.encode))
    | st.tuples(st.just("run.json"), damaged(json.dumps(CONFIG).encode()))
    | st.tuples(st.just("run.toml"), damaged(TOML))
)
def test_a_config_builds_what_it_says_or_is_refused(file):
    with file_of(*file) as path:
        try:
            setup = config.load(path)
        except config.ConfigError as error:
            assert str(path) in str(error)
            return
        for section, spec in config.read(path).items():
            name = spec["name"] if isinstance(spec, dict) else spec
            assert type(getattr(setup, section)).__name__ == (name or "NoneType")
            if section == "optimizer" and isinstance(spec, dict) and "lr" in spec:
                assert setup.optimizer.param_groups[0]["lr"] == float(spec["lr"])
