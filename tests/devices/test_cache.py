"""The kernel cache never gives wrong code, and a folder that cannot be used only costs time."""

import errno
import os
from pathlib import Path

import pytest

from framework.devices import cache
from tests.devices.scripts import output_of, start

SCRIPT = "import framework as fw; print((fw.arange(4.0) * 2).sum().item())"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEGRAD_CACHE_DIR", str(tmp_path))
    cache.folder.cache_clear()
    yield tmp_path / "kernels"
    cache.folder.cache_clear()


def test_an_entry_is_built_once(folder):
    assert [cache.fetch("name", lambda code=code: code) for code in (b"first", b"second")] == [b"first", b"first"]
    assert [entry.name for entry in folder.iterdir()] == ["name"]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_entry_is_built_again(folder, damage):
    cache.fetch("name", lambda: b"first")
    (folder / "name").write_bytes(damage((folder / "name").read_bytes()))
    assert [cache.fetch("name", lambda code=code: code) for code in (b"second", b"third")] == [b"second", b"second"]


def test_an_entry_under_another_name_is_not_used(folder):
    cache.fetch("name", lambda: b"first")
    (folder / "name").rename(folder / "other")
    assert cache.fetch("other", lambda: b"second") == b"second"


@posix_only
@pytest.mark.parametrize("reason", ["others may write", "another user owns it"])
def test_a_foreign_folder_is_not_used(folder, monkeypatch, reason):
    cache.fetch("name", lambda: b"planted")
    cache.folder.cache_clear()
    if reason == "others may write":
        folder.chmod(0o777)
    else:
        monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert cache.fetch("name", lambda: b"own") == b"own"


@posix_only
def test_a_new_folder_is_private(folder):
    assert cache.folder() == folder and folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC], ids=["read-only", "full"])
def test_a_folder_that_cannot_be_written_is_still_read(folder, monkeypatch, code):
    def refuse(path, data):
        path.touch()
        raise OSError(code, os.strerror(code))

    cache.fetch("old", lambda: b"stored")
    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert [cache.fetch(name, lambda: b"built") for name in ("old", "new")] == [b"stored", b"built"]
    assert [entry.name for entry in folder.iterdir()] == ["old"]


@posix_only
def test_a_process_that_the_system_lets_write_nothing_still_computes(folder):
    """The limit on file sizes cuts writes short as a full disk does, and binds root too."""
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert output_of(start("-B", "-c", f"{limit}; {SCRIPT}")) == "12.0"
    assert not list(folder.iterdir())


def test_a_folder_in_the_place_of_an_entry(folder):
    (cache.folder() / "name").mkdir()
    assert cache.fetch("name", lambda: b"built") == b"built"
    assert [entry.name for entry in folder.iterdir()] == ["name"]


def test_a_cache_that_is_deleted_while_in_use(folder):
    cache.folder().rmdir()
    assert cache.fetch("name", lambda: b"built") == b"built"


def test_a_file_in_the_place_of_the_folder(folder):
    folder.touch()
    assert cache.fetch("name", lambda: b"built") == b"built"


def test_a_full_cache_loses_its_older_half(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 3)
    for age in range(4):
        (cache.folder() / str(age)).touch()
        os.utime(folder / str(age), (100 - age, 100 - age))
    cache.fetch("new", lambda: b"built")
    assert sorted(entry.name for entry in folder.iterdir()) == ["0", "1", "new"]


def test_eight_processes_share_a_cache_and_repair_it(folder):
    assert [output_of(process) for process in [start("-c", SCRIPT) for _ in range(8)]] == ["12.0"] * 8
    entries = {entry: entry.read_bytes() for entry in folder.iterdir()}
    assert entries and not any(entry.suffix for entry in entries)
    for entry, data in entries.items():
        entry.write_bytes(data[: len(data) // 2])
    assert output_of(start("-c", SCRIPT)) == "12.0"
    assert {entry: entry.read_bytes() for entry in folder.iterdir()} == entries
