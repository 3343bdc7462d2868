"""The package installs from a wheel, an sdist and a git URL, and works away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


class Pip(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.source = self.folder / "source"
        shutil.copytree(ROOT, self.source, ignore=shutil.ignore_patterns(".*", "build*", "test"))
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
            self.run_there("git", "-C", self.source, *words)

    def run_there(self, *command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment["CXXFLAGS"] = "-O0"  # These builds need only work.
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def install_and_use(self, *what):
        """Returns the libraries that the module loads."""
        self.run_there(sys.executable, "-m", "venv", "--without-pip", "fresh")
        python = self.folder / "fresh/bin/python"
        self.run_there(sys.executable, "-m", "pip", "--python", python, "install", *what)
        shutil.rmtree(self.source)
        program = "import stepgraph; step = stepgraph.timed(len); step(''); print(step.report())"
        self.assertIn("1 step on", self.run_there(python, "-c", program))
        self.assertIn("compare", self.run_there(python, "-m", "stepgraph", "--help"))
        (module,) = self.folder.glob("fresh/**/_core*.so")
        libraries = self.run_there("ldd", module)
        self.assertNotRegex(libraries, "torch|cuda|dnnl|mpi")
        return libraries

    def test_from_git(self):
        self.install_and_use(f"git+{self.source.as_uri()}")

    @unittest.skipUnless(shutil.which("dpkg-query"), "the wheels are made on Debian or Ubuntu")
    def test_a_wheel_from_the_sdist_needs_nothing(self):
        self.run_there(sys.executable, self.source / "tools/wheels.py", "dist", sys.executable)
        self.assertEqual(len(list(self.folder.glob("dist/stepgraph-*.tar.gz"))), 1)
        (wheel,) = self.folder.glob("dist/stepgraph-*manylinux*.whl")
        names = zipfile.ZipFile(wheel).namelist()
        packaged = {name for name in names if name.endswith((".py", ".pyi", ".typed"))}
        wanted = (ROOT / "python").glob("stepgraph/**/*.*")
        self.assertEqual(
            packaged,
            {
                str(p.relative_to(ROOT / "python"))
                for p in wanted
                if p.suffix not in (".build", ".pyc")
            },
        )
        self.assertTrue(all(name.startswith("stepgraph") for name in names), names)
        self.assertIn("stepgraph/third_party/abseil.txt", names)

        libraries = self.install_and_use("--no-index", "--find-links", "dist", "stepgraph")
        abseil = re.findall(r"libabsl\S* => (\S+)", libraries)
        self.assertTrue(abseil)
        self.assertEqual([path for path in abseil if "stepgraph.libs" not in path], [])
