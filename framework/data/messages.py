"""Pickled messages over a socket. Large arrays travel beside the pickle, which saves copying them in and out."""

import pickle
from typing import Any

import numpy as np

LARGE_BYTES = 1 << 16


def packed(message: Any) -> list[Any]:
    """The pickle and copies of its large arrays, so that they can be sent while their owner changes them."""
    large = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        content = buffer.raw()
        if content.nbytes >= LARGE_BYTES:
            large.append(np.array(content))
        return content.nbytes < LARGE_BYTES

    return [pickle.dumps(message, 5, buffer_callback=stays_inside), *large]


def send(socket: Any, parts: list[Any]) -> None:
    sizes = np.array([len(parts), *map(len, parts)], np.int64)
    for part in (sizes.tobytes() + parts[0], *parts[1:]):
        socket.sendall(part)


def receive(socket: Any) -> Any:
    (count,) = _read(socket, 1, np.int64)
    pickled, *large = (_read(socket, size, np.uint8) for size in _read(socket, count, np.int64))
    return pickle.loads(pickled.data, buffers=large)


def _read(socket: Any, count: int, dtype: type) -> np.ndarray:
    array: np.ndarray = np.empty(count, dtype)
    unfilled = array.data.cast("B")
    while unfilled:
        if not (received := socket.recv_into(unfilled)):
            raise EOFError
        unfilled = unfilled[received:]
    return array
