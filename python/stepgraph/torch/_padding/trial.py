"""Runs both passes of a module so that two runs can be compared, and then takes them back."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _keys, _tree
from ..._core import Error
from ..._host_state import effects, places
from ..._host_state.footprint import Footprint, describe
from ..._host_state.values import is_plain
from .. import _torch_compat as compat
from .._audit import source_location
from .._audit.host_trace import HostTrace
from .._audit.op_recorder import OpRecorder, aten, default_generators, serial_of, tensors_in
from .._key.tracked_state import TrackedState
from .._module import forward_pass
from .._module.forward_pass import Records
from .._runtime import nesting
from .._runtime.exchange import Containers
from .._runtime.fresh_leaves import new_leaf, stood_in
from .._undo import Undo


class _Steady(compat.DispatchMode):
    """Has dropout keep everything, and notes what else stands in the way of a comparison."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.had_dropout = False
        self.draws_at: str | None = None
        self.batch_norms: list[tuple[torch.Size, str | None]] = []  # Those in training.
        self.rounding = 0.0  # The epsilon of the coarsest dtype.

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = list(args), dict(kwargs or {})
        if not isinstance(func, compat.OpOverload):
            return func(*args, **kwargs)
        if "c10d" in func.namespace:
            raise Error("it runs a collective, and the other ranks make no trial")
        for x in (x for x in tensors_in(args) if x.is_floating_point()):
            self.rounding = max(self.rounding, torch.finfo(x.dtype).eps)
        if func.overloadpacket in (aten.native_dropout, aten.bernoulli_):
            self.had_dropout = True
            is_mask = func.overloadpacket is aten.bernoulli_
            return (
                args[0].fill_(1)
                if is_mask
                else (args[0].clone(), torch.ones_like(args[0], dtype=torch.bool))
            )
        names = [argument.name for argument in compat.arguments_of(func)]
        given = dict(zip(names, args, strict=False)) | kwargs
        if given.get("dropout_p"):  # Of attention, in either pass.
            self.had_dropout = True
            args = [0.0 if name == "dropout_p" else x for name, x in zip(names, args, strict=False)]
            kwargs |= dict.fromkeys(kwargs.keys() & {"dropout_p"}, 0.0)
        elif torch.Tag.nondeterministic_seeded in func.tags and "dropout_p" not in names:
            is_idle = given.get("training", given.get("train")) is False
            self.draws_at = self.draws_at or (
                None if is_idle else source_location.here() or "forward"
            )
        if "batch_norm" in func.__name__ and given.get("training"):
            self.batch_norms.append((args[0].shape, source_location.here()))
        return func(*args, **kwargs)


@contextlib.contextmanager
def _exact(device: torch.device) -> Iterator[None]:
    """No autocast, no TF32 and no compiler. cuDNN has TF32 and dropout of its own."""
    cudnn: Any = torch.backends.cudnn
    states = [(generator, generator.get_state()) for generator in default_generators()]
    enabled, cudnn.enabled = cudnn.enabled, False
    try:
        with (
            compat.full_precision(),
            torch.autocast(device.type, enabled=False),
            torch.compiler.set_stance("force_eager"),
        ):
            yield
    finally:
        cudnn.enabled = enabled
        for generator, state in states:
            generator.set_state(state)


class Trial:
    """While it is `running`, call `forward` and then `backward`."""

    def __init__(self, tracked: TrackedState, records: Records, device: torch.device) -> None:
        self.seen = _Steady()
        # The buffers that it wrote, and the tensors that it stored, by a name and a number.
        self.state: dict[tuple[str, int], Tensor] = {}
        self.values: dict[str, object] = {}  # The plain values that it stored, by name.
        self.islands: list[tuple[str, list[torch.Size]]] = []  # With their arguments' shapes.
        self._tracked = tracked
        self._records = records
        self._device = device
        self._trained = [p for p in tracked.parameters if p.requires_grad]
        self._recorder = OpRecorder()
        self._trace = HostTrace(tracked)
        self._footprints: list[Footprint] = []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        undo, grad = Undo(), torch.is_grad_enabled()
        self._recorder.before_write = undo.save
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.set_grad_enabled(grad))
            stack.enter_context(_exact(self._device))
            stack.enter_context(stood_in(self._trained, new_leaf))
            stack.enter_context(nesting.graphed_call())
            stack.enter_context(nesting.islands_handled(self._island))
            stack.callback(undo.restore)
            stack.callback(self._undo_python)
            yield

    def forward(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[forward_pass.Results, list[Tensor]]:
        containers = Containers((args, kwargs))
        result = self._watched(self._tracked.function, *args, **kwargs)
        footprint = self._footprints[0]
        for number, (touch, x) in enumerate(effects.stored_tensors(footprint)):
            self.state[touch.label, number] = x.detach().clone().requires_grad_(x.requires_grad)
        self.values = {
            t.label: t.after
            for t in footprint.changes()
            if is_plain(t.after) and t.place.can_be_stored
        }
        for touch in (each for traced in self._footprints for each in traced.changes()):
            if type(touch.place) is places.RandomState:
                self.seen.draws_at = self.seen.draws_at or describe(touch.position)
        arguments = {
            serial_of(x.untyped_storage())
            for x, _ in _tree.walk((args, kwargs))
            if isinstance(x, Tensor)
        }
        for serial, x in self._recorder.written_outside().items():
            if serial not in arguments:
                self.state["a buffer", serial] = x.clone()
        is_record = self._records.learning(lambda: footprint)
        return forward_pass.take_apart(self._tracked, result, containers, is_record)

    def backward(
        self, outputs: list[Tensor], weights: list[Tensor], arguments: list[Tensor]
    ) -> list[Tensor]:
        """The gradients of the arguments and then the parameters, for this weighted sum."""
        sources = arguments + self._trained
        if not outputs or not sources:
            return []
        found = self._watched(torch.autograd.grad, outputs, sources, weights, allow_unused=True)
        return [
            x.new_zeros(()) if got is None else got for x, got in zip(sources, found, strict=True)
        ]

    def _watched(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self._recorder, self.seen:
            return self._traced(function, args, kwargs)

    def _traced(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        def on_begin(footprint: Footprint) -> None:
            self._footprints.append(footprint)
            self._trace.footprint = self._footprints[0]

        return self._trace.follow(function, args, kwargs, on_begin)

    def _island(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        leaves = [x for x, _ in _tree.walk((args, kwargs)) if isinstance(x, Tensor)]
        self.islands.append((_keys.name_of(function), [x.shape for x in leaves]))
        with nesting.island():
            return self._traced(function, args, kwargs)

    def _undo_python(self) -> None:
        while self._footprints:
            self._footprints.pop().undo()
