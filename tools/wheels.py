#!/usr/bin/env python3
"""Make the sdist, and from it a manylinux wheel for each Python: wheels.py FOLDER PYTHON...

The sdist holds what git has committed. Each wheel is built from it as a user's pip would, and
auditwheel then copies Abseil in, and names the oldest glibc that the result works with.
"""

import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Their code is in the wheel, and their licences ask that it comes with their notices.
NOTICES = {
    "abseil": ["/usr/share/doc/libabsl-dev/copyright", "/usr/share/common-licenses/Apache-2.0"],
    "nlohmann-json": ["/usr/share/doc/nlohmann-json3-dev/copyright"],
}


def run(module: str, *words: str | Path) -> None:
    command = [sys.executable, "-m", module, *words]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if done.returncode != 0:
        sys.stderr.buffer.write(done.stdout)
        sys.exit(f"wheel: {module} failed")


def make_sdist(scratch: Path) -> Path:
    run("build", "--sdist", "--no-isolation", "--outdir", scratch, ROOT)
    (sdist,) = scratch.glob("*.tar.gz")
    return sdist


def add_notices(wheel: Path) -> None:
    """auditwheel then lists them in the wheel's RECORD."""
    nanobind = importlib.metadata.files("nanobind") or []
    notices = NOTICES | {"nanobind": [str(f.locate()) for f in nanobind if f.name == "LICENSE"]}
    with zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, paths in notices.items():
            text = b"\n".join(Path(path).read_bytes() for path in paths)
            archive.writestr(f"stepgraph/third_party/{name}.txt", text)


def make_wheel(sdist: Path, python: str, scratch: Path) -> Path:
    plain, repaired = scratch / "plain", scratch / "repaired"
    run("pip", "--python", python, "wheel", "--no-deps", "--wheel-dir", plain, sdist)
    (wheel,) = plain.iterdir()
    add_notices(wheel)
    run("auditwheel", "repair", "--strip", "--wheel-dir", repaired, wheel)
    (wheel,) = repaired.iterdir()
    return wheel


def publish(file: Path, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    print(target := Path(shutil.move(file, folder / file.name)), flush=True)
    return target


def main(folder: Path, pythons: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sdist = publish(make_sdist(Path(scratch)), folder)
    for python in pythons:
        with tempfile.TemporaryDirectory() as scratch:
            publish(make_wheel(sdist, python, Path(scratch)), folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
