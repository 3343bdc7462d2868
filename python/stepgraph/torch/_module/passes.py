"""What the warm-ups of one key have shown of a module's two passes."""

import weakref
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..._core import Error, Key
from ..._host_state.guards import Guards
from .._torch_compat import TENSOR_HOOKS
from .forward_pass import Records
from .inner_results import INNER_RESULT

# The numbers of those differentiable outputs that got a gradient in one backward pass, in order.
Pattern = tuple[int, ...]

_MOST_PATTERNS = 16
TWICE = "its backward pass is differentiated, as with create_graph=True, and a graph's cannot be"
_MANY_PATTERNS = f"over {_MOST_PATTERNS} sets of its results get gradients, and each needs a graph"
BATCHED = "its backward pass is given a batch of gradients, as by vmap or a vectorized Jacobian"
_LEFT_OUT = (
    "a parameter with a hook, or an argument, affects only results that get no gradient, and would "
    "be passed None for one. Leave those results out, or detach them"
)
IN_PARTS = (
    "it gets a second backward pass, through other results, without retain_graph=True in the first"
)


@dataclass
class Passes:
    where: str  # The line that calls the module.
    backward_key: Key  # For the ledger: the forward pass's, with one more field.
    # Shared by the keys that differ only in sizes: the patterns for each number of outputs.
    patterns: dict[int, set[Pattern]]
    refusal: str = ""  # Why no graph will do, as a backward pass has shown.
    settled: bool = False  # An audited call has had a backward pass, or can get none.
    seen: list[set[int]] = field(default_factory=list)  # Patterns that may still be growing.
    records: Records = field(default_factory=Records)

    shared: list[int] = field(default_factory=list)  # As `sharing_memory` gives them.
    lasting: set[int] = field(default_factory=set)  # Outputs that lie in a parameter or a buffer.

    # A call's sources are the arguments that require a gradient, and then these parameters.
    arguments: int = 0
    parameters: list[Tensor] = field(default_factory=list)
    # For each differentiable output: the sources that it depends on; the other outputs that it is
    # computed from; and those that share no node with it.
    sources_of: list[set[int]] = field(default_factory=list)
    inner: list[set[int]] = field(default_factory=list)
    unrelated: list[set[int]] = field(default_factory=list)

    constants: list[Tensor] = field(default_factory=list)  # From outside; read and not written.
    read_again: list[int] = field(default_factory=list)  # Those that the backward pass reads.
    written: list[weakref.ref[torch.UntypedStorage]] = field(default_factory=list)  # From outside.
    backward_guards: Guards = field(default_factory=Guards)
    set_flags: bool = False  # The last rehearsal gave a place its first value.
    backward_bytes: int = 0  # The sum of all that a backward pass allocates.

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or f"{self.where}: {reason}"

    def fail_for_inner_result(self) -> None:
        self.refuse(INNER_RESULT)
        raise Error(
            f"{self.where}: this backward pass cannot be made: {INNER_RESULT}. Call the module "
            "again, and it will run eagerly"
        )

    def known_patterns(self) -> set[Pattern]:
        known = self.patterns.setdefault(len(self.sources_of), set())
        known.update(tuple(sorted(numbers)) for numbers in self.seen)
        self.seen.clear()
        return known

    def review_patterns(self) -> None:
        """Our node gives each source a gradient, if only None, where eagerly nothing would come."""
        patterns, reachable = self.known_patterns(), set().union(*self.sources_of)
        if len(patterns) > _MOST_PATTERNS:
            self.refuse(_MANY_PATTERNS)
        for pattern in patterns:
            for source in reachable.difference(*(self.sources_of[each] for each in pattern)):
                index = source - self.arguments
                if index < 0 or any(getattr(self.parameters[index], each) for each in TENSOR_HOOKS):
                    self.refuse(_LEFT_OUT)
