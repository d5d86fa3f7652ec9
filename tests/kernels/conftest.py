"""Canaries: every block of memory in these tests lies between bytes that no kernel may change."""

import numpy as np
import pytest

import framework as fw

MARGIN = 4096
CANARY = 0xFF  # as a float it is NaN, so that reading it, or memory that was never written, spoils a result


@pytest.fixture(autouse=True)
def canaries(monkeypatch):
    ctx, blocks = fw.device("cpu").ctx, []

    def provide(storage):
        block = np.full(storage.nbytes + 2 * MARGIN + 64, CANARY, np.uint8)
        start = MARGIN + -block.ctypes.data % 64
        storage.block, storage.ptr = block[start:], block.ctypes.data + start
        blocks.append((block[:start], block[start + storage.nbytes :]))
        return storage

    monkeypatch.setattr(ctx, "provide", provide)
    yield
    assert all((margin == CANARY).all() for margins in blocks for margin in margins), "a kernel wrote out of bounds"
