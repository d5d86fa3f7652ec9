"""Make sure that what a model does holds at every value of its named sizes.

A comparison that the sizes' bounds do not settle is a question. The model runs again with the other answer, and must
then raise, as an `assert` does, or give the same graph.
"""

from __future__ import annotations

import dis
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, takewhile
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import CodeType, FrameType
from typing import Any, NoReturn

import numpy as np

from framework.devices import blob
from framework.dim import varies
from framework.math.dispatch import local
from framework.math.source_lines import LIBRARY, Line
from framework.onnx import shape_math
from framework.onnx.errors import ExportError
from framework.onnx.sizes import Formula, Point, Size, key_of, value_at

MOST_COMBINATIONS = 256  # of answers that differ from the example's in more than one place
_NOT_THE_MODEL = (*LIBRARY, str(Path(np.__file__).with_name("_"))[:-1])

Model = Callable[[dict[str, Any]], Any]  # from a value for each name to a graph
Key = tuple[Any, ...]
Answers = dict[Key, bool]


def refusal(names: Any, line: Line, what: str) -> ExportError:
    quoted = " and ".join(map(repr, sorted(names)))
    return ExportError(f"{quoted} cannot stay variable: at {line}, {what}. Change that, or make the size fixed")


def _is_users(frame: FrameType) -> bool:
    """A loaded graph's arithmetic counts too. The weak dictionary is that of Layout."""
    path = frame.f_code.co_filename
    return path == shape_math.__file__ or not path.startswith((*LIBRARY, weakref.__file__))


def _users_line(frames: Iterable[tuple[FrameType, int]] = ()) -> Line:
    """The innermost line of the model among these, or else on the stack."""
    stack = [*frames, *walk_stack(sys._getframe())]
    frame, number = next(
        (each for each in stack if not each[0].f_code.co_filename.startswith(_NOT_THE_MODEL)), stack[-1]
    )
    return Line(frame.f_code.co_filename, number, frame.f_code.co_name)


@lru_cache(256)
def _catches(code: CodeType) -> bool:
    names = [each.opname for each in dis.get_instructions(code)]
    return "CHECK_EXC_MATCH" in names or ("PUSH_EXC_INFO", "POP_TOP") in pairwise(names) or "suppress" in code.co_names


def _may_be_caught(frame: FrameType) -> bool:
    """Whether a function of the model has an `except`, which would make a branch of the framework's complaint."""
    frames = takewhile(lambda each: each.f_code is not Judge.run.__code__, (each for each, _ in walk_stack(frame)))
    return any(_is_users(each) and _catches(each.f_code) for each in frames)


@dataclass
class Question:
    formula: Formula
    line: Line
    is_users: bool
    is_shortcut: bool  # The framework tests for equality to save work or to raise, so "no" is right if it runs.
    is_open: bool  # The other answer may give another graph.
    answer: bool = False


class Judge:
    """Answers the questions of one run: as `forced` says, or else as the example does."""

    def __init__(self, example: dict[str, int], forced: Answers) -> None:
        self.example: Point = tuple(example.items())
        self.roomy: Point = tuple((name, 4 * size + 4) for name, size in self.example)
        self.forced = forced
        self.factors: dict[int, Formula] = {}  # by key
        self.sizes = {name: Size(self, "name", name) for name in example}
        self.asked: dict[Key, Question] = {}
        self.refused: ExportError | None = None  # kept, in case the model catches it
        self.caught: ExportError | None = None
        self.is_over = False

    def decide(self, formula: Formula, frame: FrameType) -> bool:
        if frame.f_code.co_filename == blob.__file__ or self.is_over:  # Strides and their order change no value.
            return formula.op == "<" and bool(formula.at(self.roomy))
        is_users = _is_users(frame)
        is_shortcut = formula.op == "==" and not is_users
        is_shape_rule = not (is_users or local.state.listeners)  # It gives one formula for all sizes, or raises.
        key = formula.key, is_users, is_shape_rule, is_shortcut and (frame.f_code, frame.f_lineno)
        if key not in self.asked:
            question = Question(formula, _users_line(), is_users, is_shortcut, not (is_shortcut or is_shape_rule))
            # To save a run, two sizes that a shape rule finds equal, and not by chance, count as equal.
            is_asked = not is_shortcut or (is_shape_rule and all(map(varies, formula.operands)) and _has_room(formula))
            question.answer = self.forced[key] if key in self.forced else is_asked and formula.at(self.example)
            question.is_open |= (question.answer or not is_shortcut) and _may_be_caught(frame)
            self.asked[key] = question
        return self.asked[key].answer

    def refuse(self, size: Formula, use: str) -> NoReturn:
        self.refused = self.refused or refusal(size.names, _users_line(), f"the model takes `{size}` and {use}")
        raise self.refused

    def hash_of(self, size: Formula, frame: FrameType) -> int:
        if _is_users(frame) and not self.is_over:
            self.refuse(size, "looks it up in a set, a dict or a cache")
        return hash((size.key, id(self)))

    def _watch(self, frame: FrameType, event: str, details: Any) -> Any:
        """A model that catches the framework's complaint about a size branches on that size."""
        frame.f_trace_lines = False
        if event == "exception" and isinstance(details[1], RuntimeError | ValueError | IndexError) and self.asked:
            question = list(self.asked.values())[-1]
            if question.line[:2] == (frame.f_code.co_filename, frame.f_lineno) and not question.is_users:
                what = f"the model catches an error that depends on `{question.formula}`"
                self.caught = refusal(question.formula.names, question.line, what)
        return self._watch if _is_users(frame) else None

    def run(self, model: Model, watched: bool = False) -> Any:
        """The model's graph, or the exception that it raises."""
        earlier = sys.gettrace()
        sys.settrace(self._watch if watched else earlier)
        try:
            graph = model(self.sizes)
        except Exception as error:
            return self.refused or error
        finally:
            sys.settrace(earlier)
            self.is_over = True
        return self.refused or self.caught or graph


