"""`detect_anomaly`: stop at the first operation that makes a NaN or an infinity."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from framework import math as M
from framework.autograd.origins import Tracker
from framework.math.dispatch import Function, local, modes
from framework.math.records import View
from framework.math.source_lines import Line, users_line


class AnomalyError(RuntimeError):
    """An operation made a NaN or an infinity."""


def _worst(values: Iterable[Any]) -> str | None:
    """The worst that these tensors and numbers hold, or None if all is finite."""
    floats = (x for x in values if (x.dtype.is_floating_point if isinstance(x, M.Operand) else isinstance(x, float)))
    arrays = (M.download(x) if isinstance(x, M.Operand) else x for x in floats)
    bad = [array for array in arrays if not np.isfinite(array).all()]
    return "a NaN" if any(np.isnan(array).any() for array in bad) else "an infinity" if bad else None


def _quoted(line: Line | None) -> str:
    if line is None:
        return "a line that ran outside detect_anomaly"
    return f"{line}, in {line.function}\n    {linecache.getline(line.filename, line.number).strip()}".rstrip()


class _Detector(Tracker):
    def __init__(self, check_nan: bool) -> None:
        super().__init__()
        self.check_nan = check_nan

    @contextmanager
    def _eagerly(self) -> Iterator[None]:
        """A fused kernel keeps no values to look at, so a compiled step runs its operations one by one."""
        state = local.state
        if state.tape is not None:
            state.tape.notice("looked for anomalies")
            state.tape.flush()
        with modes(tape=None, listeners=[each for each in state.listeners if not isinstance(each, _Detector)]):
            yield

    def _check(self, name: str, inputs: Sequence[Any], outputs: Sequence[Any], where: str, line: Line | None) -> None:
        """An infinity that is only handed on, as from a mask, is no anomaly."""
        if self.check_nan and (made := _worst(outputs)):
            given = _worst(inputs)
            if made == "a NaN" or not given:
                verb = "was given" if given == made else "made"
                shapes = ", ".join(str(tuple(x.shape)) for x in inputs if isinstance(x, M.Operand))
                detail = f" (shapes {shapes})" if shapes else ""
                raise AnomalyError(f"{name} {verb} {made}{detail} {where} {_quoted(line)}")

    def __call__(self, function: Function, args: tuple[Any, ...]) -> Any:
        self.mark(line := users_line())
        operands = args[: len(args) - len(function.attributes)]
        versions = [(x, x.blob.storage.version) for x in operands if isinstance(x, M.Operand)]
        with self._eagerly():
            result = super().__call__(function, args)
            if not isinstance(function, View) and function is not M.Empty:  # neither computes what it shows
                written = {id(x): x for x, version in versions if x.blob.storage.version != version}
                outputs = [*written.values(), *(result if isinstance(result, tuple) else [result])]
                self._check(function.name, [x for x in operands if id(x) not in written], outputs, "at", line)
        return result

    def backward(self, node: M.Node, grads: list[Any], run: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        self.mark(line := self.origin(node))
        with self._eagerly():
            try:
                results = run()
            except Exception as error:
                error.add_note(f"{node.name} is the backward step of {_quoted(line)}")
                raise
            self._check(node.name, grads, results, "in the backward step of", line)
        return results


def is_anomaly_enabled() -> bool:
    """Whether this thread is looking for anomalies."""
    return any(isinstance(each, _Detector) for each in local.state.listeners)


class set_detect_anomaly:  # noqa: N801
    """Turn detection on or off for this thread: from now on, or as a `with` block until its end."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = local.state.listeners
        others = [each for each in self._before if not isinstance(each, _Detector)]
        local.state.listeners = [_Detector(check_nan), *others] if mode else others  # first, to see autocast's types

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        local.state.listeners = self._before


@contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    """Raise AnomalyError at the first operation, forward or backward, that makes a NaN or an infinity.

    Any other error of the backward pass gets a note with its forward line; without `check_nan`, that is all.
    """
    with set_detect_anomaly(True, check_nan):
        yield
