"""`fw.compile`: a function runs as Python while its math calls are recorded, and they then run as one program."""

from framework.jit.compiled import compile

__all__ = ["compile"]
