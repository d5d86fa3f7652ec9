"""How each framework runs a workload. A runner yields the ways its user could write it, the plainest first."""

import copy
import inspect
import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.large import LARGE
from benchmarks.sweep import SWEEP
from benchmarks.workloads import WORKLOADS, Arrays, loss_of, step_of

# The counts of inputs and of labels are coprime, so that a model cannot memorise pairs and let its gradients vanish.
INPUT_BATCHES, LABEL_BATCHES = 16, 17


class Unavailable(Exception):  # noqa: N818
    """The runner cannot take this task, through no fault of its own."""


@dataclass(frozen=True)
class Task:
    workload: str
    device: str = "cpu"
    training: bool = True
    batch: int | None = None  # None is the workload's own


@dataclass
class Variant:
    name: str
    call: Callable[..., Any]  # returns the loss in training, the model's output in inference
    batches: list[tuple[Any, ...]]


def rotating_batches(task: Task, sample: Arrays, convert: Callable[[np.ndarray], Any]) -> list[tuple[Any, ...]]:
    """Different batches of the sample's shapes and ranges; every runner gets the same values."""
    rng = np.random.default_rng(1)

    def draw(like: np.ndarray) -> Any:
        shape = (task.batch or len(like), *like.shape[1:])
        values = rng.standard_normal(shape) if like.dtype.kind == "f" else rng.integers(0, like.max() + 1, shape)
        return convert(values.astype(like.dtype))

    inputs = [draw(sample[0]) for _ in range(INPUT_BATCHES)]
    if not task.training:
        return [(batch,) for batch in inputs]
    labels = [draw(sample[1]) for _ in range(LABEL_BATCHES)]
    return [(inputs[i % INPUT_BATCHES], labels[i % LABEL_BATCHES]) for i in range(INPUT_BATCHES * LABEL_BATCHES)]


class Script:
    """A workload built through the API that fusegrad and PyTorch share, from the same weights in both."""

    def __init__(self, task: Task, module_names: Sequence[str]) -> None:
        self.task = task
        self.fw, nn, self.F, optim = map(import_module, module_names)
        define = (WORKLOADS | SWEEP | LARGE)[task.workload]
        self.model, self.optimizer, self.sample = define(self.fw, nn, self.F, optim, np.random.default_rng(0))
        self._set_weights()
        self.model.to(task.device).train(task.training)
        self.fw.set_grad_enabled(task.training)
        self.batches = self.draw_batches(lambda tensor: tensor)

    def draw_batches(self, arrange: Callable[[Any], Any]) -> list[tuple[Any, ...]]:
        task = self.task
        return rotating_batches(task, self.sample, lambda array: arrange(self.fw.tensor(array, device=task.device)))

    def function(self) -> Callable[..., Any]:
        return step_of(self.model, self.optimizer, self.F) if self.task.training else self.model

    def variant(self, name: str, call: Callable[..., Any]) -> Variant:
        if self.task.training or self.task.device == "cpu":
            return Variant(name, call, self.batches)
        return Variant(name, lambda inputs: call(inputs).cpu(), self.batches)  # Wait for the device.

    def _set_weights(self) -> None:
        rng = np.random.default_rng(2)
        for name, parameter in sorted(self.model.named_parameters()):
            shape = tuple(parameter.shape)
            if len(shape) == 1 and name.endswith("weight"):
                continue  # A norm's scale starts at one in both.
            bound = np.prod(shape[1:] or shape) ** -0.5
            values = (rng.random(shape, dtype=np.float32) * 2 - 1) * np.float32(bound)
            parameter.data.copy_(self.fw.from_numpy(values))


class PeerScript(Script):
    """The same in PyTorch, with the options that can speed it up."""

    def __init__(self, task: Task) -> None:
        require_peer_device(task)
        super().__init__(task, ["torch", "torch.nn", "torch.nn.functional", "torch.optim"])
        self.fw.backends.cudnn.allow_tf32 = False  # Every runner computes in true float32.
        self.fw.backends.cudnn.benchmark = True
        self.has_images = self.sample[0].ndim == 4
        self.can_fuse = task.training and "fused" in inspect.signature(type(self.optimizer)).parameters

    def with_fused_optimizer(self) -> "PeerScript":
        other = copy.copy(self)
        accepted = inspect.signature(type(self.optimizer)).parameters
        options = {name: value for name, value in self.optimizer.defaults.items() if name in accepted}
        other.optimizer = type(self.optimizer)(self.model.parameters(), **options | {"fused": True})
        return other

    def in_channels_last(self) -> "PeerScript":
        other = copy.copy(self)
        layout = self.fw.channels_last
        # Copied together, so that the optimizer holds the copy's parameters.
        other.model, other.optimizer = copy.deepcopy((self.model, self.optimizer))
        other.model.to(memory_format=layout)
        other.optimizer.state.clear()
        other.batches = self.draw_batches(
            lambda tensor: tensor.to(memory_format=layout) if tensor.ndim == 4 else tensor
        )
        return other

    def step_around(self, forward: Callable[..., Any], update: Callable[[], Any]) -> Callable[..., Any]:
        def step(*batch: Any) -> Any:
            self.optimizer.zero_grad()
            loss = forward(*batch)
            loss.backward()
            update()
            return loss

        return step


