"""Joins the audit of a step's ops with that of its Python state, for `graphed` and `check`."""

import dis
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from ..._host_state import tracer
from ..._host_state.footprint import Finding
from ..._host_state.guards import Guards
from ..._host_state.review import Review
from .._key.arguments import AmbientKey, Call
from .._key.tracked_state import TrackedState, plain_function
from .._runtime.exchange import Outcome
from .._undo import replaced
from . import unsupported
from .audit import Audit
from .hazards import Hazards

_COUNTER = (
    "{}: the step changes {} and depends on it, and replays would not change it. Count outside and "
    "pass the outcome as an argument, count in a tensor, or return the outcome from key="
)


class Conclusion(NamedTuple):
    problems: list[str]  # They raise, unless the step may fall back.
    findings: list[str]  # Only tracing shows these, and the step then runs eagerly.
    restart: str  # Why all keys must start again, as the key has gained a field; or empty.


def explain(finding: Finding) -> str:
    """With a remedy that needs no change to the line, which may be a library's."""
    text = f"{finding.where}: {finding.what}"
    if not finding.name:
        return text
    return (
        f"{text}, which a replay cannot repeat. Move that call or line out of the graphed "
        f"function, or into {unsupported.ISLAND}; or, if training does not depend on it, pass "
        f"excuse=[{finding.name!r}]"
    )


def explain_unsettled(finding: Finding) -> str:
    return (
        f"{finding.where}: steps keep running eagerly, because {finding.what}. If the step needs "
        "the value, pass it as a tensor argument, or update the tensor in place. If it branches on "
        "it, return the outcome from key=, or move that call out of the graphed function. If "
        f"training does not depend on it, pass excuse=[{finding.name!r}]"
    )


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _where_acted_on(function: Callable[..., Any], label: str) -> str | None:
    """The line where the function itself uses a variable that it updates, as in `if n % 8 == 0`."""
    plain = plain_function(function)
    if plain is None:
        return None
    words, code = re.findall(r"\w+", label), plain.__code__
    named = {name for part in _codes(code) for name in part.co_names + part.co_freevars}
    if not words or words[0] not in named | {"self", "model"}:  # Only a helper reaches it.
        return None
    word = words[-1]
    line, loads, stores = code.co_firstlineno, [], 0
    for part in _codes(code):
        lines = dict(dis.findlinestarts(part))
        for each in dis.get_instructions(part):
            line = lines.get(each.offset) or line
            if each.argval == word and not each.opname.startswith(("LOAD_CLOSURE", "LOAD_FAST")):
                loads += [line] * each.opname.startswith("LOAD")
                stores += each.opname.startswith("STORE")
    return f"{code.co_filename}:{loads[-1]}" if len(loads) > max(stores, 1) else None


class HostAudit:
    """That of all of a step's keys."""

    def __init__(self, tracked: TrackedState, ambient: AmbientKey, excused: Iterable[str]) -> None:
        self.guards = Guards(excused)
        # Not in the audits themselves: C++ holds those, where the collector cannot see a cycle.
        self.reviews: weakref.WeakKeyDictionary[Audit, Review] = weakref.WeakKeyDictionary()
        self.audit_may_follow = False  # The latest call was a warm-up.
        self._held_back = weakref.WeakSet[Audit]()  # Their ops agree, and their state does not yet.
        self._tracked = tracked
        self._ambient = ambient

    def forget(self) -> None:
        self.guards.forget()
        self.reviews.clear()

    def ambient_now(self, call: Call, device_type: str) -> tuple[Any, ...]:
        """As `AmbientKey.now`. Before an audit, it also learns which places `key=` reads."""
        ambient, key = self._ambient, self._ambient.key
        if key is None or not self.audit_may_follow:
            return ambient.now(call, device_type)

        def traced_key(*args: Any, **kwargs: Any) -> object:
            value, footprint = tracer.trace(key, args, kwargs)
            self.guards.note_key_function(footprint)
            return value

        self.audit_may_follow = False
        with replaced(ambient, key=traced_key):
            return ambient.now(call, device_type)

    def review(
        self, audit: Audit, hazards: Hazards, outcome: Outcome, *, asked_for: bool = False
    ) -> Conclusion:
        """Take in one audited call. `audit.passed` then says whether it may be captured.

        A call that is `asked_for` would be audited whatever tracing has found.
        """
        tracked, review = self._tracked, self.reviews.setdefault(audit, Review())
        footprint = hazards.trace.take(hazards.recorder.has_used)
        unsupported.require_no_own_graphs(value for value, _ in footprint.outside.values())
        for name, line, problem in hazards.islands.shared_state(footprint):
            if not self.guards.is_excused(name):
                hazards.add_error(problem, line)
        if outcome.made_state:
            review.start_over()
            return Conclusion(audit.review(tracked, hazards, outcome), [], "")
        verdict = review.take(footprint, self.guards)
        del footprint  # It holds what the step has let go of.
        problems = audit.review(tracked, hazards, outcome, verdict.stored_tensors)
        if problems and audit in self._held_back and not asked_for:
            return Conclusion([], problems, "")  # Without tracing, it would be replaying by now.
        self._held_back.discard(audit)
        if audit.passed and not verdict.settled:
            audit.passed = False
            self._held_back.add(audit)
        if problems and not hazards.errors and verdict.varied:
            # The user's key does not say all that the step does with these.
            joining, problems = verdict.varied, []
        else:
            joining = [guard for guard in verdict.cycles if guard.can_join_key()]
            for guard in verdict.cycles:
                if where := _where_acted_on(tracked.function, guard.label):
                    problems.append(_COUNTER.format(where, guard.label))
        findings = list(map(explain, verdict.findings))
        if problems or findings or not joining:
            return Conclusion(problems, findings, "")
        for guard in joining:
            self.guards.join_key(guard)
        return Conclusion([], [], f"{joining[0].label} changed")
