"""An audited call of a module. It is the user's real call, with a real graph of autograd's.

The backward pass comes later, out of the audit's sight. So it is rehearsed at once, and all that
the rehearsal did is taken back. Meanwhile each parameter and argument has a stand-in, at which the
rehearsal stops: it would otherwise call the user's hooks, and run on into earlier calls.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge
from torch.overrides import TorchFunctionMode

from ... import _tree
from ..._host_state import effects
from ..._host_state.footprint import Footprint, Touch, describe
from ..._host_state.guards import Guard, Guards
from ..._host_state.values import MISSING
from .. import _torch_compat as compat
from .._audit import source_location
from .._audit.hazards import Hazards
from .._audit.op_recorder import Op, View, default_generators
from .._key.arguments import Call, is_plain
from .._key.change_watcher import derived_weights
from .._key.tracked_state import TrackedState
from .._runtime import nesting
from .._runtime.autograd_graph import edge_of, leaves_among, linked
from .._runtime.exchange import Inputs, Original, Outcome
from .._runtime.fresh_leaves import stood_in
from .._runtime.memory import allocated_so_far
from .._undo import Undo, replaced
from . import forward_pass, inner_results, watchers
from .forward_pass import Output, Results
from .passes import Passes

WRITES_ARGUMENT = (
    "its forward pass changes an argument that requires a gradient, as with inplace=True in a "
    "first layer, and a replay works on a copy. Clone the argument first"
)
_CHANGES_ARGUMENT = (
    "its forward pass gives an argument other memory, another shape or requires_grad, and a replay "
    "would not. Work on a detached copy of it"
)
_NEEDS_LEAVES = (
    "its forward pass uses {}, and a replay leaves parameters and gradients to autograd. Do that "
    "outside forward, or graph the whole step"
)
_BACKWARD_HOOK = (
    "{} has a backward hook, which a replay would not call. Put it on the graphed module itself, "
    "or on a parameter"
)
_OTHER_TRAINABLE = (
    "its forward pass uses a tensor that requires a gradient, and is neither an argument nor one "
    "of its parameters. Pass it as an argument, or register it as a parameter"
)
_DERIVED_OUTSIDE = (
    "a hook derives its weight before forward is called. Graph a Sequential around it"
)
_STORES_GRAPH = (
    "its forward pass stores a tensor that requires a gradient in {0}, and a replay could store "
    "only a detached copy. Return it, or detach it; or, if no gradient flows through it, pass "
    "excuse=[{0!r}]"
)
_NOT_CARRIED = "its {} is a {}, which a replay cannot make anew. Return tensors and plain values"
_DRAWS = (
    "its backward pass draws random numbers, as for dropout in a checkpoint, and a graph would "
    "draw others than the forward pass did. Turn checkpointing off, or graph the whole step"
)
_SPARSE = "a graph cannot hold a sparse gradient. Use sparse=False in the embedding"
_BACKWARD_WRITES = "its backward pass changes {}, and a replay runs no Python"
_NO_REHEARSAL = "its backward pass failed when it was tried with autograd.grad: {}"
_NO_ROOM = "there is too little memory to audit its backward pass"
_SETTER = nn.Module.__setattr__.__code__.co_filename
_OF_LEAVES = ("grad", "is_leaf", "requires_grad_", "register_hook")


class _LeavesWanted(TorchFunctionMode):
    """Calls `on_wanted` before anything for which a parameter's stand-in will not do."""

    def __init__(self, parameters: Sequence[Tensor], on_wanted: Callable[[str], None]) -> None:
        super().__init__()
        self._parameters = set(map(id, parameters))
        self._on_wanted = on_wanted

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = kind = getattr(func, "__name__", "")
        if kind in ("__get__", "__set__"):
            name = getattr(func.__self__, "__name__", "")
        of_leaf = kind == "__set__" or name in _OF_LEAVES or name.endswith("grad_hook")
        wanted = name in ("backward", "retain_grad") or (
            of_leaf and id(args[0]) in self._parameters
        )
        if wanted and not source_location.called_by_us():
            self._on_wanted(f"a parameter's {name}" if of_leaf else name)
        return func(*args, **kwargs or {})


def _may_be_set_once(touch: Touch) -> bool:
    """Whether the place had no value, or a library has changed it with no code of the user's."""
    return touch.before is MISSING or touch.before is None or touch.position[0] is None


