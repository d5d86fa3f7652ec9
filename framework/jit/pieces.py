"""Turns generated statements into a function. Python's compiler needs about 5 KB a line, so it gets them in pieces."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

PIECE_LINES = 500
# A local variable is one of these letters and digits. Quoted text is matched too, so that nothing inside it is.
_TEXT_OR_VARIABLE = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\b([bktvw]\d[\d_]*)\b""")


def function_of(statements: list[str], values: dict[str, Any]) -> Callable[[Any, Any], Any]:
    """A function of `args` and `kwargs`, with `values` as its globals. The statements must not return None."""
    pieces, lines = [""], 0
    for statement in statements:
        if lines >= PIECE_LINES:
            pieces, lines = [*pieces, ""], 0
        pieces[-1] += f"\n{statement}".replace("\n", "\n    ")
        lines += statement.count("\n") + 1
    # What several pieces use lives in a list, which holds one reference to it, just as a local variable would.
    uses = Counter(name for piece in pieces for name in set(_TEXT_OR_VARIABLE.findall(piece)) if name)
    places = {name: f"shared[{at}]" for at, name in enumerate(name for name in uses if uses[name] > 1)}
    functions = []
    for piece in pieces:
        body = _TEXT_OR_VARIABLE.sub(lambda found: places.get(found[0], found[0]), piece)
        exec(compile(f"def replay(args, kwargs, shared=None):{body}", "<replay>", "exec"), values)
        functions.append(values.pop("replay"))
    count = len(places)

    def run_pieces(args: Any, kwargs: Any) -> Any:
        shared = [None] * count
        for function in functions:
            if (outcome := function(args, kwargs, shared)) is not None:
                return outcome

    return run_pieces if len(functions) > 1 else functions[0]
