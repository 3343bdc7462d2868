#!/usr/bin/env python3
"""Run every linter on the project: lint.py BUILD_DIR [--fix] [FILE...]"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Clang reads CUDA with these, given an empty stand-in for a header that CUDA 13 dropped.
CUDA_FLAGS = ["-x", "cuda", "--cuda-host-only", "-nocudalib", "-Wno-unknown-cuda-version"]


def project_files(*suffixes: str) -> list[Path]:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    paths = (ROOT / name for name in names.split("\0"))
    return [path for path in paths if path.suffix in suffixes and path.is_file()]


def passes(*command: str | Path) -> bool:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout + done.stderr, end="", flush=True)
    return done.returncode == 0


def preprocessor_flags(build: Path) -> dict[Path, list[str]]:
    """Each compiled source's include paths and definitions, whichever compiler they were for."""
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        kept = []
        for word in shlex.split(entry["command"]):
            if word.startswith("-D"):
                kept.append(word)
            elif word.startswith(("-I", "-isystem")):
                folder = (
                    build / word.removeprefix("-I").removeprefix("-isystem").lstrip("=")
                ).resolve()
                ours = folder.is_relative_to(ROOT) and not folder.is_relative_to(ROOT / ".venv")
                kept.append(f"-I{folder}" if ours else f"-isystem{folder}")
        flags.setdefault((build / entry["file"]).resolve(), kept)
    return flags


def tidy(build: Path, sources: list[Path]) -> bool:
    flags = preprocessor_flags(build)
    # What only the simulator, or only an outside project, compiles is read as the tests are.
    usual = flags[ROOT / "test/support/testing.cc"] + [f"-idirafter{ROOT}/test/cuda_sim/include"]
    nvcc = shutil.which("nvcc")
    with tempfile.TemporaryDirectory() as stand_ins:
        Path(stand_ins, "texture_fetch_functions.h").touch()

        def check(source: Path) -> bool:
            extra = ["-fopenmp-simd", f"-idirafter{gcc_headers}"]
            if source.suffix == ".cu":
                extra = [
                    *CUDA_FLAGS,
                    f"--cuda-path={toolkit}",
                    f"-I{stand_ins}",
                    f"-isystem{toolkit}/include/cccl",
                ]
            return passes(
                "clang-tidy",
                "--quiet",
                source,
                "--",
                "-std=c++20",
                *flags.get(source, usual),
                *extra,
            )

        if nvcc is None:
            print("lint: there is no CUDA toolkit, so clang-tidy skips what needs it")
            sources = [source for source in sources if source in flags]
        toolkit = Path(nvcc or "nvcc").resolve().parent.parent
        # For omp.h and the sanitizers' headers, which the packaged clang-tidy lacks.
        gcc_headers = subprocess.getoutput("g++ -print-file-name=include")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return all(list(pool.map(check, sources)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--fix", action="store_true", help="reformat first")
    parser.add_argument("files", type=Path, nargs="*", help="give only these to clang-tidy")
    arguments = parser.parse_intermixed_args()

    cpp = project_files(".cc", ".h", ".cu", ".cuh")
    python = project_files(".py", ".pyi")
    typed = [path for path in python if not path.is_relative_to(ROOT / "test")]
    if arguments.fix:
        passes("clang-format", "-i", *cpp)
        passes("ruff", "check", "--fix-only", *python)
        passes("ruff", "format", *python)
    sources = [path.resolve() for path in arguments.files] or project_files(".cc", ".cu")
    results = {
        "clang-format": passes("clang-format", "--dry-run", "--Werror", *cpp),
        "ruff": passes("ruff", "check", *python) & passes("ruff", "format", "--diff", *python),
        "mypy": passes("mypy", *typed),
        "clang-tidy": tidy(arguments.build.resolve(), sources),
    }
    for name, passed in results.items():
        print(f"{name}: {'clean' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
