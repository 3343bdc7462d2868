"""Spots, in one eager call of a step, what a graph could not record.

It sees Python's calls of PyTorch as a function mode, and the ops below them through an OpRecorder.
"""

import contextlib
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._core import Error
from .. import _torch_compat as compat
from .._islands.audit import IslandAudit
from .._key.tracked_state import TrackedState
from .._undo import replaced
from . import source_location
from .host_trace import HostTrace
from .interception import calls_reported, foreign_calls_reported, pretended_capture, waits_reported
from .op_recorder import Observer, OpRecorder, aten, tensors_in, written_by
from .placement import UNKNOWN_WAIT, UPLOAD, Placement, wait_in_op
from .unsupported import COLLECTIVE_REMEDY, ISLAND

_READ = (
    "the step reads a tensor on the host ({}), and a replay runs no Python. Return the tensor and "
    "read it outside, decide on the device with torch.where, or read it in " + ISLAND
)
_SHAPE = (
    "the shape of {} depends on the data, and a graph's shapes are fixed. Keep the shape, and mask "
    "with torch.where or masked_fill; or do that in " + ISLAND
)
_HOST_TENSOR = (
    "the step uses a tensor on the CPU ({}), which a replay would neither read nor change again. "
    "Move it to the GPU, or pass it as an argument"
)
_COLLECTIVE = "the step runs a collective ({}), and ranks may capture apart. " + COLLECTIVE_REMEDY
_SEED = (
    "the step seeds a generator, and a replay would not. Seed it outside, or make fixed noise once"
)
_HOST_RANDOM = (
    "the step draws from Python's or NumPy's generator, and a graph would keep one draw. Draw with "
    "PyTorch on the device, outside the step, or in " + ISLAND
)
_SCHEDULER = "a replay runs no Python, so step the scheduler outside the graphed function"
_OLD_TRANSFORMERS = ". That is in Transformers 4, and version 5 can be captured"
_PRODUCT = "the backward pass of {} reads a tensor on the host. Sum logarithms instead"
# By the file of PyTorch's that reads a tensor on the host: why it does, and how to avoid that.
_REMEDIES = {
    compat.DISTRIBUTION_FILE: "a distribution checks its values. Pass validate_args=False",
    compat.TRANSFORMER_FILE: "a transformer inspects its mask. Pass is_causal=True or False",
    compat.BATCH_NORM_FILE: "batch norm without a momentum reads its count. Give it one",
    compat.PACKING_FILE: "packing reads the lengths. Pad and mask instead",
    compat.AVERAGED_MODEL_FILE: "AveragedModel reads its count. Update it outside the step",
}
# Methods that read a tensor on the host. On a CPU tensor, they dispatch no op that shows it.
_READS = {"tolist", "numpy", "cpu", "__array__", "__repr__", "__format__"}
# With these, code other than PyTorch's can launch kernels on a tensor.
_EXPOSE_MEMORY = {"data_ptr", "__dlpack__", "__cuda_array_interface__"}
_DEPEND_ON_MODE = ("dropout", "batch_norm", "instance_norm")


def _read_by_item() -> str:
    for file in source_location.torch_files():
        if file in _REMEDIES:
            return f"the step reads a tensor on the host, as {_REMEDIES[file]}"
    return _READ.format(".item(), or a tensor used as a number or in an `if`")


def _is_in_builtin_optimizer() -> bool:
    return any(file.startswith(compat.OPTIM_FOLDER) for file in source_location.torch_files()[:1])


def _host_generators() -> tuple[object, object]:
    numpy = sys.modules.get("numpy.random")
    return random.getstate(), numpy and pickle.dumps(numpy.get_state())


def _has_mask(indices: Sequence[Tensor | None]) -> bool:
    return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in indices)


