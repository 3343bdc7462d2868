"""Calls the user's step in the one way that warm-up, audit, capture and `check` share."""

import contextlib
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _tree
from .._audit.hazards import Hazards
from .._key.arguments import Call, is_plain
from .._key.tracked_state import TrackedState
from .._optim.adapter import Adapter, OnProblem, without_waits
from .gradient_buffers import gather, gathered_early


class Outcome(NamedTuple):
    node: _tree.Node | None
    leaves: list[Any]  # Of the result. Its tensors are detached.
    input_gradients: list[tuple[int, Tensor]]
    required_grad: bool  # Whether a tensor of the result required a gradient.
    updates: int  # Calls of an optimizer's `step`.
    made_state: bool  # Whether an optimizer allocated state.
    gathered_early: dict[int, bool]  # As the function of that name gives it.

    def result(self) -> Any:
        """The step's result, in tensors that nothing will overwrite."""
        if self.node is None and isinstance(leaf := self.leaves[0], Tensor):
            return leaf.clone()
        return _tree.rebuild(
            self.node, (leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in self.leaves)
        )

    def tensors(self) -> list[Tensor]:
        results = [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]
        return results + [gradient for _, gradient in self.input_gradients]


def buffers_for(call: Call, device: torch.device) -> list[Tensor]:
    """Tensors that can stand in for the arguments."""
    with torch.inference_mode(False):  # Inference tensors do not count changes in place.
        return [torch.empty_like(x, device=device, requires_grad=False) for x in call.tensors]


def run(
    tracked: TrackedState,
    call: Call,
    buffers: list[Tensor],
    hazards: Hazards | None = None,
    *,
    adapt: bool = True,
    on_undeclared: OnProblem | None = None,
) -> Outcome:
    """Run the step on `buffers` as its tensors. `adapt` makes the optimizers capturable."""
    # Aliases, so that a step that reshapes an argument in place leaves the buffer as it is.
    inputs = [
        buffer.detach().requires_grad_(x.requires_grad)
        for buffer, x in zip(buffers, call.tensors, strict=True)
    ]
    args, kwargs = call.with_tensors(inputs)
    on_problem: OnProblem = hazards.add_error if hazards else lambda problem: None
    adapter = Adapter(tracked, on_problem, on_undeclared or on_problem)
    leaves: list[Any] = []
    with hazards.watching() if hazards else contextlib.nullcontext():
        adapted = adapter.installed(watch_groups=hazards is not None)
        was_used = hazards.recorder.has_used if hazards else lambda buffer: True
        with contextlib.ExitStack() as stack:
            # Backward runs on this thread, so that an optimizer in a hook is seen, with its line.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            # Autocast's copies of the weights must be made within the step, and not outlive it.
            torch.clear_autocast_cache()
            stack.callback(torch.clear_autocast_cache)
            gathered = stack.enter_context(gathered_early(tracked.parameters, was_used))
            stack.enter_context(adapted if adapt else without_waits(tracked.optimizers))
            node = _tree.flatten(tracked.function(*args, **kwargs), leaves)
        gather(tracked.parameters)
    for path, leaf in zip(_tree.paths(node, "result"), leaves, strict=True):
        if hazards and not isinstance(leaf, Tensor) and not is_plain(leaf):
            hint = ", such as the output's loss alone" if path.endswith("past_key_values") else ""
            hazards.add_error(
                f"the step's {path} is a {type(leaf).__name__}, whose contents a replay would "
                f"overwrite. Return tensors and plain values, nested as you like{hint}",
                hazards.recorder.where,
            )
    return Outcome(
        node,
        [leaf.detach() if isinstance(leaf, Tensor) else leaf for leaf in leaves],
        [(i, x.grad) for i, x in enumerate(inputs) if x.is_leaf and x.grad is not None],
        any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in leaves),
        adapter.updates,
        adapter.made_state,
        gathered,
    )
