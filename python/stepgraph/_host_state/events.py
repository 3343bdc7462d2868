"""Calls a function, and reports its frames and their instructions, on the calling thread alone.

From CPython 3.12 that takes a tool of `sys.monitoring`, of which there may be several. Before, it
takes the thread's one trace function, so a debugger's or coverage's is handed its events in turn.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, Protocol, TypeVar

from .values import UNKNOWN

T = TypeVar("T")


class Follower(Protocol):
    """Hears of one frame, until it returns, yields or raises."""

    wants_instructions: bool

    def before(self, offset: int) -> None: ...
    def leave(self, result: object) -> None: ...


class Listener(Protocol):
    followers: dict[FrameType, Any]
    ignored: set[int]  # The ids of code that is never followed. Most calls in an audit are of such.

    def enter(self, frame: FrameType) -> Follower | None: ...
    def lose_track(self, why: str) -> None: ...


if sys.version_info >= (3, 12):
    _monitoring, _EVENTS = sys.monitoring, sys.monitoring.events
    _UNASSIGNED_TOOLS = (3, 4)

    class _Tool:
        """Monitoring is for the whole process, so all threads that trace share one tool."""

        def __init__(self) -> None:
            self._lock = threading.Lock()
            self._listeners: dict[int, Listener] = {}  # By thread.
            self._codes: dict[int, CodeType] = {}  # Those whose instructions are reported.
            self._id: int | None = None

        @contextlib.contextmanager
        def reporting_to(self, listener: Listener) -> Iterator[None]:
            thread = threading.get_ident()
            with self._lock:
                outer = self._listeners.get(thread)
                if self._id is None and not self._start():
                    listener.lose_track("other tools have taken all of sys.monitoring")
                self._listeners[thread] = listener
            try:
                yield
            finally:
                with self._lock:
                    del self._listeners[thread]
                    if outer:
                        self._listeners[thread] = outer
                    if not self._listeners and self._id is not None:
                        self._stop(self._id)

        def _start(self) -> bool:
            free = [tool for tool in _UNASSIGNED_TOOLS if _monitoring.get_tool(tool) is None]
            if not free:
                return False
            tool = self._id = free[0]
            _monitoring.use_tool_id(tool, "stepgraph")
            callbacks: dict[int, Callable[..., object]] = {
                _EVENTS.PY_START: self._enter,
                _EVENTS.PY_RESUME: self._enter,
                _EVENTS.PY_THROW: self._throw,
                _EVENTS.PY_RETURN: self._leave,
                _EVENTS.PY_YIELD: self._leave,
                _EVENTS.PY_UNWIND: self._unwind,
            }
            for event, callback in callbacks.items():
                _monitoring.register_callback(tool, event, callback)
            _monitoring.register_callback(tool, _EVENTS.INSTRUCTION, self._instruction)
            _monitoring.set_events(tool, sum(callbacks))
            return True

        def _stop(self, tool: int) -> None:
            _monitoring.set_events(tool, 0)
            while self._codes:
                _monitoring.set_local_events(tool, self._codes.popitem()[1], 0)
            _monitoring.free_tool_id(tool)
            self._id = None

        def _enter(self, code: CodeType, offset: int) -> object:
            listener = self._listeners.get(threading.get_ident())
            if listener and id(code) in listener.ignored:
                return _monitoring.DISABLE
            self._follow(listener, sys._getframe(1))
            return None

        def _throw(self, *_: object) -> None:
            self._follow(self._listeners.get(threading.get_ident()), sys._getframe(1))

        def _follow(self, listener: Listener | None, frame: FrameType) -> None:
            follower, code = listener and listener.enter(frame), frame.f_code
            if follower and follower.wants_instructions and id(code) not in self._codes:
                assert self._id is not None
                self._codes[id(code)] = code
                _monitoring.set_local_events(self._id, code, _EVENTS.INSTRUCTION)

        def _instruction(self, code: CodeType, offset: int) -> None:
            listener = self._listeners.get(threading.get_ident())
            if listener and (follower := listener.followers.get(sys._getframe(1))):
                follower.before(offset)

        def _leave(self, code: CodeType, offset: int, result: object) -> object:
            listener = self._listeners.get(threading.get_ident())
            if listener and (follower := listener.followers.get(sys._getframe(1))):
                follower.leave(result)
            return _monitoring.DISABLE if listener and id(code) in listener.ignored else None

        def _unwind(self, *_: object) -> None:
            listener = self._listeners.get(threading.get_ident())
            if listener and (follower := listener.followers.get(sys._getframe(1))):
                follower.leave(UNKNOWN)

    _TOOL = _Tool()

    def call(listener: Listener, function: Callable[[], T]) -> T:
        with _TOOL.reporting_to(listener):
            return function()

else:

    class _TraceFunction:
        def __init__(self, listener: Listener) -> None:
            self.other: Any = sys.gettrace()
            self.ours = self._enter
            self._listener = listener
            self._ignored = listener.ignored

        def _hand_on(self, other: Any, frame: FrameType, event: str, value: object) -> Any:
            result = other(frame, event, value)
            if sys.gettrace() is not self.ours:  # Coverage installs itself anew; a debugger quits.
                self.other = sys.gettrace()
                sys.settrace(self.ours)
            return result

        def _enter(self, frame: FrameType, event: str, value: object) -> Any:
            follower = None if id(frame.f_code) in self._ignored else self._listener.enter(frame)
            other = self.other and self._hand_on(self.other, frame, event, value)
            return other if follower is None else self._follow(frame, follower, other)

        def _follow(self, frame: FrameType, follower: Follower, other: Any) -> Any:
            other_wants = (frame.f_trace_lines, frame.f_trace_opcodes)
            frame.f_trace_lines &= other is not None
            frame.f_trace_opcodes |= follower.wants_instructions

            def hear(frame: FrameType, event: str, value: object) -> Any:
                nonlocal other
                if event == "opcode":
                    follower.before(frame.f_lasti)
                    if not other_wants[1]:
                        return None  # Which keeps this function.
                if other:
                    ours = frame.f_trace
                    other = self._hand_on(other, frame, event, value) or other
                    frame.f_trace = ours
                if event == "return":  # A generator's frame may be resumed once we are gone.
                    follower.leave(UNKNOWN if value is None else value)
                    frame.f_trace_lines, frame.f_trace_opcodes = other_wants
                    frame.f_trace = other
                return None

            return hear

    def call(listener: Listener, function: Callable[[], T]) -> T:
        trace = _TraceFunction(listener)
        sys.settrace(trace.ours)
        try:
            return function()
        finally:
            if sys.gettrace() is trace.ours:
                sys.settrace(trace.other)
            else:
                listener.lose_track("it installs a trace function, as a breakpoint does")
            del trace.ours  # A cycle, which would keep all that the step touched.
