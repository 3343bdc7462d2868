"""One call of an island within a step: all of it that is the same in each replay."""

import contextlib
import operator
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge

from ... import _keys, _tree
from ..._core import Error
from ..._host_state.values import is_plain
from .. import _torch_compat as compat
from .._key.tracked_state import TrackedState
from .._runtime import nesting
from .._runtime.autograd_graph import Gradients, edge_of, leaves_among, nodes_from
from .._runtime.exchange import Containers
from .._runtime.fresh_leaves import new_leaf, stood_in
from .arguments import Given, Way

_CHANGES_FLAGS = (
    "changes a module's mode, freezes a parameter, or assigns a .grad, and the graphs around it "
    "would not follow. Change gradients in place, and do the rest outside the island"
)
_WRITES_CONTAINER = (
    "changes a container that the step has made, which the step would not see in a replay. Return "
    "the new contents"
)
ESCAPES = (
    "has a backward pass come to its argument other than from its results, as by backward() within "
    "it or from a tensor that it stores, and has only a copy. Return what is to be differentiated"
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
    stride: tuple[int, ...] = field(compare=False)  # Without gaps, and in the same order.

    @classmethod
    def of(cls, x: Tensor) -> "Like":
        return cls(x.shape, x.dtype, x.device, torch.empty_like(x, device="meta").stride())

    def new(self) -> Tensor:
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device=self.device)

    def holding(self, x: Tensor | None) -> Tensor:
        return filled(self.new(), x)

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)} on {self.device}"


def filled(buffer: Tensor, x: Tensor | None) -> Tensor:
    """None counts as zeros, since the graphs around an island take the same path every time."""
    return buffer.zero_() if x is None else buffer.copy_(x.detach())


class Run(NamedTuple):
    """What one run of an island has left."""

    node: _tree.Node | None
    leaves: list[Any]  # Of its result.
    sources: list[GradientEdge]  # As `Site.sources` orders them; or none, if no result needs them.
    fault: str  # What it did that a replay cannot pass on, to follow "the island".
    has_other_sources: bool
    written: list[int]  # Of the step's own tensors.
    returned: dict[int, int]  # By result: which of those it lies in, if in any.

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
                return [None] * count
            return torch.autograd.grad(
                roots, self.sources, values, retain_graph=retained, allow_unused=True
            )


class Watcher(Protocol):
    """An audit of one run."""

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any: ...
    def on_escape(self, number: int, gradient: Tensor) -> None: ...
    def is_from_before(self, leaf: Tensor) -> bool: ...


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
        self.where = "the step"
        self.ways: list[Way] = []  # One for each of those, which an audit chooses.
        self.device = device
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
        site = Site(self.tracked, function, arguments, outside, self.device, tensors)
        site.where, site.ways = self.where, self.ways
        return site

    def problem(self, text: str) -> str:
        return f"the island {self.name} {text}"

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
        self, tensors: Sequence[Tensor], gradients: Gradients, watcher: Watcher | None = None
    ) -> Run:
        given = Given(tensors, self.ways, self._needs, watcher.on_escape if watcher else self._fail)
        own = (given.tensors[x.number] if type(x) is _Own else x for x in self.constants)
        args, kwargs = _tree.rebuild(self._node, own)
        containers = Containers((args, kwargs), whole=set(map(id, self.constants)))
        # Their hooks are for the step's own backward pass, and not for the island's within it.
        hooked = [p for p in self.parameters if getattr(p, compat.GRADIENT_HOOKS)]
        with self._as_in_the_step(gradients), nesting.island():
            with stood_in(hooked, new_leaf) if hooked else contextlib.nullcontext():
                leaves: list[Any] = []
                node = _tree.flatten(self._call(args, kwargs, watcher), leaves)
                results = [x for x in leaves if isinstance(x, Tensor)]
                starts = [edge_of(x).node for x in results if x.requires_grad]
                sources = given.edges + list(map(edge_of, self.parameters)) if starts else []
            known = {edge.node for edge in sources}
            others = leaves_among(nodes_from(starts, known) - known)
            strays = any(
                self._is_trained(x) or (watcher and watcher.is_from_before(x)) for x in others
            )
            written = given.written(compared=watcher is not None)
            faults = [_OTHER_TRAINABLE] * strays + [_WRITES_CONTAINER] * bool(containers.edits())
            faults += given.faults(written)
            given.hand_back(written)
            same_gradients = all(map(operator.is_, self.gradients_now(), gradients))
            faults += [_CHANGES_FLAGS] * (not same_gradients or self.tracked.modes() != self._modes)
        storages = {id(x.untyped_storage()): i for i, x in enumerate(given.tensors) if watcher}
        found = {i: storages.get(id(x.untyped_storage())) for i, x in enumerate(results) if watcher}
        returned = {result: number for result, number in found.items() if number is not None}
        return Run(node, leaves, sources, next(iter(faults), ""), strays, written, returned)

    def _call(self, args: Any, kwargs: dict[str, Any], watcher: Watcher | None) -> Any:
        try:
            return (
                watcher.call(self.function, args, kwargs)
                if watcher
                else self.function(*args, **kwargs)
            )
        except RuntimeError as error:
            if compat.UNUSED_ERROR not in str(error) or not any(self._needs):
                raise
            raise Error(f"{self.where}: {self.problem(ESCAPES)}") from error

    def _fail(self, number: int, gradient: Tensor) -> None:
        raise Error(f"{self.where}: {self.problem(ESCAPES)}. The step is half done")

    def _is_trained(self, leaf: Tensor) -> bool:
        """Whether a leaf is a parameter, and not one that the island has made for its own use."""
        place = leaf.data_ptr()
        return isinstance(leaf, nn.Parameter) or any(
            p.data_ptr() == place for p in self.tracked.parameters
        )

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