def require_peer_device(task: Task) -> None:
    if not task.device.startswith(("cpu", "cuda")):
        raise Unavailable(f"does not run on {task.device}")


def fusegrad_script(task: Task) -> Script:
    return Script(task, ["framework", "layers", "layers.functional", "optim"])


def run_eager(task: Task) -> Iterator[Variant]:
    script = fusegrad_script(task)
    yield script.variant("plain", script.function())


def run_compiled(task: Task) -> Iterator[Variant]:
    script = fusegrad_script(task)
    yield script.variant("plain", script.fw.compile(script.function()))


def run_torch(task: Task) -> Iterator[Variant]:
    script = PeerScript(task)
    yield script.variant("plain", script.function())
    if script.can_fuse:
        yield script.variant("fused optimizer", script.with_fused_optimizer().function())
    if script.has_images:
        script = script.in_channels_last()
        yield script.variant("channels-last", script.function())
        if script.can_fuse:
            yield script.variant("channels-last, fused optimizer", script.with_fused_optimizer().function())


def run_torch_compile(task: Task) -> Iterator[Variant]:
    script = PeerScript(task)
    if script.has_images:
        script = script.in_channels_last()  # Its compiler wants that layout, and would otherwise copy into it.
    mode = None if task.device == "cpu" else "reduce-overhead"  # CUDA graphs
    if not task.training:
        import_module("torch._inductor.config").freezing = True  # type: ignore[attr-defined]
        yield script.variant("frozen weights", script.fw.compile(script.model, mode=mode))
        return
    # torch.compile(step) makes these same two graphs. Made apart, the first serves both optimizers.
    forward = script.fw.compile(loss_of(script.model, script.F), mode=mode)
    optimizer = script.optimizer
    yield script.variant("compiled optimizer", script.step_around(forward, script.fw.compile(lambda: optimizer.step())))
    if script.can_fuse:
        yield script.variant(
            "fused optimizer", script.step_around(forward, script.with_fused_optimizer().optimizer.step)
        )


def run_jax(task: Task) -> Iterator[Variant]:
    require_peer_device(task)
    os.environ.update(JAX_PLATFORMS=task.device.partition(":")[0], XLA_PYTHON_CLIENT_PREALLOCATE="false")
    import jax

    from benchmarks import workloads_jax

    if task.workload not in workloads_jax.WORKLOADS:
        raise Unavailable("the model is not written in JAX")
    if task.device != "cpu":
        jax.config.update("jax_default_matmul_precision", "float32")
    call, sample = (workloads_jax.training_step if task.training else workloads_jax.inference)(task.workload)
    yield Variant("jit", call, rotating_batches(task, sample, jax.numpy.asarray))


def run_onnxruntime(task: Task) -> Iterator[Variant]:
    if task.device != "cpu":
        raise Unavailable("is timed on the CPU only")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    script, exported = PeerScript(task), io.BytesIO()
    script.fw.onnx.export(script.model, script.batches[0], exported, input_names=["inputs"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = script.fw.get_num_threads()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(exported.getvalue(), options, providers=["CPUExecutionProvider"])
    batches = [(inputs.numpy(),) for (inputs,) in script.batches]
    yield Variant("exported from PyTorch", lambda inputs: session.run(None, {"inputs": inputs})[0], batches)


OURS = {"eager": run_eager, "compiled": run_compiled}
PEERS = {"torch": run_torch, "torch.compile": run_torch_compile, "jax": run_jax, "onnxruntime": run_onnxruntime}
RUNNERS = OURS | PEERS
PEER_PACKAGES = ("torch", "jax", "optax", "onnx", "onnxruntime")
