"""Finds out whether a step stands ready to catch an error, which must then be raised on its own line."""

from __future__ import annotations

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from framework.jit.watch import Trust, trust_in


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
