"""Adds a remedy that the user can follow to a fault whose line is a library's."""

from .source_location import IN_LIBRARY, IN_OPTIMIZER
from .unsupported import ISLAND, STEP_OUTSIDE

_CALL_OUTSIDE = (
    "That line is a library's. Turn off what it does there, if it has an option for that, or make "
    f"that call outside the graphed function or in {ISLAND}"
)


def with_remedy(problem: str) -> str:
    """`problem` begins with a place as `source_location` gives it."""
    place, _, text = problem.partition(": ")
    if place.endswith(f"{IN_OPTIMIZER})"):
        cause = text.partition(". ")[0]  # The usual remedy would be to edit the optimizer.
        return f"{place}: {cause}. This optimizer cannot be captured. {STEP_OUTSIDE}"
    return f"{problem}. {_CALL_OUTSIDE}" if IN_LIBRARY in place else problem
