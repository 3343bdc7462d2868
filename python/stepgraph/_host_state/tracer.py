"""Follows one call of a step, instruction by instruction, and gives its footprint.

CPython shows a frame's variables and what it returns, but not its stack. So each frame has a copy
of the stack here, with the values that can be worked out from those, and UNKNOWN for the rest.
"""

import enum
import functools
import gc
import importlib.util
import itertools
import operator
import sys
import threading
from collections.abc import Callable, Iterable
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple, TypeVar

from . import bytecode, events, places
from .attributes import Count, plainly
from .calls import Calls
from .closures import Cells
from .footprint import Footprint, Line, Position, is_library
from .values import AWAITED, MISSING, NULL, UNKNOWN, is_a

T = TypeVar("T")
Results = tuple[Any, ...]

_OUR_PACKAGE = __name__.partition(".")[0]
# What these do is reporting or loading, and no part of training. tqdm branches on its own counter.
_REPORTING = ("logging", "warnings", "_py_warnings", "tqdm", "importlib", "bdb", "pdb")
_ASKING_FOR_LEVEL = ("isEnabledFor", "getEffectiveLevel")  # The step may branch on the answer.


class Role(enum.Enum):
    """How a function is treated."""

    STEP = enum.auto()  # It is followed, whoever calls it.
    SUPPORT = enum.auto()  # We call it too, so it is followed only if its caller is.
    RELAY = enum.auto()  # It is not followed, but what it calls counts as called by its caller.
    OURS = enum.auto()  # It is not followed.
    SILENT = enum.auto()  # Neither it nor anything below it is.


class Framework(NamedTuple):
    """What the tracer must know of the code that it runs among."""

    role_of: Callable[[str, str], Role | None] = lambda module, function: None
    is_managed: Callable[[object, object], bool] = lambda holder, key: False


def _runs_when_freed(code: CodeType, module: str) -> bool:
    """Finalizers interrupt whatever frees an object, and are no part of it."""
    finalizes = code.co_name == "__call__" and code.co_varnames[:2] == ("self", "_")
    is_callback = "weak" in module and (finalizes or code.co_name in ("remove", "_remove"))
    return is_callback or code.co_name == "__del__"


