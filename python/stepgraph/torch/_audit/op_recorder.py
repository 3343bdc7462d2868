"""Records a step's ATen calls, and replays them with fixed storages and frozen numbers."""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from .. import _torch_compat as compat
from . import source_location
from .interception import waits_unreported

aten = torch.ops.aten
Observer = Callable[[Any, Sequence[Any], dict[str, Any]], None]

# Storages from outside a step are known by a serial number, as an address may be used again.
_SERIALS: weakref.WeakKeyDictionary[UntypedStorage, int] = weakref.WeakKeyDictionary()
_NEXT_SERIAL = itertools.count()


def serial_of(storage: UntypedStorage) -> int:
    return _SERIALS.setdefault(compat.for_weak_reference(storage), next(_NEXT_SERIAL))


def default_generators() -> list[torch.Generator]:
    return [torch.default_generator, *torch.cuda.default_generators]


class Block(NamedTuple):
    """A storage, named so that two calls of a step can be compared."""

    origin: str  # "input", "made" in the step, or from "outside".
    number: int


class View(NamedTuple):
    block: Block
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    conjugate: bool


class Op(NamedTuple):
    func: Any
    args: list[Any]  # With a View for each tensor; a Tensor is a constant.
    kwargs: dict[str, Any]
    made: list[tuple[int, Block]]  # Its new storages, with their positions among its results.
    where: str
    grad_enabled: bool  # Some kernels return a workspace for the backward pass only if it is.
    draws: tuple[int, int] | None  # For a random op: `position()` before it and after it.

    def leaves(self) -> Iterator[Any]:
        return leaves([self.args, list(self.kwargs.values())])


def leaves(value: object) -> Iterator[Any]:
    if isinstance(value, list | tuple) and not isinstance(value, View):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def tensors_in(*values: object) -> list[Tensor]:
    return [leaf for leaf in leaves(values) if isinstance(leaf, Tensor)]


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _mapped(function, item) for name, item in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, View):
        return [_mapped(function, item) for item in value]
    return function(value)


