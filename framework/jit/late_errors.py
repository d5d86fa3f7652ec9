"""Errors that come only when a step's program runs: what they leave behind, and when they must not wait."""

from __future__ import annotations

import dis
import gc
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from framework.jit.watch import Trust, trust_in
from framework.math.operand import Operand


class NeverComputed:
    """Takes the place of the tape for the storages of a failed step, so that every use of them raises."""

    def __init__(self, error: BaseException) -> None:
        self.cause = f"{type(error).__name__}: {error}".removesuffix(": ")

    def flush(self) -> None:
        raise RuntimeError(
            f"this tensor was never computed, because the compiled step that made it failed ({self.cause}); "
            "make it again"
        )


def forget_gradients(failure: NeverComputed) -> None:
    """Eager code would not have set them, and training must be able to go on. Nothing else lists their owners."""
    for found in gc.get_objects():
        if issubclass(type(found), Operand) and found._grad is not None and found._grad.blob.storage.tape is failure:
            found._grad = None


@lru_cache(4096)
def _is_in_try(code: CodeType, offset: int) -> bool:
    """Whether an `except` clause covers this instruction. `with` and `finally` have handlers too, which lead on."""
    bytecode: Any = dis.Bytecode(code)
    handled = None  # where the latest handler starts
    while entry := next((each for each in bytecode.exception_entries if each.start <= offset < each.end), None):
        clause = [each.opname for each in bytecode if handled is not None and handled <= each.offset < entry.end]
        if "CHECK_EXC_MATCH" in clause or clause[:2] == ["PUSH_EXC_INFO", "POP_TOP"]:  # the second is a bare one
            return True
        if entry.target == handled:
            break
        offset = handled = entry.target
    return False


def may_be_caught(outermost: CodeType) -> bool:
    """Whether a user's frame inside the latest call of `outermost` is in a `try` with an `except`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not outermost:
        if trust_in(str(frame.f_globals.get("__name__"))) is Trust.NONE and _is_in_try(frame.f_code, frame.f_lasti):
            return True
        frame = frame.f_back
    return False