class Frame:
    """Follows one frame. Each action of bytecode.py is a method, which gets the operands."""

    def __init__(self, tracer: "Tracer", frame: FrameType, role: Role) -> None:
        self.frame = frame
        self.role = role
        self.wants_instructions = role in (Role.STEP, Role.SUPPORT)
        self.returned: object = UNKNOWN  # By the latest Python function that it called.
        self._tracer = tracer
        self._accesses = accesses = tracer.accesses
        self._instructions = bytecode.instructions(frame.f_code) if self.wants_instructions else {}
        self._stack: list[Any] = []
        self._exits: dict[int, int] = {}
        self._action = ""  # That of the instruction under way.
        self._awaits = False
        self._awaited_local = ""  # A variable that is loaded by the instruction that stores it.
        self._locals: Any = None  # Up to 3.12, asking a frame for them copies them all.
        self._cells: Cells = {}
        if self.wants_instructions:
            self._cells = accesses.footprint.closures.enter(frame, accesses.called)
            accesses.called = None

    def before(self, offset: int) -> None:
        instruction = self._instructions.get(offset)
        if instruction is None:
            return
        stack = self._stack
        if self._awaits:
            if self._awaited_local:
                self.returned = self.frame.f_locals.get(self._awaited_local, UNKNOWN)
                self._awaited_local = ""
            stack[-2:] = [self.returned if x is AWAITED else x for x in stack[-2:]]
            self._awaits = False
        self.returned = UNKNOWN
        if dropped := self._exits.get(offset, len(stack)):  # All of it, after an exception.
            del stack[-dropped:]
        self._action, count, argument, self._exits = instruction
        operands = stack[-count:] if count else ()
        if count:
            del stack[-count:]
            if len(operands) < count:
                operands = [*[UNKNOWN] * (count - len(operands)), *operands]
        self._tracer.current = self
        try:
            stack += getattr(self, self._action)(argument, *operands)
        except Exception as error:  # It must not reach the step, which did nothing wrong.
            self._tracer.lose_track(f"{type(error).__name__}: {error}")

    def leave(self, result: object) -> None:
        tracer = self._tracer
        del tracer.followers[self.frame]
        if self.role is Role.SILENT:
            tracer.is_silent = False
        caller = self.frame.f_back and tracer.followers.get(self.frame.f_back)
        if caller and (self.role is not Role.SILENT or is_a(result, ModuleType)):  # An import's.
            code = self.frame.f_code
            if code.co_name == "__init__" and code.co_argcount:  # Its caller gets the instance.
                result = self.frame.f_locals.get(code.co_varnames[0], UNKNOWN)
            if caller._awaits:
                caller.returned = result
            elif caller._action != "push":  # Which is how a loop takes an item for its variable.
                self._accesses.footprint.use(result)
        if tracer.current is self:
            tracer.current = None

    def _result(self, value: object) -> object:
        self._awaits = value is AWAITED
        return UNKNOWN if value is MISSING else value

    # The stack alone.

    def push(self, results: Results, *_: object) -> Results:
        return results

    def use(self, results: Results, *operands: object) -> Results:
        for operand in operands:
            self._accesses.footprint.use(operand)
        return results

    def compare(self, _: None, *operands: object) -> Results:
        for operand in operands:
            self._accesses.compared(operand)
        return (UNKNOWN,)

    def match_class(self, results: Results, subject: object, *_: object) -> Results:
        self._accesses.inspect(subject)
        return results

    def shuffle(self, order: tuple[int, ...], *operands: object) -> Iterable[object]:
        if len(order) > len(operands):  # A number that is used twice is no longer just counted.
            operands = tuple(map(plainly, operands))
        return [operands[index] for index in order]

    def compute(self, operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Results:
        if operation is operator.add and type(right) is Count and type(left) is not Count:
            left, right = right, left
        if type(left) is Count and operation in (operator.add, operator.sub):
            known = (
                type(right) in (int, Count) and left.is_known and getattr(right, "is_known", True)
            )
            total = Count(operation(left, right) if known else 0)
            total.touch, total.is_known = left.touch, known
            return (total,)
        left, right = plainly(left), plainly(right)
        if type(left) is type(right) is int and right != 0:
            return (operation(left, right),)
        if type(left) is type(right) is str and operation is operator.add:
            return (left + right,)
        return self.use((UNKNOWN,), left, right)

    def format(self, _: None, value: object) -> Results:
        value = plainly(value)
        return (str(value),) if type(value) in (str, int) else self.use((UNKNOWN,), value)

    def build_string(self, _: None, *parts: Any) -> Results:
        return ("".join(parts) if all(type(part) is str for part in parts) else UNKNOWN,)

    def build_tuple(self, _: None, *items: object) -> Results:
        return (tuple(map(plainly, items)),)

    def build_map(self, _: None, *parts: object) -> Results:
        self.use((), *parts)
        keys, values = parts[::2], map(plainly, parts[1::2])
        is_known = all(type(key) is str for key in keys)
        return (dict(zip(keys, values, strict=True)) if is_known else UNKNOWN,)

    def build_const_key_map(self, _: None, *parts: Any) -> Results:
        return self.build_map(None, *itertools.chain(*zip(parts[-1], parts, strict=False)))

    # Variables.

    def load_locals(self, names: tuple[str | None, ...]) -> Iterable[object]:
        if self._locals is None:
            self._locals = self.frame.f_locals
        return [UNKNOWN if name is None else self._locals.get(name, UNKNOWN) for name in names]

    def store_locals(self, *_: object) -> Results:
        self._locals = None
        return ()

    def store_and_load_local(self, names: tuple[str, str], value: object) -> Iterable[object]:
        if names[0] != names[1]:
            return self.load_locals(names[1:])
        self._awaited_local = names[0]
        return (self._result(AWAITED),)

    def load_global(self, argument: tuple[str, Results, Results]) -> Results:
        name, below, above = argument
        for names in (self.frame.f_globals, self.frame.f_builtins):
            if (value := self._accesses.load(places.Item, names, name, "", "{key}")) is not MISSING:
                break
        return (*below, self._result(value), *above)

    def load_name(self, name: str) -> Results:
        own = self.frame.f_locals
        if own is not self.frame.f_globals and name in own:
            return (own[name],)
        return self.load_global((name, (), ()))

    def store_global(self, name: str, value: object = MISSING) -> Results:
        self._accesses.store(places.Item, self.frame.f_globals, name, "", value, "{key}")
        return ()

    def load_cell(self, name: str) -> Results:
        if (cell := self._cells.get(name)) is None:
            return (self.frame.f_locals.get(name, UNKNOWN),)
        return (self._result(self._accesses.load(places.Cell, cell, None, name)),)

    def store_cell(self, name: str, value: object = MISSING) -> Results:
        if (cell := self._cells.get(name)) is not None:
            self._accesses.store(places.Cell, cell, None, name, value)
        return ()

    def import_module(self, name: str, level: Any, names: object) -> Results:
        if type(level) is int and level and (package := self.frame.f_globals.get("__package__")):
            name = importlib.util.resolve_name("." * level + name, package)
        return (sys.modules.get(name, UNKNOWN) if names else UNKNOWN,)

    def import_from(self, name: str, module: object) -> Results:
        return module, self._result(self._accesses.attribute(module, name))

    # Attributes and items.

    def load_attribute(self, argument: tuple[str, Results], owner: object) -> Results:
        name, nulls = argument
        return (self._result(self._accesses.attribute(owner, name, is_called=bool(nulls))), *nulls)

    def load_super_attribute(
        self, argument: tuple[str, Results], _: object, after: object, owner: object
    ) -> Results:
        return (self._result(self._accesses.inherited(after, owner, argument[0])), *argument[1])

    def store_attribute(self, name: str, value: object, owner: object) -> Results:
        self._accesses.store_attribute(owner, name, value)
        return ()

    def delete_attribute(self, name: str, owner: object) -> Results:
        return self.store_attribute(name, MISSING, owner)

    def load_item(self, _: None, container: object, key: object) -> Results:
        return (self._result(self._accesses.item(container, key)),)

    def store_item(self, _: None, value: object, container: object, key: object) -> Results:
        self._accesses.store_item(container, key, value)
        return ()

    def delete_item(self, _: None, container: object, key: object) -> Results:
        return self.store_item(None, MISSING, container, key)

    def contains(self, _: None, key: object, container: object) -> Results:
        return (self._accesses.contains(container, key),)

    def iterate(self, _: None, value: object) -> Results:
        return (self._result(self._accesses.iterate(value)),)

    def test(self, results: Results, value: object) -> Results:
        self._accesses.measure(places.Truth, value)
        return results

    def test_and_keep(self, _: None, value: object) -> Results:
        return self.test((plainly(value),), value)

    # Calls.

    def call(self, argument: tuple[int, tuple[str, ...]], *operands: Any) -> Results:
        count, names = argument
        function, *args = [x for x in operands[:count] if x is not NULL]
        if function is super:
            return (self._super(args),)
        if function is globals:
            self._accesses.footprint.reach(self.frame.f_globals, "globals()")
            return (self.frame.f_globals,)
        return (self._result(self._accesses.call(function, args, names)),)

    def call_unpacked(self, _: None, *operands: Any) -> Results:
        function, args, *named = [x for x in operands if x is not NULL]
        self.use((), *named, None if is_a(args, tuple) else args)
        known = args if type(args) in (tuple, list) else (UNKNOWN,) * 3
        return (self._result(self._accesses.call(function, tuple(known))),)

    def _super(self, args: list[Any]) -> object:
        code, own = self.frame.f_code, self.frame.f_locals
        if not args and code.co_argcount:
            args = [own.get("__class__"), own.get(code.co_varnames[0])]
        try:
            return super(*args) if len(args) == 2 else UNKNOWN
        except TypeError:
            return UNKNOWN


class Tracer:
    def __init__(self, framework: Framework) -> None:
        self.accesses = Calls(Footprint(framework.is_managed))
        self.accesses.footprint.position = self._position
        self.followers: dict[FrameType, Frame] = {}
        self.ignored: set[int] = set()
        self.current: Frame | None = None
        self.is_silent = False
        self._is_collecting = False
        self._framework = framework
        self._thread = threading.get_ident()
        self._roles: dict[int, tuple[Role, CodeType]] = {}  # By the id of the code, which is kept.

    def enter(self, frame: FrameType) -> Frame | None:
        if self.is_silent or self._is_collecting:
            return None
        known = self._roles.get(id(frame.f_code))
        role = known[0] if known else self._learn_role(frame)
        if role is Role.OURS:
            self.ignored.add(id(frame.f_code))
            return None
        needs_caller = role in (Role.SUPPORT, Role.RELAY) and frame.f_code is not _start.__code__
        if needs_caller and frame.f_back not in self.followers:
            return None
        self.is_silent = role is Role.SILENT
        try:
            follower = self.followers[frame] = Frame(self, frame, role)
        except Exception as error:
            self.lose_track(f"{type(error).__name__}: {error}")
            return None
        return follower

    def note_collection(self, phase: str, details: object) -> None:
        self._is_collecting = phase == "start" and threading.get_ident() == self._thread

    def lose_track(self, why: str) -> None:
        self.accesses.footprint.find(f"the step's use of Python state cannot be followed ({why})")

    def _learn_role(self, frame: FrameType) -> Role:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        is_report = package in _REPORTING and code.co_name not in _ASKING_FOR_LEVEL
        if code is _start.__code__:
            role = Role.RELAY
        elif _runs_when_freed(code, module) or is_report:
            role = Role.SILENT
        elif given := self._framework.role_of(module, code.co_name):
            role = given
        elif package == _OUR_PACKAGE or module.startswith("namedtuple_"):  # Their `__new__`.
            role = Role.OURS
        else:
            role = Role.SUPPORT if package in sys.stdlib_module_names else Role.STEP
        self._roles[id(code)] = role, code
        return role

    def _position(self) -> Position:
        library: Line | None = None
        frame = self.current.frame if self.current else None
        while frame is not None and frame.f_code is not _start.__code__:
            follower = self.followers.get(frame)
            if follower and follower.wants_instructions:
                if not is_library(frame.f_code):
                    return (frame.f_code.co_filename, frame.f_lineno), library
                library = library or (frame.f_code.co_filename, frame.f_lineno)
            frame = frame.f_back
        return None, library


def _start(function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    return function(*args, **kwargs)


def trace(
    function: Callable[..., T],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    roots: Iterable[tuple[str, object]] = (),
    framework: Framework = Framework(),  # noqa: B008
    on_begin: Callable[[Footprint], object] = lambda footprint: None,
) -> tuple[T, Footprint]:
    """Call the function. `roots` names objects that are known to be outside it."""
    tracer = Tracer(framework)
    footprint = tracer.accesses.footprint
    on_begin(footprint)
    for name, root in (*roots, ("self", function)):
        footprint.reach(root, name)
    tracer.accesses.call(function, ())
    gc.callbacks.append(tracer.note_collection)
    try:
        result = events.call(tracer, functools.partial(_start, function, args, kwargs))
    finally:
        gc.callbacks.remove(tracer.note_collection)
        tracer.followers.clear()
        tracer.current = None
        footprint.end()
    return result, footprint
