#!/usr/bin/env python3
"""Make the reference from the headers and the docstrings: reference.py FOLDER

Doxygen reads the public headers, and pdoc imports the package, which must be on the path. A warning
of either is an error.
"""

import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pdoc
import stepgraph

ROOT = Path(__file__).resolve().parent.parent
INCLUDE_FOLDERS = [*sorted(ROOT.glob("*/include")), ROOT / "engine/cuda/include"]
# These are installed because others include them, and declare nothing public.
INTERNAL = {"cpu_kernel.h", "handle.h", "kernel_times.h", "ledger_details.h", "wall_time.h"}


def quoted(paths: list[Path]) -> str:
    return " ".join(f'"{path}"' for path in paths)


def from_headers(folder: Path) -> None:
    headers = [path for top in INCLUDE_FOLDERS for path in sorted(top.rglob("*.*h"))]
    settings = f"""
        @INCLUDE = docs/reference/Doxyfile
        PROJECT_NUMBER = {stepgraph.__version__}
        INPUT += {quoted([header for header in headers if header.name not in INTERNAL])}
        STRIP_FROM_PATH = {quoted(INCLUDE_FOLDERS)}
        STRIP_FROM_INC_PATH = {quoted(INCLUDE_FOLDERS)}
        OUTPUT_DIRECTORY = {quoted([folder])}
    """
    if subprocess.run(["doxygen", "-"], input=settings, text=True, cwd=ROOT).returncode != 0:
        sys.exit("reference: Doxygen found the faults above")


def from_docstrings(folder: Path) -> None:
    warnings.filterwarnings("error", module="pdoc")
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc("stepgraph", "stepgraph.torch", output_directory=folder)


def main(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    from_headers(folder)
    from_docstrings(folder / "python")
    print(folder / "index.html")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
