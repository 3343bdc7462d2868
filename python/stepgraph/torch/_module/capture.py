"""Captures a module's forward pass, and a backward pass for each pattern that has been seen.

A key owns none of its pool's memory. It keeps aliases, which are valid from one of its replays
until the pool's next, so all keys share the same blocks. A buffer that is filled before a replay is
allocated first thing in its graph, where none of that graph's temporaries can have had its block.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from .._key.arguments import Call
from .._key.tracked_state import TrackedState
from .._runtime import nesting
from .._runtime.autograd_graph import edge_of, linked
from .._runtime.exchange import Inputs
from .._runtime.memory import Block, Pool, over
from .._runtime.recording import Program, Recording
from .._torch_compat import storage_at_address
from . import forward_pass
from .forward_pass import Results
from .passes import Passes, Pattern


class BackwardGraph(NamedTuple):
    program: Program
    given: list[Tensor]  # The gradients of its pattern's outputs.
    gradients: list[Tensor]  # Of the sources that get one.
    receivers: list[int]  # The numbers of those sources.
    reads: list[int]  # Of `Passes.constants`.


class Backward(NamedTuple):
    """All that a call needs after its forward pass, even if its key's graph has been dropped."""

    graphs: dict[Pattern, BackwardGraph]
    activations: list[Tensor]  # The pool's memory that the forward pass leaves for these.


class Forward(NamedTuple):
    results: Results
    outputs: list[Tensor]
    differentiable: list[int]  # Of the outputs.
    lasting: set[int]  # As in `Passes`.
    arguments: list[int]  # Of `Call.arguments`: those that are sources.
    earlier: Tensor | None  # The bytes of `Passes.written`, as they were before the call.
    backward: Backward

    def handed_out(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Copies of the outputs. One in a parameter or a buffer stays there, as it does eagerly."""
        return [
            (linked(x, x) if x.requires_grad else x.detach())
            if number in self.lasting
            else x.clone()
            for number, x in enumerate(outputs)
        ]


def _allocated(like: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Under deterministic algorithms PyTorch would fill them, and each replay would do so again."""
    settings: Any = torch.utils.deterministic
    fills, settings.fill_uninitialized_memory = settings.fill_uninitialized_memory, False
    try:
        with torch.inference_mode(False):
            return [torch.empty_like(x, device=device, requires_grad=False) for x in like]
    finally:
        settings.fill_uninitialized_memory = fills


def _spans(blocks: set[Block], device: torch.device) -> list[Tensor]:
    """Tensors over the blocks, with neighbours joined. They own no memory."""
    joined: list[Block] = []
    for block in sorted(blocks):
        last = joined[-1] if joined else None
        if last and (last.segment, last.address + last.size) == (block.segment, block.address):
            joined[-1] = last._replace(size=last.size + block.size)
        else:
            joined.append(block)
    return [
        over(storage_at_address(address, device, size), torch.uint8 if size % 8 else torch.int64)
        for _, address, size in joined
    ]


def written_bytes(passes: Passes) -> list[Tensor]:
    return [over(storage, torch.uint8) for ref in passes.written if (storage := ref()) is not None]


class ModuleCapture:
    def __init__(
        self, tracked: TrackedState, passes: Passes, pool: Pool, device: torch.device
    ) -> None:
        self._tracked = tracked
        self._passes = passes
        self._pool = pool
        self._device = device
        # Of the differentiable outputs, whose memory the backward passes may use.
        self._roots: list[tuple[GradientEdge, Tensor]] = []
        self._sources: list[Tensor] = []

    def record(
        self, call: Call, recording: Recording, on_recorded: Callable[[], object]
    ) -> tuple[Program, list[Tensor], Forward]:
        """Returns the forward pass's program, its inputs, and the rest."""
        patterns = sorted(self._passes.known_patterns())
        try:
            held = self._pool.blocks()
            program, (inputs, forward) = recording.program(lambda: self._forward(call, recording))
            earlier, *aliases = self._pool.aliases([forward.earlier, *inputs, *forward.outputs])
            inputs, outputs = cast(list[Tensor], aliases[: len(inputs)]), aliases[len(inputs) :]
            forward = forward._replace(outputs=cast(list[Tensor], outputs), earlier=earlier)
            if self._roots and self._sources and patterns:
                forward.backward.activations.extend(
                    _spans(self._pool.blocks() - held, self._device)
                )
                for pattern in patterns:
                    is_last = pattern == patterns[-1]
                    forward.backward.graphs[pattern] = self._backward(recording, pattern, is_last)
        finally:
            self._roots, self._sources = [], []
        on_recorded()
        return program, inputs, forward

    def _forward(self, call: Call, recording: Recording) -> tuple[list[Tensor], Forward]:
        passes = self._passes
        buffers = _allocated(call.tensors, self._device)
        recording.launch_something()
        written = written_bytes(passes)
        earlier = torch.cat(written) if written else None
        inputs = Inputs(call, buffers)
        results, outputs = forward_pass.run(self._tracked, call, inputs, passes.records.knows)
        differentiable = [number for number, x in enumerate(outputs) if x.requires_grad]
        self._roots = [
            (edge_of(x), torch.empty_like(x, device="meta", requires_grad=False))
            for x in map(outputs.__getitem__, differentiable)
        ]
        arguments = inputs.differentiable()
        self._sources = [inputs.tensors[index] for index in arguments] + passes.parameters
        backward = Backward({}, [])
        return buffers, Forward(
            results, outputs, differentiable, passes.lasting, arguments, earlier, backward
        )

    def _backward(self, recording: Recording, pattern: Pattern, is_last: bool) -> BackwardGraph:
        edges, like = zip(*(self._roots[number] for number in pattern), strict=True)

        def body() -> list[Any]:
            given = _allocated(like, self._device)
            recording.launch_something()
            with nesting.graphed_call(), torch.autocast(self._device.type, enabled=False):
                found = torch.autograd.grad(
                    edges, self._sources, given, retain_graph=not is_last, allow_unused=True
                )
            return [*given, *found]

        program, made = recording.program(body)
        aliases = self._pool.aliases(made)
        given, found = aliases[: len(pattern)], aliases[len(pattern) :]
        receivers = [number for number, x in enumerate(found) if x is not None]
        # A parameter that gets no gradient here was read for the sake of another output.
        others = {id(x) for x, got in zip(self._sources, found, strict=True) if got is None}
        constants = self._passes.constants
        reads = [index for index in self._passes.read_again if id(constants[index]) not in others]
        return BackwardGraph(program, given, [found[i] for i in receivers], receivers, reads)
