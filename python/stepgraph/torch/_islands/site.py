"""One call of an island within a step: all of it that is the same in each replay."""

import contextlib
import operator
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from ... import _keys, _tree
from ..._host_state.values import is_plain
from .. import _torch_compat as compat
from .._key.tracked_state import TrackedState
from .._runtime import nesting
from .._runtime.autograd_graph import Gradients, leaves_among, nodes_from
from .._runtime.exchange import Containers
from .._runtime.fresh_leaves import new_leaf, stood_in

_CHANGES_FLAGS = (
    "changes a module's mode, freezes a parameter, or assigns a .grad, and the graphs around it "
    "would not follow. Change gradients in place, and do the rest outside the island"
)
_WRITES_ARGUMENT = "changes an argument that requires a gradient. Return the new value"
_WRITES_CONTAINER = (
    "changes a container that the step has made, which the step would not see in a replay. Return "
    "the new contents"
)
_OTHER_TRAINABLE = (
    "computes its result from a tensor that requires a gradient, and is neither an argument nor a "
    "parameter of one. Pass the tensor, or its module, as an argument"
)


@dataclass(frozen=True)
class _Own:
    """Stands for one of the step's own tensors among the arguments."""

    number: int


@dataclass(frozen=True)
class Like:
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, x: Tensor) -> "Like":
        return cls(x.shape, x.dtype, x.device)

    def new(self) -> Tensor:
        return torch.empty(self.shape, dtype=self.dtype, device=self.device)

    def holding(self, x: Tensor | None) -> Tensor:
        """Laid out as `new` would be, and zeros for None."""
        if x is None:
            return torch.zeros(self.shape, dtype=self.dtype, device=self.device)
        return x.detach().clone(memory_format=torch.contiguous_format)

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)} on {self.device}"


class Run(NamedTuple):
    """What one run of an island has left."""

    node: _tree.Node | None
    leaves: list[Any]  # Of its result.
    sources: list[GradientEdge]  # As `Site.sources` orders them; or none, if no result needs them.
    fault: str  # What it did that a replay cannot pass on, to follow "the island".
    has_other_sources: bool

    def results(self) -> list[Tensor]:
        return [x for x in self.leaves if isinstance(x, Tensor)]

    def likes(self) -> list[Any]:
        return [Like.of(x) if isinstance(x, Tensor) else x for x in self.leaves]

    def differentiable(self) -> list[int]:
        return [number for number, x in enumerate(self.results()) if x.requires_grad]

    def differentiate(
        self, gradients: dict[int, Tensor], count: int, *, retained: bool
    ) -> Gradients:
        """The gradients of its `count` sources, from those of some results, by their numbers."""
        results = self.results()
        given = {i: x for i, x in gradients.items() if results[i].requires_grad}
        if not given or not (self.sources or self.has_other_sources):
            return [None] * count
        roots, values = [results[number] for number in given], list(given.values())
        with nesting.island(), torch.autocast(roots[0].device.type, enabled=False):
            if self.has_other_sources:  # It is refused, and this keeps the call right.
                torch.autograd.backward(roots, values, retain_graph=True)
                return [_take_gradient(edge) for edge in self.sources]
            return torch.autograd.grad(
                roots, self.sources, values, retain_graph=retained, allow_unused=True
            )


def _take_gradient(edge: GradientEdge) -> Tensor | None:
    """That of the island's copy of an argument. A parameter's has gone where it belongs."""
    x = getattr(edge.node, "variable", None)
    if x is None or isinstance(x, nn.Parameter):
        return None
    gradient: Tensor | None = x.grad
    x.grad = None
    return gradient


