"""The report that `timed`, `graphed` and `sweep` give. C++ has made its text and its JSON."""

import html
import json
import os
from typing import Any

from . import _core


class Report:
    """Where the time went, as it stood when asked for. Print it for the table.

    As the last value of a notebook's cell, it shows the page.

    >>> step = stepgraph.timed(sorted)
    >>> step([2, 1])
    [1, 2]
    >>> step.report().to_dict()["totals"]["steps"]
    1

    Raises:
        stepgraph.Error: If a file cannot be written.
    """

    def __init__(self, text: str, document: str) -> None:
        """@private"""
        self._text = text
        self._document = document

    def __repr__(self) -> str:
        return self._text.rstrip("\n")

    def _repr_html_(self) -> str:
        """For a notebook. In a frame, the page's styles and the notebook's do not meet."""
        page = html.escape(_core.to_html(self._document))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:640px;border:0"></iframe>'

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, whose fields docs/timing.md lists."""
        return dict(json.loads(self._document))

    def save_json(self, path: str | os.PathLike[str]) -> None:
        """Write what `compare` and `report` read. A failure leaves any old file as it was."""
        _core.write_file(os.fsencode(path), self._document)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no network. A failure leaves any old file as it was."""
        _core.write_file(os.fsencode(path), _core.to_html(self._document))
