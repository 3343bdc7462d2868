"""Installs the build that STEPGRAPH_BUILD names, and builds samples against it as a user would."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
SAMPLES = ROOT / "samples"


def run(*command, **environment):
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, check=False
    )
    if done.returncode != 0:
        raise AssertionError(f"{command}\n{done.stdout}{done.stderr}")
    return done.stdout


class Installed(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        staged = cls.folder / "staged"
        run(
            "meson",
            "install",
            "-C",
            os.environ["STEPGRAPH_BUILD"],
            "--no-rebuild",
            "--destdir",
            staged,
        )
        cls.prefix = next(staged.rglob("include/stepgraph")).parent.parent
        cls.with_cuda = (cls.prefix / "include/stepgraph/cuda").exists()

    def pkg_config(self, *arguments):
        search = f"{next(self.prefix.rglob('pkgconfig'))}:{os.environ.get('PKG_CONFIG_PATH', '')}"
        return run("pkg-config", *arguments, PKG_CONFIG_PATH=search).split()

    def test_with_pkg_config(self):
        program = self.folder / "model"
        flags = self.pkg_config("--cflags", "--libs", "stepgraph-ops")
        run("c++", "-std=c++20", SAMPLES / "model.cc", "-o", program, *flags)
        folders = ":".join(flag[2:] for flag in flags if flag.startswith("-L"))
        self.assertIn("199 replays", run(program, LD_LIBRARY_PATH=folders))
        if self.with_cuda:
            flags = self.pkg_config("--cflags", "--libs", "stepgraph")
            run(
                "nvcc", "-std=c++20", "-cudart=shared", SAMPLES / "solver.cu", "-o", program, *flags
            )
            needs = run("ldd", program)
            self.assertNotIn("cublas", needs)
            self.assertNotIn("dnnl", needs)

    @unittest.skipUnless(shutil.which("cmake"), "needs CMake")
    def test_with_cmake(self):
        build = self.folder / "cmake"
        options = [
            f"-DCMAKE_PREFIX_PATH={self.prefix}",
            f"-DSAMPLES={SAMPLES}",
            f"-DWITH_CUDA={self.with_cuda}",
        ]
        run("cmake", "-S", HERE, "-B", build, "-G", "Ninja", *options)
        run("cmake", "--build", build)
        self.assertIn("199 replays", run(build / "model"))
        self.assertIn("test accuracy", run(build / "own_workload", "train", "bottleneck"))
        if self.with_cuda:
            self.assertIn("libcudart.so", run("ldd", build / "solver"))

    def test_no_installed_header_needs_our_dependencies(self):
        headers = list((self.prefix / "include").rglob("*.*h"))
        self.assertGreater(len(headers), 20)
        for header in headers:
            self.assertNotRegex(
                header.read_text(), r"#include.*(absl/|nlohmann|dnnl|/internal/)", header
            )
