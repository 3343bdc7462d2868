"""PyTorch's ops that branch or loop on the data. Each reads a tensor on the host to do so."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.overrides import TorchFunctionMode

from .._torch_compat import HigherOrderOperator

Function = Callable[..., Any]


def _cond(choice: Any, if_true: Function, if_false: Function, operands: Sequence[Any]) -> Any:
    return (if_true if choice else if_false)(*operands)


def _switch(choice: Any, branches: Sequence[Function], operands: Sequence[Any]) -> Any:
    return branches[min(max(int(choice), 0), len(branches) - 1)](*operands)


def _while_loop(goes_on: Function, body: Function, carried: Any, fixed: Sequence[Any]) -> Any:
    while goes_on(*carried, *fixed):
        carried = body(*carried, *fixed)
    return carried


# By op: the same in plain Python, and what to do instead.
_OPS: dict[str, tuple[Function, str]] = {
    "cond": (_cond, "Compute both branches, and choose with torch.where"),
    "switch": (_switch, "Compute all branches, and choose with torch.where"),
    "while_loop": (_while_loop, "Run a fixed number of rounds, and mask with torch.where"),
}


class ControlFlow(TorchFunctionMode):
    """Reports such an op in an audited call, and completes it in plain Python.

    The op itself has no right gradient there, as torch.compile is off and cannot prepare it.
    """

    def __init__(self, on_problem: Callable[[str], None]) -> None:
        super().__init__()
        self._on_problem = on_problem

    def __torch_function__(
        self,
        func: Function,
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if not isinstance(func, HigherOrderOperator) or func.name() not in _OPS:
            return func(*args, **kwargs or {})
        plain, remedy = _OPS[func.name()]
        self._on_problem(
            f"torch.{func.name()} reads its condition on the host, and a graph would keep one "
            f"outcome. {remedy}"
        )
        with self:  # For one within a branch.
            return plain(*args)
