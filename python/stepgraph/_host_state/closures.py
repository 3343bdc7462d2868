"""Finds the cells behind a frame's free variables. A frame shows only their values."""

import gc
import weakref
from types import CellType, CodeType, FrameType, FunctionType

from .places import Cell
from .values import MISSING

Cells = dict[str, CellType]  # By name. A cell that the step made itself is left out.

# What searches of the heap have found, for functions that are called from C, such as hooks.
_FOUND = weakref.WeakSet[FunctionType]()


def _cells_of(function: FunctionType) -> Cells:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


class Closures:
    def __init__(self) -> None:
        self._candidates: dict[int, list[Cells]] = {}  # By the id of the code.
        self._defining: set[tuple[int, ...]] = set()
        self._searched: set[int] = set()

    def add(self, function: FunctionType) -> None:
        """Take note of a function from outside the step."""
        if function.__closure__:
            self._candidates.setdefault(id(function.__code__), []).append(_cells_of(function))

    def enter(self, frame: FrameType, called: object) -> Cells:
        """The cells of a frame that starts. `called` is the function, if the caller knew that."""
        code, cells = frame.f_code, Cells()
        if code.co_freevars not in ((), ("__class__",)):
            cells = self._find(frame, called)
        # The functions that it defines share those cells, and get new ones for its own variables.
        signature = (id(code), *map(id, cells.values()))
        if (code.co_freevars or code.co_cellvars) and signature not in self._defining:
            self._defining.add(signature)
            for inner in code.co_consts:
                if isinstance(inner, CodeType):
                    shared = {name: cells[name] for name in inner.co_freevars if name in cells}
                    self._candidates.setdefault(id(inner), []).append(shared)
        return cells

    def _find(self, frame: FrameType, called: object) -> Cells:
        code = frame.f_code
        if type(called) is FunctionType and called.__code__ is code:
            own = _cells_of(called)
            known = self._candidates.get(id(code), ())
            fitting = [c for c in known if all(own[name] is cell for name, cell in c.items())]
            return max(fitting, key=len, default=own)
        values = frame.f_locals

        def fits(cells: Cells) -> bool:
            return all(Cell(c).get() is values.get(name, MISSING) for name, c in cells.items())

        fitting = list(filter(fits, self._candidates.get(id(code), ())))
        if not fitting:
            fitting = list(filter(fits, (_cells_of(f) for f in _FOUND if f.__code__ is code)))
        if not fitting and id(code) not in self._searched:
            self._searched.add(id(code))
            found = [f for f in gc.get_referrers(code) if type(f) is FunctionType]
            _FOUND.update(found)
            fitting = list(filter(fits, (_cells_of(f) for f in found if f.__code__ is code)))
        return max(reversed(fitting), key=len, default={})