def written_by(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    written = []
    for index, argument in enumerate(compat.arguments_of(func)):
        # Batch norm updates its statistics, though its schemas do not mark them as written.
        statistics = argument.name in ("running_mean", "running_var")
        if statistics or (argument.alias_info and argument.alias_info.is_write):
            written += tensors_in(args[index] if index < len(args) else kwargs.get(argument.name))
    return written


@contextlib.contextmanager
def _counted(written: Sequence[Tensor]) -> Iterator[None]:
    """Advance the versions that a foreach op does not, when it runs under a dispatch mode."""
    before = [(x, compat.version_of(x)) for x in written if not x.is_inference()]
    yield
    for x, version in before:
        if compat.version_of(x) == version:
            torch.autograd.graph.increment_version(x)


class _Handles(list[Tensor]):
    # C++ code takes a tensor in less than half the time if something in C++ holds it already.
    views: list[Tensor]


class OpRecorder(compat.DispatchMode):
    """Holds storages only weakly, so that recording a step does not keep its temporaries alive."""

    def __init__(self, inputs: Sequence[Tensor] = (), observer: Observer | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generators = default_generators()
        self.ops: list[Op] = []
        self.where = "the step"  # The latest line of the user's.
        self.storages: dict[Block, weakref.ref[UntypedStorage]] = {}
        self.written: set[Block] = set()
        self.before_write: Callable[[UntypedStorage], None] | None = None
        self.observer = observer
        self.unrecorded: Observer | None = None  # While it is set, ops go to it alone.
        self._blocks: weakref.WeakKeyDictionary[UntypedStorage, Block] = weakref.WeakKeyDictionary()
        self._made = itertools.count()
        self.replayable = True  # False after an op that takes functions, such as flex_attention.
        # Numbers the default generators' states. Checkpointing returns to one to repeat its draws.
        self._positions: dict[int, int] = {}
        # By id: each tensor from outside, and its version when the step first used it.
        self._versions: dict[int, tuple[weakref.ref[Tensor], int]] = {}
        for number, tensor in enumerate(inputs):
            self._name(tensor.untyped_storage(), Block("input", number))

    def is_from_outside(self, tensor: Tensor) -> bool:
        block = self._blocks.get(tensor.untyped_storage())
        return block is None or block.origin == "outside"

    def has_used(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._blocks

    def written_outside(self) -> dict[int, Tensor]:
        """By serial: the outside storages that it wrote, as flat tensors of the dtype it used."""
        views = (x for op in self.ops for x in op.leaves() if isinstance(x, View))
        dtypes = {x.block: x.dtype for x in views if x.block in self.written}
        return {
            block.number: torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
            for block, dtype in dtypes.items()
            if block.origin == "outside" and (storage := self.storages[block]()) is not None
        }

    def version_handles(self, left_out: Sequence[Tensor]) -> list[Tensor]:
        """For each tensor from outside whose version the step advanced: an alias with no memory.

        It shares the tensor's counter. Caches and autograd tell by that whether it has changed.
        """
        handles, skipped = _Handles(), set(map(id, left_out))
        with torch.inference_mode(False):
            for ref, version in self._versions.values():
                x = ref()
                if x is not None and id(x) not in skipped and compat.version_of(x) != version:
                    handles.append(x.detach())
                    handles[-1].data = x.new_empty(0)
            handles.views = [handle.view(0) for handle in handles]
        return handles

    def view(self, tensor: Any) -> Any:
        if not isinstance(tensor, Tensor) or tensor.layout is not torch.strided:
            return tensor
        storage = tensor.untyped_storage()
        block = self._blocks.get(storage)
        if block is None:
            block = self._name(storage, Block("outside", serial_of(storage)))
        geometry = (int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())
        return View(block, *geometry, tensor.dtype, tensor.is_conj())

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.unrecorded:
            self.unrecorded(func, args, kwargs)
            return func(*args, **kwargs)
        if isinstance(func, compat.HigherOrderOperator):
            self.replayable, self.where = False, source_location.here() or self.where
            # This runs its plain form, which may wait where the compiled one in a graph would not.
            with waits_unreported():
                result = func(*args, **kwargs)
            self._record(func, _mapped(self.view, tensors_in(args)), {}, result)
            return result
        clones_bytes = func is aten.clone.default and args[0].dtype is torch.uint8
        if clones_bytes and compat.CUDA_RANDOM_FILE in source_location.torch_files():
            return func(*args, **kwargs)  # A generator's state, which is no part of the step.
        if torch.is_inference_mode_enabled():  # There, composite ops arrive whole.
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        self.where = source_location.here() or self.where
        if self.observer:
            self.observer(func, args, kwargs)
        self._note_versions(tensors_in(args, list(kwargs.values())))
        if func is aten.lift_fresh.default:
            self._record(aten.clone.default, [args[0].clone()], {}, args[0])
        if func.is_view or torch.Tag.inplace_view in func.tags or func.namespace == "profiler":
            return func(*args, **kwargs)  # It launches nothing.

        _mapped(self.view, [*args, *kwargs.values()])  # Names storages that come from outside.
        written = written_by(func, args, kwargs)
        for tensor in written:
            if isinstance(view := self.view(tensor), View):
                self.written.add(view.block)
                if self.before_write and view.block.origin == "outside":
                    self.before_write(tensor.untyped_storage())
        random = torch.Tag.nondeterministic_seeded in func.tags
        before = self.position() if random else 0
        with _counted(written if func.__name__.startswith(compat.FOREACH_PREFIX) else ()):
            result = func(*args, **kwargs)
        draws = (before, self.position()) if random else None
        # The arguments are described after the op, as it may have resized its `out`.
        self._record(func, _mapped(self.view, args), _mapped(self.view, kwargs), result, draws)
        return result

    def note_writes(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """For an op that is not recorded, and may write what the step or its caller will read."""
        written = written_by(func, args, kwargs) if isinstance(func, compat.OpOverload) else ()
        for tensor in (x for x in written if x.layout is torch.strided):
            if self.has_used(tensor):
                self.written.add(self.view(tensor).block)
            if self.before_write and self.is_from_outside(tensor):
                self.before_write(tensor.untyped_storage())

    def record_call(
        self, func: Any, args: list[Any], result: object, draws: tuple[int, int]
    ) -> None:
        """Record a call of Python as if it were one op."""
        self.where = source_location.here() or self.where
        self._record(func, _mapped(self.view, args), {}, result, draws)

    def replay(self) -> None:
        """Run the ops again. Results that are still held are overwritten, as in a graph."""
        temporaries: dict[Block, UntypedStorage] = {}

        def tensor(view: Any) -> Any:
            if not isinstance(view, View):
                return view
            storage = temporaries.get(view.block, self.storages[view.block]())
            if storage is None:
                raise RuntimeError("a replay uses a tensor that has been freed")
            empty = torch.empty(0, dtype=view.dtype, device=storage.device)
            placed = empty.set_(storage, view.offset, view.shape, view.stride)
            return placed.conj() if view.conjugate else placed

        states: dict[int, list[Tensor]] = {}
        with compat.autocast_disabled():
            for op in self.ops:
                if op.draws:
                    self._set_states(states.setdefault(op.draws[0], self._states()))
                with torch.set_grad_enabled(op.grad_enabled):
                    result = op.func(*_mapped(tensor, op.args), **_mapped(tensor, op.kwargs))
                if op.draws:
                    states[op.draws[1]] = self._states()
                    self._set_states(states[max(states)])
                results = list(leaves(result))
                for position, block in op.made:
                    fresh, held = results[position].untyped_storage(), self.storages[block]()
                    if held is not None and held.nbytes() == fresh.nbytes():
                        held.copy_(fresh)
                    else:
                        temporaries[block] = fresh

    def _note_versions(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            x = (
                tensor if (base := compat.base_of(tensor)) is None else base
            )  # They share a counter.
            has_counter = type(x) in (Tensor, torch.nn.Parameter) and not x.is_inference()
            if has_counter and x.layout is torch.strided and self.is_from_outside(x):
                known = self._versions.get(id(x))
                if known is None or known[0]() is not x:
                    self._versions[id(x)] = weakref.ref(x), compat.version_of(x)

    def _states(self) -> list[Tensor]:
        return [generator.get_state() for generator in self._generators]

    def _set_states(self, states: list[Tensor]) -> None:
        for generator, state in zip(self._generators, states, strict=True):
            generator.set_state(state)

    def position(self) -> int:
        """Numbers the default generators' states, in the order in which they were first seen."""
        state = hash(tuple(tuple(state.tolist()) for state in self._states()))
        return self._positions.setdefault(state, len(self._positions))

    def _name(self, storage: UntypedStorage, block: Block) -> Block:
        self._blocks[storage] = block
        self.storages[block] = weakref.ref(compat.for_weak_reference(storage))
        return block

    def _record(
        self,
        func: Any,
        args: list[Any],
        kwargs: dict[str, Any],
        result: object,
        draws: tuple[int, int] | None = None,
    ) -> None:
        made = []
        for position, value in enumerate(leaves(result)):
            dense = isinstance(value, Tensor) and value.layout is torch.strided
            if dense and value.untyped_storage() not in self._blocks:
                block = Block("made", next(self._made))
                made.append((position, self._name(value.untyped_storage(), block)))
        self.ops.append(Op(func, args, kwargs, made, self.where, torch.is_grad_enabled(), draws))
