"""The reference cases that the C++ program is held to can be made again from this repository."""

import importlib
import json
import sys
import unittest
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file
from support import on_stand_in

REFERENCE = Path(__file__).resolve().parents[1] / "reference"


@on_stand_in
class References(unittest.TestCase):
    def test_pytorch_still_gives_what_is_stored(self):
        with mock.patch.object(sys, "path", [str(REFERENCE), *sys.path]):
            make = importlib.import_module("make")
        cases = sorted(REFERENCE.glob("*/expected.json"))
        self.assertGreaterEqual(len(cases), 8)
        for expected in cases:
            with self.subTest(expected.parent.name):
                losses, final = make.train(expected.parent)
                stored = json.loads(expected.read_text())["losses"]
                torch.testing.assert_close(losses, stored, rtol=1e-9, atol=0)
                torch.testing.assert_close(final, load_file(expected.parent / "final.safetensors"))
