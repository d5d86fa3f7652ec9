"""Replace a file in one move, so that a kill or a full disk leaves either the old contents or the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a new file beside `path`, which takes its place if the block ends without an error."""
    target = Path(path).resolve()  # write through a link, as open() does
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}; create it first")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device; give the name of a file")
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.partial")
    draft.touch(exist_ok=False)
    try:
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)  # the writer may have made the file anew, for its owner only
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
