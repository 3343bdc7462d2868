"""Makes a backward pass that no graph was captured for, by running the forward pass again eagerly.

The second run must be the first over again, so all that the first depended on is put back for it.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ..._core import Error
from ..._host_state.guards import Guard
from ..._host_state.places import Place
from .._key.arguments import Call
from .._key.tracked_state import TrackedState
from .._runtime import exchange, nesting
from .._runtime.autograd_graph import Gradients, edge_of, linked
from .._runtime.fresh_leaves import stood_in
from .._torch_compat import version_of, versions_of
from .._undo import Undo
from . import forward_pass
from .capture import written_bytes
from .passes import Passes


class Circumstances(NamedTuple):
    """Those of a replayed forward pass."""

    call: Call
    versions: list[int]  # Of `call.tensors`.
    modes: bytes
    autocast: torch.dtype | None
    generators: list[tuple[torch.Generator, Tensor]]
    guards: tuple[list[Guard], list[Guard]]
    changed: list[Place]  # By the call's Python.
    earlier: Tensor | None  # As in `Forward`.


def _cannot(passes: Passes, what: str) -> Error:
    return Error(
        f"{passes.where}: no graph was made for this backward pass, and the forward pass cannot be "
        f"repeated for it, as {what} has changed since. Call the module again"
    )


@contextlib.contextmanager
def _as_it_was(tracked: TrackedState, passes: Passes, then: Circumstances) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        guards = [*then.guards[0], *then.guards[1]]
        for place in then.changed:
            stack.callback(place.put, place.get())
        for guard in guards:
            if guard.place.can_be_stored and not guard.holds():
                stack.callback(guard.place.put, guard.place.get())
                guard.place.put(guard.value)
        if broken := [guard.label for guard in guards if not guard.holds()] or tracked.changes():
            raise _cannot(passes, broken[0])
        stack.enter_context(tracked.in_modes(then.modes))
        for generator, state in then.generators:
            stack.callback(generator.set_state, generator.get_state())
            generator.set_state(state)
        if then.earlier is not None:
            undo, written = Undo(), written_bytes(passes)
            if sum(map(len, written)) != len(then.earlier):
                raise _cannot(passes, "a buffer")
            stack.callback(undo.restore)
            for now, earlier in zip(
                written, then.earlier.split(list(map(len, written))), strict=True
            ):
                undo.save(now.untyped_storage())
                now.copy_(earlier)
        yield


def recompute(
    tracked: TrackedState,
    passes: Passes,
    then: Circumstances,
    constants: list[int],
    gradients: Gradients,
) -> Gradients:
    """The sources' gradients. `constants` has the versions that `passes.constants` had."""
    call, twice = then.call, torch.is_grad_enabled()
    if then.versions != versions_of(call.tensors):
        raise _cannot(passes, "an argument")
    if constants != list(map(version_of, passes.constants)):
        raise _cannot(passes, "a parameter or a buffer")
    given = {number: x for number, x in enumerate(gradients) if x is not None}
    device = next(iter(given.values())).device
    with (
        _as_it_was(tracked, passes, then),
        torch.enable_grad(),
        stood_in(passes.parameters, lambda p: linked(p, p)),
    ):
        buffers = exchange.buffers_for(call, device)
        for buffer, x in zip(buffers, call.tensors, strict=True):
            buffer.copy_(x.detach())
        inputs = exchange.Inputs(call, buffers)
        inputs.link()
        sources = [inputs.tensors[index] for index in inputs.differentiable()] + passes.parameters
        edges = list(map(edge_of, sources))
        with torch.autocast(device.type, then.autocast, enabled=then.autocast is not None):
            _, outputs = forward_pass.run(tracked, call, inputs, passes.records.knows)
        outputs = [x for x in outputs if x.requires_grad]
        roots = [edge_of(outputs[number]) for number in given]
    with nesting.graphed_call():
        return torch.autograd.grad(
            roots, edges, list(given.values()), create_graph=twice, allow_unused=True
        )
