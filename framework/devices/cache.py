"""Built kernels on disk. A damaged entry counts as missing, and a folder that cannot be used only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

import framework.kernels

MOST_ENTRIES = 50_000  # of a few kilobytes each


@cache
def _generator_digest() -> bytes:
    """Stands for the code that writes CPU kernels, so that an entry's name need not be made from its whole source."""
    root = Path(framework.kernels.__file__).parent
    sources = sorted({*root.glob("*.py"), *root.glob("cpu/*.py")} - {root / "c.py"})
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


def digest(description: object) -> str:
    """The name of the CPU kernel that `description` decides, target and library versions included."""
    return hashlib.sha256(_generator_digest() + repr(description).encode()).hexdigest()[:32]


@cache
def folder() -> Path | None:
    """FUSEGRAD_CACHE_DIR, or fusegrad in the user's cache. Entries are code, so others must not be able to write."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(os.environ.get("FUSEGRAD_CACHE_DIR") or Path(home, "fusegrad"), "kernels")
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
    except OSError:
        return None
    private = os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return path if private else None


@cache
def _prune(path: Path) -> None:
    """Once in a process that adds entries: drop the older half of a full cache."""
    entries = list(os.scandir(path))
    if len(entries) > MOST_ENTRIES:
        for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime)[: len(entries) // 2]:
            os.unlink(entry)


def fetch(name: str, build: Callable[[], bytes]) -> bytes:
    """The entry of that name, built and stored first if need be."""
    path = folder()
    if path is None:
        return build()
    with contextlib.suppress(OSError):
        stored = (path / name).read_bytes()
        if hashlib.sha256(name.encode() + stored[32:]).digest() == stored[:32]:
            return stored[32:]
    content, draft = build(), path / f"{name}.{os.getpid()}.{threading.get_ident()}"
    try:
        _prune(path)
        draft.write_bytes(hashlib.sha256(name.encode() + content).digest() + content)
        draft.replace(path / name)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
    return content
