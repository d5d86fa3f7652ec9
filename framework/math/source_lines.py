"""Finds the line of the user's code that led to a call."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import NamedTuple, NoReturn

LIBRARY = tuple(str(Path(__file__).parents[2] / package / "_")[:-1] for package in ("framework", "layers", "optim"))


class Line(NamedTuple):
    filename: str
    number: int
    function: str

    def __str__(self) -> str:
        return f"{self.filename}:{self.number}"

    def throw(self, error: Exception) -> NoReturn:
        """Raise with this line in the traceback, though its frame is gone."""
        code = compile("\n" * (self.number - 1) + "raise error", self.filename, "exec")
        exec(code.replace(co_name=self.function), {"error": error})
        raise error


def users_line() -> Line:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(LIBRARY):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