def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class Site:
    def __init__(
        self,
        tracked: TrackedState,
        function: Callable[..., Any],
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        outside: Container[int],
        device: torch.device,
        tensors: list[Tensor],
    ) -> None:
        """Adds the step's own tensors to `tensors`. What is `outside` is passed as it is."""
        self.name = _keys.name_of(function)
        self.function = function
        self.constants: list[Any] = []  # The arguments' leaves.
        self._node = _tree.flatten(arguments, self.constants, whole=outside)
        numbers: dict[int, _Own] = {}
        for index, x in enumerate(self.constants):
            if isinstance(x, Tensor) and not isinstance(x, nn.Parameter) and id(x) not in outside:
                if id(x) not in numbers:
                    numbers[id(x)] = _Own(len(tensors))
                    tensors.append(x)
                self.constants[index] = numbers[id(x)]
        self.tracked = tracked
        self._device = device
        self._modes = tracked.modes()
        self._grad, self._inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        kind = device.type
        self._autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        self._needs = [self._grad and x.requires_grad for x in tensors]
        holders = [function, getattr(function, "__self__", None)]
        holders += (each for leaf in self.constants for each, _ in _tree.walk(leaf))
        given = {id(p) for x in holders if isinstance(x, nn.Module) for p in x.parameters()}
        given.update(map(id, holders))
        trained = (p for p in tracked.parameters if self._grad and p.requires_grad)
        self.parameters = [p for p in trained if id(p) in given]

    def again(
        self,
        function: Callable[..., Any],
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        outside: Container[int],
        tensors: list[Tensor],
    ) -> "Site":
        """The same site in a later call of the step."""
        return Site(self.tracked, function, arguments, outside, self._device, tensors)

    def sources(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """What its gradients flow to."""
        return [
            x for x, needed in zip(tensors, self._needs, strict=True) if needed
        ] + self.parameters

    def objects(self) -> list[object]:
        """The arguments that are passed as they are, and are no plain values."""
        return [x for x in self.constants if type(x) is not _Own and not is_plain(x)]

    def gradients_now(self) -> list[Tensor | None]:
        """A replay sets each `.grad` only at its end, so an island is lent what it would see."""
        return [p.grad for p in self.tracked.parameters] if self.tracked.whole_step else []

    def run(
        self, tensors: Sequence[Tensor], gradients: Gradients, call: Callable[..., Any] = _call
    ) -> Run:
        """It gets copies, which it may keep. Its changes to them are copied back."""
        with torch.inference_mode(False):
            roots = [
                x.detach().clone().requires_grad_(need)
                for x, need in zip(tensors, self._needs, strict=True)
            ]
            copies = [x.clone() if x.requires_grad else x for x in roots]
        versions = list(map(compat.version_of, copies))
        filled = (copies[x.number] if type(x) is _Own else x for x in self.constants)
        args, kwargs = _tree.rebuild(self._node, filled)
        containers = Containers((args, kwargs), whole=set(map(id, self.constants)))
        # Their hooks are for the step's own backward pass, and not for the island's within it.
        hooked = [p for p in self.parameters if getattr(p, compat.GRADIENT_HOOKS)]
        with self._as_in_the_step(gradients), nesting.island():
            with stood_in(hooked, new_leaf) if hooked else contextlib.nullcontext():
                leaves: list[Any] = []
                node = _tree.flatten(call(self.function, *args, **kwargs), leaves)
                starts = [get_gradient_edge(x).node for x in leaves if _is_differentiable(x)]
                sources = list(map(get_gradient_edge, self.sources(roots))) if starts else []
            known = {edge.node for edge in sources}
            strays = bool(leaves_among(nodes_from(starts, known) - known))
            faults = [_OTHER_TRAINABLE] * strays + [_WRITES_CONTAINER] * bool(containers.edits())
            for x, copy, version in zip(tensors, copies, versions, strict=True):
                if compat.version_of(copy) != version:
                    faults += [_WRITES_ARGUMENT] * copy.requires_grad
                    x.data.copy_(copy.detach())
            same_gradients = all(map(operator.is_, self.gradients_now(), gradients))
            faults += [_CHANGES_FLAGS] * (not same_gradients or self.tracked.modes() != self._modes)
        return Run(node, leaves, sources, next(iter(faults), ""), strays)

    @contextlib.contextmanager
    def _as_in_the_step(self, gradients: Gradients) -> Iterator[None]:
        pairs = zip(self.tracked.parameters, self.gradients_now(), gradients, strict=False)
        lent = [(p, now, then) for p, now, then in pairs if now is not then]
        with (
            self.tracked.in_modes(self._modes),
            torch.inference_mode(self._inference),
            torch.set_grad_enabled(self._grad),
            torch.autocast(*self._autocast, cache_enabled=False),
        ):
            for parameter, _, then in lent:
                parameter.grad = then
            try:
                yield
            finally:
                for parameter, now, _ in lent:
                    parameter.grad = now


def _is_differentiable(x: object) -> bool:
    return isinstance(x, Tensor) and x.requires_grad
