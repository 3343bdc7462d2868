"""Runs a sample as it is, and with its one line taken out."""

import contextlib
import io
import runpy
from pathlib import Path
from unittest import mock

import stepgraph

SAMPLES = Path(__file__).resolve().parents[3] / "samples/python"


def model_of(name, *arguments):
    argv = mock.patch("sys.argv", [name, *arguments])
    with argv, contextlib.redirect_stdout(io.StringIO()):
        return runpy.run_path(str(SAMPLES / name))["model"]


def eager_model_of(name, *arguments):
    plain = {"graphed_module": lambda module, **options: module, "graphs_of": mock.Mock()}
    with mock.patch.multiple(stepgraph.torch, **plain):
        return model_of(name, *arguments)
