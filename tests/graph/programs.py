"""Compiles a function without running it, so that tests can look at what each pass makes."""

from framework.graph.program import Program
from framework.graph.tape import Tape
from framework.math.dispatch import modes


def record(function, *args):
    """The context, the tape and the slots that the function's results keep alive: what a Program is made from."""
    tape = Tape()
    with modes(tape=tape):
        results = function(*args)
    kept = tuple(tape.alive())
    del results
    for blob in tape.found:
        blob.storage.tape = None
    return args[0].device.ctx, tape, kept


def program_of(function, *args, fixed=True):
    return Program(*record(function, *args), fixed=fixed)


def algorithms(program):
    return [launch.algorithm for step in program.plan.steps for launch in getattr(step, "launches", ())]
