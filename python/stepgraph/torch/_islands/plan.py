"""What a capture needs to know of an island, which it does not run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ... import _tree
from ..._core import Error
from ..._host_state.footprint import Touch
from ..._host_state.values import same
from .._runtime.autograd_graph import Gradients, PassBack, joined
from .python_state import Changed
from .site import Like, Site

_SKIPPED = (
    "the island {} gave no gradient to one of those that no graph uses: {}. That gets zeros where "
    "eagerly it would get None, so momentum and weight decay move weights that they would skip. "
    "Give the island only what it uses"
)
_OTHER_OBJECT = (
    "was given, or has in its closure, another object than in the last call, and replays would "
    "keep the first. Pass tensors, plain values and objects from outside the step"
)
_OTHER_SHAPE = "returned {} after {}, and the graphs after it have fixed shapes. Pad its result"
_SOMETIMES_DIFFERENTIABLE = (
    "returns a tensor that requires a gradient in some calls and not in others. In place of a "
    "constant zero, return something like x.sum() * 0"
)
_MOST_NAMED = 6
_TWICE = "an island cannot be differentiated twice, as with create_graph=True"


@dataclass
class Plan:
    site: Site
    outside: set[int]  # The ids of the arguments that are passed as they are.
    node: _tree.Node | None = None  # Of its result.
    leaves: list[Any] = field(default_factory=list)  # With a Like for each tensor.
    differentiable: list[int] = field(default_factory=list)  # Of the tensors among those.
    changed: list[Changed] = field(default_factory=list)
    unwritten_inputs: set[int] = field(default_factory=set)  # A change would not reach the caller.
    only_here: dict[int, str] = field(default_factory=dict)  # The sources that no graph uses.
    cells: list[tuple[object, object]] = field(default_factory=list)  # Each with what it holds.
    writes: list[Touch] = field(default_factory=list)  # Until the audited call has been reviewed.

    def difference(self, earlier: "Plan") -> str:
        """From the same island in the last call. The audit of ops sees to plain arguments."""
        if other := earlier.other_result(self.node, self.leaves, self.differentiable):
            return other
        if self.differentiable != earlier.differentiable:
            return _SOMETIMES_DIFFERENTIABLE
        pairs = list(zip(self.site.objects(), earlier.site.objects(), strict=False))
        cells = zip(self.cells, earlier.cells, strict=False)
        pairs += [(ours[1], theirs[1]) for ours, theirs in cells if ours[0] is not theirs[0]]
        return "" if all(same(*pair) for pair in pairs) else _OTHER_OBJECT

    def other_result(
        self, node: _tree.Node | None, leaves: list[Any], differentiable: list[int]
    ) -> str:
        """How another result of the island does not fit the plan, if it does not."""
        now, planned = (
            [x if type(x) is Like else type(x).__name__ for x in each]
            for each in (leaves, self.leaves)
        )
        if (node, now) != (self.node, planned):
            return _OTHER_SHAPE.format(*(", ".join(map(str, each)) for each in (now, planned)))
        return _SOMETIMES_DIFFERENTIABLE * (not set(differentiable) <= set(self.differentiable))

    def result(
        self, tensors: Sequence[Tensor], sources: Sequence[Tensor], pass_back: PassBack
    ) -> Any:
        """What the step gets, from detached tensors."""
        results = list(tensors)
        attached = joined([results[i] for i in self.differentiable], sources, pass_back)
        for number, x in zip(self.differentiable, attached, strict=True):
            results[number] = x
        remaining = iter(results)
        return _tree.rebuild(
            self.node, (next(remaining) if type(x) is Like else x for x in self.leaves)
        )

    def given(self, gradients: Gradients) -> dict[int, Tensor]:
        """The gradients that its node gets, by the numbers of their results."""
        if torch.is_grad_enabled():
            raise Error(f"{self.site.where}: {_TWICE}")
        pairs = zip(self.differentiable, gradients, strict=True)
        return {number: x for number, x in pairs if x is not None}

    def warning_of(self, found: Gradients) -> str:
        """For a backward pass that has given its sources these gradients."""
        if all(found[number] is not None for number in self.only_here):
            return ""
        # The same words each time, so that there is one warning.
        names = list(self.only_here.values())
        return _SKIPPED.format(
            self.site.name,
            ", ".join(names[:_MOST_NAMED]) + " or others" * (len(names) > _MOST_NAMED),
        )