class ModuleAudit:
    def __init__(
        self, tracked: TrackedState, passes: Passes, hazards: Hazards, guards: Guards
    ) -> None:
        self._tracked = tracked
        self._passes = passes
        self._hazards = hazards
        self._guards = guards

    def run(self, call: Call, buffers: list[Tensor]) -> tuple[Results, list[Tensor], Outcome]:
        """Returns the call's results, its outputs, and what the audit compares of them."""
        tracked, hazards = self._tracked, self._hazards
        hazards.islands.on_late_problem = functools.partial(setattr, self._passes, "refusal")
        inputs = Inputs(call, buffers)
        inputs.link()
        arguments = [inputs.tensors[index] for index in inputs.differentiable()]
        versions = list(map(compat.version_of, arguments))
        trained = [p for p in tracked.parameters if p.requires_grad]
        is_record = self._passes.records.learning(lambda: self._footprint)
        wanted: list[tuple[str, str | None]] = []  # Within an island, the audit takes no error.
        with contextlib.ExitStack() as swapped:

            def on_wanted(what: str) -> None:
                wanted.append((_NEEDS_LEAVES.format(what), source_location.here()))
                swapped.close()

            swapped.enter_context(stood_in(trained, lambda p: linked(p, p)))
            edges = list(map(edge_of, arguments + trained))
            with hazards.watching():
                with _LeavesWanted(trained, on_wanted):
                    results, outputs = forward_pass.run(tracked, call, inputs, is_record)
                for problem, where in wanted:
                    self._refuse(problem, where)
                if versions != list(map(compat.version_of, arguments)):
                    self._refuse(WRITES_ARGUMENT)
                if inputs.changes():
                    self._refuse(_CHANGES_ARGUMENT)
                written = inputs.written(hazards.recorder)
                with hazards.paused():
                    handles = hazards.recorder.version_handles([])
                self._inspect_results(results, outputs)
                if not hazards.errors:
                    self._note_memory(outputs, buffers)
                self._study_backward([x for x in outputs if x.requires_grad], edges, trained)
        leaves = [x.detach() if isinstance(x, Tensor) else x for x in results.filled(outputs)]
        outcome = Outcome(
            results.node, leaves, results.edits, written, [], [], 0, False, {}, handles
        )
        return results, outputs, outcome

    @property
    def _footprint(self) -> Footprint:
        assert self._hazards.trace.footprint
        return self._hazards.trace.footprint

    def _refuse(self, problem: str, where: str | None = None) -> None:
        self._hazards.add_error(problem, where or self._passes.where)

    def _inspect_results(self, results: Results, outputs: list[Tensor]) -> None:
        paths = _tree.paths(results.node, "result")
        for leaf in results.leaves:
            path = next(paths, "change to an argument")
            if type(leaf) is Output:
                x = outputs[leaf.number]
                dense = x.layout is torch.strided and not x.is_nested
                if not dense or type(x) not in (Tensor, nn.Parameter):
                    kind = type(x).__name__ if dense else "sparse or nested tensor"
                    self._refuse(_NOT_CARRIED.format(path, kind))
            elif not is_plain(leaf) and not isinstance(leaf, type | Original):
                self._refuse(_NOT_CARRIED.format(path, type(leaf).__name__))
        for touch, x in effects.stored_tensors(self._footprint):
            if x.requires_grad and not self._guards.is_excused(touch.label):
                user, library = touch.position  # A module's own __setattr__ is not to blame.
                where = describe((user, None if library and library[0] == _SETTER else library))
                self._refuse(_STORES_GRAPH.format(touch.label), where)

    def _note_memory(self, outputs: list[Tensor], buffers: list[Tensor]) -> None:
        passes, is_outside = self._passes, self._hazards.recorder.is_from_outside
        passes.lasting = {number for number, x in enumerate(outputs) if is_outside(x)}
        shared = watchers.sharing_memory(outputs, buffers)
        passes.shared = [number for number in shared if number not in passes.lasting]

    def _study_backward(
        self, outputs: list[Tensor], edges: list[GradientEdge], trained: list[Tensor]
    ) -> None:
        """`edges` are the arguments', and then those of `trained`."""
        passes, hazards = self._passes, self._hazards
        behind, passes.inner = inner_results.relate(outputs, (edge.node for edge in edges))
        reached = set().union(*behind)
        count = passes.arguments = len(edges) - len(trained)
        used = [i for i, edge in enumerate(edges) if i < count or edge.node in reached]
        passes.parameters = [trained[index - count] for index in used[count:]]
        edges = [edges[index] for index in used]
        passes.sources_of = [
            {i for i, e in enumerate(edges) if e.node in nodes} for nodes in behind
        ]
        inner = [nodes - {edge.node for edge in edges} for nodes in behind]
        passes.unrelated = [{i for i, b in enumerate(inner) if a.isdisjoint(b)} for a in inner]
        if not outputs:
            return
        for leaf in filter(hazards.recorder.is_from_outside, leaves_among(reached)):
            problem = (
                _DERIVED_OUTSIDE if derived_weights(self._tracked.modules[0]) else _OTHER_TRAINABLE
            )
            self._refuse(problem, hazards.undeclared_tensors.get(leaf, (None,))[0])
        for name, model in self._tracked.named_models():
            for path, layer in list(model.named_modules(prefix=name))[1:]:
                if any(getattr(layer, hooks) for hooks in compat.BACKWARD_HOOKS):
                    self._refuse(_BACKWARD_HOOK.format(path))
        written = [
            hazards.recorder.storages[b] for b in hazards.recorder.written if b.origin == "outside"
        ]
        passes.written = sorted(written, key=id)
        first = len(hazards.recorder.ops)
        if edges and not (hazards.errors or hazards.islands.problems):
            self._rehearse(outputs, edges)
        self._note_constants(hazards.recorder.ops[first:])

    def _rehearse(self, outputs: list[Tensor], edges: list[GradientEdge]) -> None:
        hazards, recorder, undo = self._hazards, self._hazards.recorder, Undo()
        first, device = len(recorder.ops), outputs[0].device

        generators = [*default_generators(), *(each for each, _ in hazards.generators)]
        states = [(generator, generator.get_state()) for generator in generators]
        allocated, footprints = allocated_so_far(device), list[Footprint]()
        with (
            nesting.graphed_call(),
            torch.autocast(device.type, enabled=False),
            replaced(hazards.islands, is_rehearsal=True),
            replaced(recorder, before_write=undo.save),
        ):
            self._try_backward(outputs, edges, footprints.append)
        self._passes.backward_bytes = allocated_so_far(device) - allocated
        own_draws = len(generators) < len(default_generators()) + len(hazards.generators)
        for op in recorder.ops[first:]:
            if op.draws and (op.draws[0] != op.draws[1] or own_draws):
                self._refuse(_DRAWS, op.where)
        with hazards.paused():
            undo.restore()
        for generator, state in states:
            generator.set_state(state)
        self._note_python_state(footprints[0])

    def _try_backward(
        self,
        outputs: list[Tensor],
        edges: list[GradientEdge],
        on_begin: Callable[[Footprint], None],
    ) -> None:
        ones = [x.new_ones(()).expand(x.shape) for x in outputs]
        options = {"retain_graph": True, "allow_unused": True}
        try:
            found = self._hazards.trace.follow(
                torch.autograd.grad, (outputs, edges, ones), options, on_begin
            )
        except torch.OutOfMemoryError:
            self._refuse(_NO_ROOM)
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            self._refuse(_NO_REHEARSAL.format(cause), source_location.source_of(error))
        else:
            if any(x is not None and x.layout is not torch.strided for x in found):
                self._refuse(_SPARSE)

    def _note_python_state(self, footprint: Footprint) -> None:
        guards, self._passes.backward_guards = self._guards, Guards()
        for finding in footprint.findings:
            if not guards.is_excused(finding.name):
                self._refuse(finding.what, finding.where)
        # A flag or a cache that is set for the first time stays, unless each call sets another.
        with_tensors = [touch for touch, _ in effects.stored_tensors(footprint)]
        unset = filter(_may_be_set_once, footprint.changes())
        first = [
            touch for touch in unset if touch.place.can_be_stored and touch not in with_tensors
        ]
        is_settling, self._passes.set_flags = not self._passes.set_flags, bool(first)
        for touch in footprint.changes():
            if not (guards.is_excused(touch.label) or (is_settling and touch in first)):
                self._refuse(_BACKWARD_WRITES.format(touch.label), describe(touch.position))
        footprint.undo()
        for touch in first if is_settling else ():
            touch.place.put(touch.after)
        for touch in footprint.touches.values() if not self._hazards.errors else ():
            if touch.is_depended_on() and not guards.is_excused(touch.label):
                for each in (guards, self._passes.backward_guards):
                    each.add(Guard.of(touch, touch.place.get()))

    def _note_constants(self, backward_ops: list[Op]) -> None:
        passes, recorder, tracked = self._passes, self._hazards.recorder, self._tracked
        known = [*tracked.parameters, *(x for model in tracked.models for x in model.buffers())]
        known += (x for x, _ in self._footprint.outside.values() if isinstance(x, Tensor))
        dense = {id(x): x for x in known if x.layout is torch.strided and not x.is_nested}
        used = (x for x in dense.values() if recorder.has_used(x) and not x.is_inference())
        passes.constants = [x for x in used if recorder.view(x).block not in recorder.written]
        read = {x.block for op in backward_ops for x in op.leaves() if isinstance(x, View)}
        blocks = (recorder.view(x).block for x in passes.constants)
        passes.read_again = [index for index, block in enumerate(blocks) if block in read]
