"""For functions of ours that PyTorch calls in the middle of a user's step."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])


def untraced(hook: F) -> F:
    """In a step that is compiled whole, Dynamo would compile the hook too, and warn of it."""
    return cast(F, torch.compiler.disable(hook))