def _shape_depends_on_data(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if func.overloadpacket is aten.index:
        return _has_mask(args[1])
    if func.overloadpacket in (aten.index_put, aten.index_put_, compat.INDEX_PUT_IMPL):
        fills = len(tensors_in(args[1])) == 1 and args[2].numel() == 1 and args[2].is_cpu
        return _has_mask(args[1]) and not fills
    return torch.Tag.dynamic_output_shape in func.tags and kwargs.get("output_size") is None


class Hazards(TorchFunctionMode):
    def __init__(
        self, tracked: TrackedState, device: torch.device, inputs: Sequence[Tensor], for_check: bool
    ) -> None:
        """With `for_check`, a step on the CPU is also judged as if it ran on a GPU."""
        super().__init__()
        self.recorder = OpRecorder(inputs)
        self.trace = HostTrace(tracked)
        self.islands = IslandAudit(tracked, self, device, for_check)
        self._tracked = tracked
        self.errors: dict[str, str] = {}  # By file and line: the first error there.
        self.warnings: dict[str, None] = {}
        # The step's own generators, each with its state before a draw, in the order of the draws.
        self.generators: list[tuple[torch.Generator, Tensor]] = []
        # Trainable tensors in no model or optimizer: where each was first used, and its gradient.
        self.undeclared_tensors: dict[Tensor, tuple[str, Tensor | None]] = {}
        self.ran_backward = False
        self.scalers: list[torch.amp.GradScaler] = []
        self.calls_foreign_code = False
        self.switches_streams = False
        # For `check` on a CPU, by file and line: the first thing there that a GPU would refuse.
        self.gpu_faults: dict[str, str] = {}
        self._placement = Placement() if device.type == "cpu" and for_check else None
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._in_call = False
        self._wait_problem: str | None = None  # What to say if the current call waits for the GPU.
        self._device = device
        self._declared = {id(each) for each in (*tracked.parameters, *tracked.modules, *inputs)}
        groups = (group for optimizer in tracked.optimizers for group in optimizer.param_groups)
        self._hyperparameters = {id(value) for group in groups for value in group.values()}
        self._if_backward: tuple[str, str] | None = None  # An error only if a backward pass runs.
        self._in_one_hot = False
        self._drawn: object = None  # The states of the host's generators, if the step drew nothing.

    def add_error(self, problem: str, where: str | None = None) -> None:
        if self.recorder.unrecorded:
            return
        where = where or source_location.here() or self.recorder.where
        version = getattr(sys.modules.get("transformers"), "__version__", "")
        if "(in transformers/" in where and version.startswith("4."):
            problem += _OLD_TRANSFORMERS
        self.errors.setdefault(where, problem)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        uncompiled = torch.compiler.set_stance("force_eager")  # Compiled kernels hide their inputs.
        device, self._drawn = self._device, _host_generators()
        with (
            uncompiled,
            pretended_capture(unless=lambda: bool(self.recorder.unrecorded)),
            waits_reported(device, lambda: self.add_error(self._wait_problem or UNKNOWN_WAIT)),
            # Even a switch to the current stream counts, as that is another one in a capture.
            calls_reported("set_stream", on_call=lambda: setattr(self, "switches_streams", True)),
            foreign_calls_reported(device, lambda: setattr(self, "calls_foreign_code", True)),
            # torch.manual_seed calls the second of these, with or without a GPU.
            calls_reported("manual_seed", "manual_seed_all", on_call=lambda: self.add_error(_SEED)),
            replaced(self.recorder, observer=self._observe),
            replaced(self._tracked, function=self.trace.call),
            self.islands.watching(),
            self,
            self.recorder,
        ):
            try:
                yield
            except NotImplementedError as error:
                if compat.HIGHER_ORDER_ERROR not in str(error):
                    raise
                raise Error(
                    f"{source_location.source_of(error)}: this version of PyTorch cannot audit an "
                    "op that takes functions, such as flex_attention. Use a newer one"
                ) from error
        for tensor, (where, _) in self.undeclared_tensors.items():
            if tensor.grad is not None:
                self.add_error(
                    "the step trains a tensor that is in neither model= nor optimizer=. Add its "
                    "module to model=, which takes a list",
                    where,
                )
        if self._if_backward and self.ran_backward:
            self.add_error(*self._if_backward)
        # Beside other threads, only the trace can tell whose draw it was.
        drew = self._drawn != _host_generators()
        if threading.active_count() == 1 and drew and self.recorder.ops:
            self.add_error(f"near here, {_HOST_RANDOM}", self.recorder.ops[0].where)

    @contextlib.contextmanager
    def paused(self, observer: Observer = lambda *_: None) -> Iterator[None]:
        """For work that will be in no graph. `observer` alone hears of its ops."""
        drew = self._drawn != _host_generators()
        with replaced(self.recorder, unrecorded=observer):
            yield
        self._drawn = None if drew else _host_generators()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if self.recorder.unrecorded:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", name)  # type: ignore[attr-defined]
        reads = name in _READS and self._is_on_device(args[0])
        if name in _EXPOSE_MEMORY and not source_location.called_internally():
            self.calls_foreign_code = True
            self.recorder.view(args[0])  # The step uses it, even if no op does.
        elif reads and not source_location.called_internally():
            self.add_error(_READ.format("print" if name in ("__repr__", "__format__") else name))
        elif any(word in name for word in _DEPEND_ON_MODE):
            module = source_location.calling_module()
            if module is not None and id(module) not in self._declared:
                self.add_error(
                    f"the step uses a {type(module).__name__} that is not in model=, so train() "
                    "and eval() would go unnoticed. Add its module to model=, which takes a list"
                )
        if name in ("prod", "cumprod") and torch.is_grad_enabled() and args[0].requires_grad:
            self._if_backward = _PRODUCT.format(name), source_location.here() or self.recorder.where
        self.ran_backward |= func in (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
        # Only on a CPU does one_hot check its classes by reading them.
        classes = kwargs.get("num_classes", args[-1] if args else None) if name == "one_hot" else 0
        self._wait_problem = None
        if self._placement:
            self._note_gpu_fault(self._placement.fault_of_call(name, args, kwargs))
        outer = self._in_one_hot, self._in_call
        self._in_one_hot, self._in_call = isinstance(classes, int) and classes > 0, True
        try:  # Not a context manager, whose frames would be traced.
            result = func(*args, **kwargs)
        finally:
            self._in_one_hot, self._in_call = outer
        if self._placement:
            self._placement.note_result(name, args, result)
        return result

    def _is_on_device(self, tensor: Tensor) -> bool:
        stays_on_host = self._placement and self._placement.is_constant(tensor)
        return tensor.device == self._device and not stays_on_host

    def _note_gpu_fault(self, fault: str | None) -> None:
        # PyTorch's optimizers take other paths on a CPU, and are known to work on a GPU.
        if fault and (where := source_location.here()) and not _is_in_builtin_optimizer():
            self.gpu_faults.setdefault(where, fault)

    def _observe(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        tensors = tensors_in(args, list(kwargs.values()))
        if any(tensor.layout is not torch.strided for tensor in tensors):
            self.add_error("the step uses a sparse tensor, whose size varies. Use a dense one")
            return
        self.calls_foreign_code |= func.namespace not in ("aten", "prims", "profiler")
        if self._stream is not None:
            self.switches_streams |= torch.cuda.current_stream(self._device) != self._stream
        if func is compat.SCALER_UNSCALE:
            self.scalers += source_location.callers(torch.amp.GradScaler)
        wait = wait_in_op(func, args, list(filter(self._is_on_device, tensors)))
        self._wait_problem = self._wait_problem or wait
        if self._placement:
            if func is aten.lift_fresh.default and not self._in_call:  # As from torch.from_numpy.
                self._placement.note_on_host(args[0])
            self._note_gpu_fault(wait or self._placement.fault_of_op(func))
        for tensor in tensors:
            trained = tensor.requires_grad and tensor.is_leaf and id(tensor) not in self._declared
            if trained and self.recorder.is_from_outside(tensor):
                self.undeclared_tensors.setdefault(tensor, (self.recorder.where, tensor.grad))
        own = (x for x in (*args, *kwargs.values()) if isinstance(x, torch.Generator))
        self.generators += [(generator, generator.get_state()) for generator in own]
        sets_rate = any(id(x) in self._hyperparameters for x in written_by(func, args, kwargs))
        if sets_rate and compat.SCHEDULER_FILE in source_location.torch_files():
            self.add_error(_SCHEDULER)
        if not self._in_one_hot and (problem := self._problem(func, args, kwargs, tensors)):
            self.add_error(problem)

    def _problem(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], tensors: list[Tensor]
    ) -> str | None:
        name = func.overloadpacket.__name__
        if "c10d" in func.namespace:
            return _COLLECTIVE.format(name)
        on_device = [tensor for tensor in tensors if self._is_on_device(tensor)]
        if on_device and torch.Tag.data_dependent_output in func.tags:
            return _read_by_item()
        if "ctc_loss" in name:
            return "ctc_loss reads its lengths on the host. Call it in " + ISLAND
        if on_device and _shape_depends_on_data(func, args, kwargs):
            return _SHAPE.format("indexing with a mask" if name.startswith("index") else name)
        if self._device.type == "cpu" or func.namespace == "profiler":
            return None

        on_host = [tensor for tensor in tensors if tensor.device != self._device]
        targets = [tensor.device for tensor in written_by(func, args, kwargs)]
        target = torch.device(kwargs.get("device") or (targets or [self._device])[0])
        if func is aten.lift_fresh.default:
            return UPLOAD if on_device and args[0].numel() else None
        if func.overloadpacket in (compat.TO_COPY, aten.copy_) and (targets or "device" in kwargs):
            source = args[1] if targets else args[0]
            if source.device.type != target.type:
                return _READ.format("a copy to the CPU") if target.type == "cpu" else UPLOAD
        if any(map(self.recorder.is_from_outside, on_host)):
            return _HOST_TENSOR.format(name)
        draws = torch.Tag.nondeterministic_seeded in func.tags
        if draws and not on_device and (on_host or target.type == "cpu"):
            return _HOST_TENSOR.format(f"random numbers from {name}")
        return None
