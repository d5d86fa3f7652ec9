"""Past each limit of docs/limits.md comes a quick refusal. Each case runs in a process with little memory and time."""

import gzip
import json
import multiprocessing
import resource
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import framework as fw
import layers  # noqa: F401
from framework import checkpoint, config

SPARE_BYTES = 2**29
CPU_SECONDS = 20

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning"),
]


def written(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def load_structure(structure):
    metadata = {"fusegrad.version": "1", "fusegrad.structure": structure}
    fw.load(written("run", safetensors.numpy.save({}, metadata)))


def load_declaring(shape, end):
    header = json.dumps({"a": {"dtype": "U8", "shape": shape, "data_offsets": [0, end]}}).encode()
    fw.load(written("run", struct.pack("<Q", len(header)) + header + b"\0"))


def read_packed(kind, name, start):
    """A gzipped file of `start` and 16 GiB of zeros."""
    written(name, gzip.compress(start) + gzip.compress(bytes(2**20)) * 2**14)
    kind(".", train=False)


def read_idx(*shape):
    read_packed(fw.data.MNIST, "t10k-images-idx3-ubyte.gz", struct.pack(">4I", 0x803, *shape))


def read_png(side):
    chunks = (b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0), b"IDAT")
    body = b"".join(struct.pack(f">I{len(each)}sI", len(each) - 4, each, zlib.crc32(each)) for each in chunks)
    Path("class").mkdir()
    written("class/a.png", b"\x89PNG\r\n\x1a\n" + body)
    fw.data.ImageFolder(".")[0]


def load_model(name, *args):
    config.load(written("run.json", json.dumps({"model": {"name": name, "args": args}})))


def load_endless_config():
    Path("run.toml").symlink_to("/dev/zero")
    config.load("run.toml")


CASES = {
    "rank": (lambda: fw.zeros([1] * 33), "at most 32"),
    "elements": (lambda: fw.zeros(2**30, 2**30), "2**56"),
    "memory": (lambda: fw.zeros(2**40), "out of memory"),
    "saved nesting": (lambda: fw.save(nested(1000), "run"), "nested more than 100"),
    "saved items": (lambda: fw.save([0] * 10**7, "run"), "limit of 2,000,000"),
    "saved repeats": (lambda: fw.save([[0] * 10**5] * 1_900_000, "run"), "limit of 2,000,000"),
    "saved text": (lambda: fw.save("a" * 2**25, "run"), "limit of 33,554,432"),
    "saved repeats of text": (lambda: fw.save(["a" * 2**20] * 10**5, "run"), "limit of 33,554,432"),
    "loaded nesting": (lambda: load_structure('{"list":[' * 10**5), "nested more than 100"),
    "loaded text": (lambda: load_structure(" " * (checkpoint.MAX_STRUCTURE_BYTES + 1)), "limit of 33,554,432"),
    "loaded rank": (lambda: load_declaring([1] * 33, 1), "limit of 32"),
    "declared tensor": (lambda: load_declaring([2**40], 2**40), "cut off"),
    "declared header": (lambda: fw.load(written("run", struct.pack("<Q", 2**40) + b"{}")), "header too large"),
    "config size": (load_endless_config, "limit of 1,048,576"),
    "JSON nesting": (lambda: config.load(written("run.json", "[" * 10**6)), "nested more than 100"),
    "TOML nesting": (lambda: config.load(written("run.toml", "a = " + "[" * 10**6)), "nested more than 100"),
    "TOML key": (lambda: config.load(written("run.toml", 'a."b". ' * 10**5 + "c = 1")), "nested more than 100"),
    "built nesting": (lambda: config.build({"model": nested(100)}), "nested more than 100"),
    "declared layer": (lambda: load_model("Linear", 2**20, 2**20), "out of memory"),
    "declared depth": (lambda: load_model("LSTM", 1, 1, 10**9), "<= 10000"),
    "declared IDX": (lambda: read_idx(2**24, 32, 32), "limit of 1,073,741,824"),
    "unpacked IDX": (lambda: read_idx(1, 32, 32), "longer than it declares"),
    "unpacked CIFAR": (lambda: read_packed(fw.data.CIFAR10, "cifar-10-binary.tar.gz", b""), "more than the limit"),
    "pixels": (lambda: read_png(50_000), "exceeds limit"),
}


def attempt_under_caps(action, pipe):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
    try:
        action()
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}"[:1000])


@pytest.mark.parametrize(("action", "message"), CASES.values(), ids=list(CASES))
def test_past_a_limit_comes_a_refusal(action, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=attempt_under_caps, args=(action, theirs))
    child.start()
    child.join()
    assert child.exitcode == 0 and ours.poll() and message in ours.recv()


def test_the_limits_themselves_are_allowed(tmp_path):
    fw.save(fw.tensor(np.ones([1] * 32)), tmp_path / "run")
    assert fw.load(tmp_path / "run").ndim == 32
    model = "ReLU"
    for _ in range(49):  # each is a table and a list
        model = {"name": "Sequential", "layers": [model]}
    (tmp_path / "run.json").write_text(json.dumps({"model": model}).ljust(config.MAX_FILE_BYTES))
    assert config.load(tmp_path / "run.json").model(fw.tensor([-1.0, 2.0])).tolist() == [0, 2]