def for_all_sizes(model: Model, example: dict[str, int]) -> Any:
    """The graph that `model` gives at every size at which it gives one."""
    judge, graph = _first_run(model, example)
    for each in judge.asked.values():
        if each.formula.op == "==" and each.answer and not _has_room(each.formula):
            is_empty = 0 in map(key_of, each.formula.operands) and not each.is_users
            why = "the example leaves a tensor empty" if is_empty else "it has a size as a plain integer"
            what = f"the model needs `{each.formula}`, so {why}"
            raise refusal(each.formula.names, each.line, what)
    waiting = [(each, judge.forced | {key: not each.answer}) for key, each in judge.asked.items() if each.is_open]
    for _ in range(len(waiting) + MOST_COMBINATIONS):
        if not waiting:
            return graph
        cause, forced = waiting.pop()
        other = Judge(example, forced)
        found = other.run(model)
        has_failed = isinstance(found, Exception)
        if not (_is_rejection(found, cause) if has_failed else found == graph):
            what = f"the model does one thing if `{cause.formula}`, and another if not"
            raise refusal(cause.formula.names, cause.line, what) from (found if has_failed else None)
        waiting += [(cause, more) for more in _further(other, judge, has_failed)]
    raise refusal(cause.formula.names, cause.line, "the model starts to compare sizes in too many ways to follow")


def _first_run(model: Model, example: dict[str, int]) -> tuple[Judge, Any]:
    """Run the model with no shortcuts, conceding each equality that it cannot do without."""
    conceded: Answers = {}
    while True:
        judge = Judge(example, dict(conceded))
        found = judge.run(model, watched=True)
        if not isinstance(found, Exception):
            break
        denied = [key for key, each in judge.asked.items() if each.answer != each.formula.at(judge.example)]
        if isinstance(found, ExportError):
            raise found
        if not denied:
            line = _users_line(reversed(list(walk_tb(found.__traceback__))))
            raise refusal(example, line, f"the model needs a plain integer, and fails with: {found}") from found
        conceded[denied[-1]] = True
    for key in list(conceded)[:-1]:  # It may have been blamed for a failure that a later one cured.
        other = Judge(example, {each: True for each in judge.forced if each != key})
        if not isinstance(graph := other.run(model, watched=True), Exception):
            judge, found = other, graph
    return judge, found


def _further(run: Judge, first: Judge, has_failed: bool) -> Iterator[Answers]:
    """The ways to leave this run's path after its latest forced answer. The user's questions may combine."""
    keys, latest = list(run.asked), list(run.forced)[-1]
    for key in keys[keys.index(latest) + 1 :] if latest in keys else ():
        question = run.asked[key]
        if key not in run.forced and (
            question.is_users or (key not in first.asked and (question.is_open or has_failed))
        ):
            yield run.forced | {key: not question.answer}


def _is_rejection(error: Exception, cause: Question) -> bool:
    """Whether the model means to fail here, rather than tripping over an answer that the example does not fit."""
    last: Any = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if isinstance(error, ExportError) or (cause.is_users and not _is_users(last.tb_frame)):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"  # type: ignore[no-any-return]


def _points(example: Point, name: str) -> list[Point]:
    """Sizes near the example's and far from them, at which one name, or every name, has another value."""
    size = dict(example)[name]
    others = {*range(size - 2, size + 9), 2 * size, 3 * size, 4096 * size, size // 2} - {size, 0, -1}
    alone = [tuple((each, other if each == name else n) for each, n in example) for other in others]
    return alone + [tuple((each, n * times) for each, n in example) for times in (2, 3)]


def _has_room(equality: Formula) -> bool:
    """Whether an equality leaves each named size other values than the example's."""
    return all(sum(map(equality.at, _points(equality.judge.example, name))) > 1 for name in equality.names)


def may_be_equal(stated: Any, found: Any) -> bool:
    """Whether a size is what a ValueInfo says, at the example and at other sizes that the model accepts."""
    judge = getattr(stated, "judge", getattr(found, "judge", None))
    if judge is None:
        return bool(stated == found)
    needed = [each for each in judge.asked.values() if each.answer or not each.is_shortcut]
    points = [point for name in judge.sizes for point in _points(judge.example, name)]
    accepted = [point for point in points if all(each.formula.at(point) == each.answer for each in needed)]
    return all(value_at(stated, point) == value_at(found, point) for point in [judge.example, *accepted])
