"""The tutorial and the docstrings' examples do what they show."""

import doctest
import os
import sys
import tempfile
import unittest
import warnings
from pathlib import Path

import stepgraph
import tutorial
from support import DEVICE, OnGpu


class Docstrings(OnGpu):
    def test_the_examples_run(self):
        parser, runner = doctest.DocTestParser(), doctest.DocTestRunner(verbose=False)
        for module in (stepgraph, stepgraph.torch):
            for name in set(module.__all__) - {"__version__"}:
                text = f"{stepgraph.torch.__doc__}\n{getattr(module, name).__doc__}"
                with self.subTest(name), warnings.catch_warnings():
                    test = parser.get_doctest(text, {}, name, None, 0)
                    self.assertEqual(runner.run(test).failed, 0)
        self.assertGreater(runner.tries, 80)


class Tutorial(unittest.TestCase):
    @unittest.skipIf("null_device" in sys.modules, "the programs that it starts would be outside")
    def test_it_works_as_written(self):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        with tempfile.TemporaryDirectory() as folder:
            variables = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"}
            tutorial.follow("tutorial-pytorch.md", Path(folder), variables, DEVICE)
