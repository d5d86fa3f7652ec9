"""Loads and runs ONNX files in a process of its own, under a cap on memory and time, beside ONNX Runtime."""

import multiprocessing
import resource
import warnings

import numpy as np

import framework as fw
from tests.fuzz import guards
from tests.onnx.runtime import run

MORE_BYTES = 2**31  # than the process has at its start
MOST_SECONDS = 120  # only against a hang: a file takes milliseconds


def inputs_for(model):
    """Arrays that fit the inputs, or nearly so where the file declares an absurd size."""
    rng, arrays = np.random.default_rng(0), []
    for info in model.inputs:
        shape = [size if isinstance(size, int) and size < 10 else 3 for size in info.type.shape or ()][:6]
        real = info.type.dtype.is_floating_point
        arrays.append(np.array(rng.normal(size=shape) if real else rng.integers(0, 2, shape), info.type.dtype.numpy))
    return arrays


def ours(path):
    """The stage that was reached, and the error or else the inputs and outputs."""
    try:
        model = fw.onnx.load(path)
    except Exception as error:
        return "load", (type(error), str(error))
    arrays = inputs_for(model)
    try:
        with fw.no_grad():
            found = model(*(fw.math.upload(array, fw.device("cpu")) for array in arrays))
        found = found if isinstance(found, tuple) else [found]
        if sum(x.nbytes for x in found) > 2**24:
            return "large", None
        return "done", (arrays, [np.array(fw.math.download(x)) for x in found])
    except Exception as error:
        return "call", (type(error), "\n".join([str(error), *getattr(error, "__notes__", ())]))


def theirs(path, arrays):
    try:
        return run(path, *arrays, rewritten=False)  # Its fusions take any Pow in a LayerNorm's place for a square.
    except Exception:
        return None


def serve(pipe):
    warnings.simplefilter("ignore")
    with open("/proc/self/statm") as file:
        cap = int(file.read().split()[0]) * resource.getpagesize() + MORE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with guards.guarded():
        while request := pipe.recv():
            pipe.send(request[0](*request[1:]))


class Worker:
    def __init__(self):
        self.process = None

    def ask(self, function, *args):
        """The function's result. If the process dies or hangs, ChildProcessError, and the next call starts another."""
        if self.process is None:
            self.pipe, far_end = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("spawn").Process(target=serve, args=(far_end,), daemon=True)
            self.process.start()
            far_end.close()
        self.pipe.send((function, *args))
        try:
            if self.pipe.poll(MOST_SECONDS):
                return self.pipe.recv()
        except EOFError:
            self.process.join()
        code = self.process.exitcode
        self.stop()
        raise ChildProcessError("it hangs" if code is None else f"it ends the process with code {code}")

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None
