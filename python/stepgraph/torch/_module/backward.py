"""Makes the backward passes of a module's replayed calls, when autograd comes to their nodes."""

import weakref
from typing import NamedTuple

from torch import Tensor

from ... import _core
from .. import _torch_compat as compat
from .._key.tracked_state import TrackedState
from .._runtime.autograd_graph import Gradients, joined
from .._runtime.memory import Pool
from .._runtime.recording import Memo
from . import inner_results, watchers
from .capture import Forward
from .extra_steps import ExtraSteps
from .passes import IN_PARTS, Passes, Pattern
from .recompute import Circumstances, recompute
from .room import Room
from .waiting import WaitingCall

_RUN_AGAIN = "the forward pass was run again, as {}"
_NEW_PATTERN = "other results got gradients than before"
_CHANGED_BETWEEN = "its backward pass reads {}, which changes after the forward pass"
_NO_ROOM_TO_WAIT = "there was no memory for the activations of its waiting calls"
_MODIFIED = (
    "one of the variables needed for gradient computation has been modified by an inplace "
    "operation: a tensor of shape {} was changed between a graphed module's two passes"
)


class _Replayed(NamedTuple):
    """What the backward passes of one call need, besides its activations."""

    passes: Passes
    circumstances: Circumstances
    constants: list[int]  # The versions that `Passes.constants` had.


class BackwardPasses:
    def __init__(self, tracked: TrackedState, steps: ExtraSteps, room: Room) -> None:
        self._tracked = tracked
        self._steps = steps
        self._room = room
        self._news = ""
        # Not in autograd's nodes, where the collector could not see that these hold the module.
        self._replayed = weakref.WeakKeyDictionary[WaitingCall, _Replayed]()

    def take_news(self) -> str:
        """Why a backward pass has found the graphs wanting, if one has since the last call."""
        news, self._news = self._news, ""
        return news

    def attach(
        self, forward: Forward, passes: Passes, pool: Pool, memo: Memo, then: Circumstances
    ) -> list[Tensor]:
        """Copies of a replay's outputs. The differentiable ones come from one node of autograd's.

        Each copy has a node of its own too, so its hooks are not called if it gets no gradient.
        """
        outputs = list(forward.outputs)
        sources = [then.call.arguments[index] for index in forward.arguments] + passes.parameters
        waiting = WaitingCall(pool, forward.backward, memo, len(sources), self._differentiate)
        roots = joined([outputs[i].detach() for i in forward.differentiable], sources, waiting)
        for number, x in zip(forward.differentiable, roots, strict=True):
            outputs[number] = x
        outputs = forward.handed_out(outputs)
        if any(passes.inner):
            own = [outputs[number] for number in forward.differentiable]
            guarded = inner_results.guarded(own, passes.inner, passes.fail_for_inner_result)
            for number, x in zip(forward.differentiable, guarded, strict=True):
                outputs[number] = x
        constants = list(map(compat.version_of, passes.constants))
        self._replayed[waiting] = _Replayed(passes, then, constants)
        return outputs

    def _differentiate(
        self, waiting: WaitingCall, gradients: Gradients, pattern: Pattern
    ) -> Gradients:
        replayed = self._replayed[waiting]
        passes, retained = replayed.passes, compat.backward_retains_graph()
        with self._steps.lock:
            surprise = self._surprise(waiting, passes, pattern, gradients)
            if surprise or (graph := waiting.graph_for(pattern)) is None:
                if not retained:
                    waiting.give_up_activations()
                then = replayed.circumstances
                self._room.make_for(then.call.arguments)
                with self._steps.eager(passes.backward_key, _RUN_AGAIN.format(surprise)):
                    found = recompute(self._tracked, passes, then, replayed.constants, gradients)
            else:
                _require_unchanged(passes.constants, replayed.constants, graph.reads)
                cache = self._steps.begin(passes.backward_key)
                waiting.feed(graph, gradients, retained=retained)
                cache.mark(_core.FEED)
                cache.before_launch()
                waiting.replay(graph)
                cache.mark(_core.DISPATCH)
                cache.after_launch()
                found = waiting.gradients_from(graph)
                self._steps.end(cache, _core.AS_REPLAY)
        if not retained and waiting.free(pattern, passes.unrelated):
            del self._replayed[waiting]
        return found

    def _surprise(
        self, waiting: WaitingCall, passes: Passes, pattern: Pattern, gradients: Gradients
    ) -> str:
        """Why no graph can make this backward pass, if none can. Later calls learn from it."""
        if unusual := watchers.why_no_graph(gradients):
            reason = unusual
        elif changed := passes.backward_guards.changed():
            reason = _CHANGED_BETWEEN.format(changed.label)
        elif waiting.had_no_room:
            reason = _NO_ROOM_TO_WAIT
            for other in list(self._replayed):  # They hold the pool, whose memory is needed.
                other.give_up_activations(for_room=True)
        elif waiting.was_freed:
            reason = IN_PARTS
        elif waiting.graph_for(pattern) is None:
            passes.known_patterns().add(pattern)
            reason = _NEW_PATTERN
        else:
            return ""
        if reason is not _NEW_PATTERN:
            passes.refuse(reason)
        self._news = reason
        return reason


def _require_unchanged(tensors: list[Tensor], versions: list[int], which: list[int]) -> None:
    now = list(map(compat.version_of, tensors))
    for index in which if now != versions else ():
        if now[index] != versions[index]:
            raise _core.Error(_MODIFIED.format(list(tensors[index].shape)))
