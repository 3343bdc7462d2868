#!/usr/bin/env python3
"""Pack what a GPU host needs to test and benchmark a build: bundle.py BUILD_DIR FASHION_MNIST_DIR

The host needs CUDA's libraries of the same major version, Python, and C and C++ libraries as new as
this machine's. Every other library travels in the archive. Each program finds them by its own run
path, so that no variable puts them ahead of PyTorch's.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAX_BYTES = 60 << 20  # So that it can travel with a checkout in 64 MiB.
PROGRAMS = ["cli/stepgraph", "test/stepgraph-sim", "test/unit-tests", "test/system/hardware/probes"]
PROGRAMS += ["bench/stepgraph-bench", "test/c_api/two-runtimes"]
PROGRAMS += ["test/compatibility/released-c-api"]
FOLDERS = ["bench/peers", "docs", "samples/python"]
FOLDERS += [f"test/{name}" for name in ("cli", "compatibility", "python", "ranks", "reference")]
FOLDERS += ["test/support", "test/devices/stand_in", "test/system/bundle", "test/system/samples"]
ON_THE_HOST = re.compile(
    r"lib(c|m|mvec|dl|rt|pthread|stdc\+\+|gcc_s|cudart|cublas|cublasLt|curand)\.so|ld-linux"
)


def libraries(program: Path) -> list[Path]:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    paths = map(Path, re.findall(r"=> (/.*) \(0x", listing))
    return [path for path in paths if not ON_THE_HOST.match(path.name)]


def place(binary: Path, folder: Path, bundle: Path) -> None:
    """Copy it without symbols. It looks in lib/, and in cuda/, which `run` fills with links."""
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / binary.name
    # The simulator names kernels by the program's own symbols.
    keep = ["--strip-debug"] * binary.name.endswith("-sim")
    subprocess.run(["strip", *keep, "-o", target, binary], check=True)
    path = ":".join(f"$ORIGIN/{os.path.relpath(bundle / name, folder)}" for name in ("lib", "cuda"))
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", path, target], check=True)


def gather(build: Path, data: Path, bundle: Path) -> None:
    samples = [path for path in build.glob("samples/sample-*") if path.is_file()]
    programs = [build / name for name in PROGRAMS] + samples
    modules = list(build.glob("python/stepgraph/_core*.so"))
    left_out = shutil.ignore_patterns("__pycache__", "*.build")
    shutil.copytree(ROOT / "python/stepgraph", bundle / "python/stepgraph", ignore=left_out)
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, bundle / folder, ignore=left_out)
    for program in programs:
        place(program, bundle / "bin", bundle)
    for module in modules:
        place(module, bundle / "python/stepgraph", bundle)
    for library in {each for user in programs + modules for each in libraries(user)}:
        place(library, bundle / "lib", bundle)
    shutil.copytree(data, bundle / "data/fashion-mnist")
    if (credit := Path("/usr/share/doc/dataset-fashion-mnist/copyright")).exists():
        shutil.copy(credit, bundle / "data/fashion-mnist.copyright")
    shutil.copy(ROOT / "tools/run_bundle.py", bundle / "run")


def main(build: Path, data: Path) -> int:
    if missing := [name for name in PROGRAMS if not (build / name).exists()]:
        sys.exit(f"bundle: {missing[0]} is not built; it needs the CUDA toolkit")
    if not data.is_dir():
        sys.exit(f"bundle: it needs Fashion-MNIST in {data}")
    archive = build / "stepgraph-bundle.tar.xz"
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch, "stepgraph-bundle")
        gather(build, data, bundle)
        # Many programs hold the same kernels, and only this preset looks far enough back to see it.
        with tarfile.open(archive, "w:xz", preset=9) as tar:
            tar.add(bundle, bundle.name)
    size = archive.stat().st_size
    print(f"{archive}: {size / 2**20:.1f} MiB. On the GPU host:")
    print(f"  tar xf {archive.name} && stepgraph-bundle/run RESULTS_FOLDER")
    if size > MAX_BYTES:
        sys.exit(f"bundle: that is over the limit of {MAX_BYTES >> 20} MiB")
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
