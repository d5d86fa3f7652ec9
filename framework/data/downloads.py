"""Fetch a data set's file, with a progress bar and a checksum."""

import hashlib
from pathlib import Path

from framework.atomic_write import atomic_write

MAX_DOWNLOAD_BYTES = 2**30
TIMEOUT_SECONDS = 60


def download_file(url: str, path: Path, md5: str) -> None:
    """Fetch `url` unless `path` has the checksum already. The file appears only when it is whole and checked."""
    from http.client import HTTPException
    from urllib.request import urlopen

    from tqdm.auto import tqdm

    if path.is_file() and _md5(path) == md5:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with atomic_write(path) as draft, urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            with draft.open("wb") as file, tqdm.wrapattr(file, "write", response.length, desc=path.name) as counted:
                while block := response.read(2**18):
                    counted.write(block)
                    if file.tell() > MAX_DOWNLOAD_BYTES:
                        raise OSError(f"it is larger than the limit of {MAX_DOWNLOAD_BYTES:,} bytes")
            if (found := _md5(draft)) != md5:
                raise OSError(f"its MD5 checksum is {found}, not {md5}, so it is cut off or another file")
    except (OSError, HTTPException) as error:
        raise OSError(f"Cannot download {url}: {error}. Try again, or put the file in {path.parent}") from error


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
