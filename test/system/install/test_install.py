"""Installs the build that STEPGRAPH_BUILD names, and builds samples against it as a user would."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import tutorial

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

    @unittest.skipUnless(shutil.which("cmake"), "needs CMake")
    def test_the_tutorial_works_as_written_and_ends_with_the_sample(self):
        folder = self.folder / "tutorial"
        folder.mkdir()
        path = f"{self.prefix}/bin:{os.environ['PATH']}"
        tutorial.follow("tutorial-cpp.md", folder, os.environ | {"PATH": path})
        for name in ("CMakeLists.txt", "launch.h", "train.cu"):
            self.assertEqual((folder / name).read_text(), (SAMPLES / "tutorial" / name).read_text())
        if self.with_cuda:
            run("cmake", "-S", folder, "-B", folder / "gpu", "-G", "Ninja", "-DGPU=ON", PATH=path)
            run("cmake", "--build", folder / "gpu")

    def test_the_cpp_headers_say_in_one_line_that_they_need_cpp20(self):
        for header, alone in (("stepgraph.h", True), ("ops.h", True), ("ranks.h", False)):
            command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{self.prefix}/include", "-xc++"]
            source = f"#include <stepgraph/{header}>"
            done = subprocess.run(
                [*command, "-"], input=source, capture_output=True, text=True, check=False
            )
            errors = re.findall(r"error: .*", done.stderr)
            self.assertIn("need C++20", errors[0])
            self.assertTrue(len(errors) == 1 or not alone, errors)

    def c_library(self):
        if not self.with_cuda:
            self.skipTest("needs CUDA")
        return next(self.prefix.rglob("libstepgraph-c.so"))

    def expect_to_start(self, program):
        """Without a GPU, it must get as far as the library's own word on that."""
        variables = os.environ | {"LD_LIBRARY_PATH": str(self.c_library().parent)}
        done = subprocess.run([program], capture_output=True, text=True, env=variables, check=False)
        self.assertIn(done.returncode, (0, 77), done)
        self.assertRegex(done.stdout + done.stderr, "49 replays|GPU|driver")

    def test_the_c_header_is_pedantic_c99_and_cpp17_beside_a_global_lerp(self):
        self.c_library()
        strict = ["-fsyntax-only", "-pedantic-errors", "-Wall", "-Wextra", "-Werror"]
        strict.append(f"-I{self.prefix}/include")
        source = self.folder / "lerp.c"
        source.write_text(
            "#include <math.h>\n#include <stepgraph/c_api.h>\n"
            "int cudaGetLastError(void);\n"
            "float lerp(float a, float b, float t) { return a + t * (b - a); }\n"
            'int f(void) { return stepgraph_begin(stepgraph_create("f", 0, 0), 1); }\n'
        )
        run("cc", "-std=c99", *strict, source)
        run("c++", "-std=c++17", *strict, "-xc++", source)

        source.write_text(source.read_text().replace("0, 0), 1)", "0, 0), 0.5F)"))
        for compiler in (["cc"], ["c++", "-xc++"]):  # A key with a fraction is refused.
            with self.assertRaisesRegex(AssertionError, "invalid operands"):
                run(*compiler, "-fsyntax-only", f"-I{self.prefix}/include", source, LC_ALL="C")

    def test_the_c_library_exports_only_its_functions_and_needs_little(self):
        library = self.c_library()
        exported = run("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
        header = (self.prefix / "include/stepgraph/c_api.h").read_text()
        declared = re.findall(r"^\w[\w *]* (stepgraph_\w+)\(", header, re.MULTILINE)
        self.assertEqual({name.partition("@")[0] for name in exported}, set(declared))
        dynamic = run("readelf", "-d", library)
        self.assertIn("soname: [libstepgraph-c.so.0]", dynamic)
        self.assertNotRegex(dynamic, "dnnl|mpi|cublas|nccl")

    def test_a_cuda_program_needs_one_link_flag_for_the_c_api(self):
        paths = {"CPATH": f"{self.prefix}/include", "LIBRARY_PATH": str(self.c_library().parent)}
        program = self.folder / "wrapped"
        source = SAMPLES / "wrap_stream_loop/after_c.cu"
        run("nvcc", "-std=c++17", source, "-o", program, "-lcublas", "-lstepgraph-c", **paths)
        self.assertIn("libstepgraph-c.so.0", run("readelf", "-d", program))

    def test_a_c_program_with_pkg_config(self):
        self.c_library()
        flags = self.pkg_config("--cflags", "--libs", "stepgraph-c")
        self.assertNotRegex(" ".join(flags), "absl")
        run("cc", "-std=c99", HERE / "plain_c.c", "-o", self.folder / "plain_c", *flags)
        self.expect_to_start(self.folder / "plain_c")

    @unittest.skipUnless(shutil.which("cmake"), "needs CMake")
    def test_a_c_program_with_cmake(self):
        self.c_library()
        build = self.folder / "cmake-c"
        options = ["-G", "Ninja", f"-DCMAKE_PREFIX_PATH={self.prefix}"]
        run("cmake", "-S", HERE / "c_only", "-B", build, *options)
        run("cmake", "--build", build)
        self.expect_to_start(build / "plain_c")

    def test_no_installed_header_needs_our_dependencies(self):
        headers = list((self.prefix / "include").rglob("*.*h"))
        self.assertGreater(len(headers), 20)
        for header in headers:
            self.assertNotRegex(
                header.read_text(), r"#include.*(absl/|nlohmann|dnnl|/internal/)", header
            )
