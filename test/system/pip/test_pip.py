"""pip builds a wheel from a git URL, and it works away from the checkout."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


class Pip(unittest.TestCase):
    def run_there(self, *command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_a_wheel_from_git(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        source = self.folder / "source"
        shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build*", "test"))
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
            self.run_there("git", "-C", source, *words)
        pip = [sys.executable, "-m", "pip"]
        self.run_there(*pip, "wheel", "--no-build-isolation", f"git+{source.as_uri()}")
        shutil.rmtree(source)

        (wheel,) = self.folder.glob("stepgraph-*.whl")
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

        self.run_there(sys.executable, "-m", "venv", "--without-pip", "fresh")
        python = self.folder / "fresh/bin/python"
        self.run_there(*pip, "--python", python, "install", "--no-index", wheel)
        program = "import stepgraph; step = stepgraph.timed(len); step(''); print(step.report())"
        self.assertIn("1 step on", self.run_there(python, "-c", program))
        self.assertIn("compare", self.run_there(python, "-m", "stepgraph", "--help"))
        (module,) = self.folder.glob("fresh/**/_core*.so")
        self.assertNotRegex(self.run_there("ldd", module), "torch|cuda|dnnl|mpi")
