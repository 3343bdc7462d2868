"""Calls the user's step in the one way that warm-up, audit, capture and `check` share."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _tree
from ..._core import Error
from .._audit import source_location, unsupported
from .._audit.control_flow import ControlFlow
from .._audit.hazards import Hazards
from .._audit.placement import PACKING
from .._key import arrays
from .._key.arguments import Call, is_plain
from .._key.tracked_state import TrackedState
from .._optim.adapter import Adapter, OnProblem, without_waits
from .._optim.overflow import state_tensors
from .._torch_compat import LENGTHS_ERROR, version_of
from . import nesting
from .exchange import Containers, Edit, Inputs, Original, Outcome, was_cut_off
from .gradient_buffers import count_buffers, gather, gathered_early

_CACHE_HINT = ", such as the output's loss alone; or call the model with use_cache=False"
_PASSED_TWICE = (
    "the step changes a container that it was passed twice. It gets two copies, and sees the "
    "change in only one. Pass it once"
)
_CUT_OFF = (
    "an argument lies in memory that the step also reaches from outside, and one of the two is "
    "written. Until now the step got a copy of it, which did not show that. From now on it does not"
)


def run(
    tracked: TrackedState,
    call: Call,
    buffers: list[Tensor],
    hazards: Hazards | None = None,
    *,
    adapt: bool = True,
    on_undeclared: OnProblem | None = None,
) -> Outcome:
    """Run the step on `buffers` as its tensors. `adapt` readies it for a capture."""
    on_problem: OnProblem = hazards.add_error if hazards else lambda problem: None
    inputs = Inputs(call, buffers)
    args, kwargs = call.with_tensors(inputs.tensors, on_problem if adapt else None)
    containers = Containers((args, kwargs)) if call.has_containers() else None
    adapter = Adapter(tracked, on_problem, on_undeclared or on_problem)
    with hazards.watching() if hazards else contextlib.nullcontext():
        adapted = adapter.installed(watch_groups=hazards is not None)
        was_used = hazards.recorder.has_used if hazards else lambda buffer: True
        with contextlib.ExitStack() as stack:
            stack.enter_context(nesting.graphed_call())
            stack.enter_context(own_casts())
            gathered = stack.enter_context(gathered_early(tracked.parameters, was_used))
            stack.enter_context(adapted if adapt else without_waits(tracked.optimizers))
            if hazards:
                stack.enter_context(ControlFlow(hazards.add_error))
            if adapt and call.has_arrays():
                stack.enter_context(arrays.converted())
            made_gradients = _gradients_watched(tracked.parameters)
            with _host_lengths_explained():
                result = tracked.function(*args, **kwargs)
            trained = adapter.updates or made_gradients()
        # Islands give gradients to parameters that a warm-up may have left without a buffer.
        buffers_before = (
            count_buffers(tracked.parameters) if hazards and hazards.islands.plans else None
        )
        gather(tracked.parameters)
        made_buffers = buffers_before is not None and buffers_before != count_buffers(
            tracked.parameters
        )

    leaves: list[Any] = []
    node = _tree.flatten(result, leaves)
    differentiable = [i for i, x in enumerate(leaves) if isinstance(x, Tensor) and x.requires_grad]
    changes = inputs.changes()
    written = inputs.written(hazards.recorder if hazards else None)
    if hazards:
        if buffers and was_cut_off(call, buffers[0].device, bool(written), hazards.recorder):
            hazards.warnings[_CUT_OFF] = None
        hazards.warnings |= dict.fromkeys(adapter.warnings)
        _refuse_other_objects(hazards, node, leaves)
        sources = [call.arguments[each.argument] for each in changes if each.gradient is not None]
        if unsupported.trains_through(sources, adapter.stepped):
            hazards.add_error(unsupported.LATE_GRADIENT, hazards.recorder.where)
    edits = _edits(call, containers, leaves, hazards) if containers else []
    return Outcome(
        node,
        [leaf.detach() if isinstance(leaf, Tensor) else leaf for leaf in leaves],
        edits,
        written,
        changes,
        [] if trained or any(each.gradient is not None for each in changes) else differentiable,
        adapter.updates,
        adapter.made_state or made_buffers,
        gathered,
        hazards.recorder.version_handles(_our_own(tracked)) if hazards else [],
    )


@contextlib.contextmanager
def own_casts() -> Iterator[None]:
    """Autocast's copies of the weights must be made within a call, and not outlive it."""
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()


@contextlib.contextmanager
def _host_lengths_explained() -> Iterator[None]:
    """PyTorch would blame the user for lengths on the GPU, to which we moved them."""
    try:
        yield
    except RuntimeError as error:
        if LENGTHS_ERROR not in str(error):
            raise
        where = source_location.source_of(error)
        raise Error(f"{where}: tensor arguments are moved to the GPU, and {PACKING}") from error


def _gradients_watched(parameters: Sequence[Tensor]) -> Callable[[], bool]:
    """Gives a function that tells whether any gradient has been made or added to since."""

    def gradients() -> Iterator[Tensor]:
        return (p.grad for p in parameters if p.grad is not None and not p.grad.is_inference())

    # Weakly, as the step may drop a gradient to use its memory.
    before = {id(x): (weakref.ref(x), version_of(x)) for x in gradients()}

    def is_old(x: Tensor) -> bool:
        return id(x) in before and before[id(x)][0]() is x and before[id(x)][1] == version_of(x)

    return lambda: not all(map(is_old, gradients()))


def _is_carried(leaf: object) -> bool:
    return isinstance(leaf, Tensor | Original) or is_plain(leaf)


def _refuse_other_objects(hazards: Hazards, node: _tree.Node | None, leaves: list[Any]) -> None:
    for path, leaf in zip(_tree.paths(node, "result"), leaves, strict=True):
        if not _is_carried(leaf):
            kind = type(leaf)
            is_cache = kind.__module__.startswith("transformers.") and "Cache" in kind.__name__
            hazards.add_error(
                f"the step's {path} is a {kind.__name__}, whose contents a replay would overwrite. "
                f"Return tensors and plain values, nested as you like{_CACHE_HINT * is_cache}",
                hazards.recorder.where,
            )


def _edits(
    call: Call, containers: Containers, leaves: list[Any], hazards: Hazards | None
) -> list[Edit]:
    """Those that a replay can repeat. Their leaves are added to `leaves`."""
    edits, originals = [], [value for value, _ in _tree.walk((call.args, call.kwargs))]
    for edit, stored in containers.edits():
        if hazards and sum(each is originals[edit.place] for each in originals) > 1:
            hazards.warnings[_PASSED_TWICE] = None
        if all(map(_is_carried, stored)):
            edits.append(edit)
            leaves += stored
        elif hazards:
            kind = type(next(leaf for leaf in stored if not _is_carried(leaf))).__name__
            warning = (
                f"the step stores a {kind} in an argument, so the caller will not see that "
                "container's changes. Store tensors and plain values"
            )
            hazards.warnings[warning] = None
    return edits


def _our_own(tracked: TrackedState) -> list[Tensor]:
    """The tensors whose version counters replays leave alone, as they are many, and unwatched."""
    gradients = [parameter.grad for parameter in tracked.parameters if parameter.grad is not None]
    return gradients + [x for each in tracked.optimizers for x in state_tensors(each)]
