"""Everything in an unpacked bundle can start on this host."""

import importlib.machinery
import os
import subprocess
import sys
import unittest
from pathlib import Path

BUNDLE = Path(__file__).resolve().parents[3]


class Start(unittest.TestCase):
    def test_every_program_finds_its_libraries_and_their_symbols(self):
        programs = sorted((BUNDLE / "bin").iterdir())
        self.assertGreater(len(programs), 10)
        for program in programs:
            with self.subTest(program.name):
                linked = subprocess.run(
                    ["ldd", "-r", program], capture_output=True, text=True, check=True
                )
                self.assertNotRegex(linked.stdout + linked.stderr, "not found|undefined symbol")

    def test_the_programs_answer(self):
        for name in ("stepgraph", "stepgraph-sim", "stepgraph-bench", "unit-tests", "probes"):
            with self.subTest(name):
                command = [BUNDLE / "bin" / name, "--help"]
                done = subprocess.run(command, capture_output=True, text=True, check=False)
                self.assertEqual(done.returncode, 0, done.stderr)
                self.assertTrue(done.stdout)

    def test_the_package_imports_beside_pytorch_in_either_order(self):
        modules = [path.name for path in BUNDLE.glob("python/stepgraph/_core*.so")]
        self.assertIn(
            "_core" + importlib.machinery.EXTENSION_SUFFIXES[0],
            modules,
            "the bundle was made for another Python. Name this one's version to ./dev bundle",
        )
        for imports in ("stepgraph.torch, torch", "torch, stepgraph.torch"):
            program = f"import {imports}; print(stepgraph.__file__, torch.__version__)"
            printed = subprocess.check_output([sys.executable, "-B", "-c", program], text=True)
            print(printed, end="")
            self.assertTrue(printed.startswith(str(BUNDLE) + os.sep))
