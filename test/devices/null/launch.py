"""Run Python with PyTorch's CUDA wheel on the null device."""

import argparse
import contextlib
import fcntl
import importlib.metadata
import importlib.util
import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import stubs

HERE = Path(__file__).resolve().parent
INSIDE = "STEPGRAPH_NULL_CUDNN"


def arguments():
    parser = argparse.ArgumentParser(prog="./dev null-device", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "--values", action="store_true", help="also compute each op's results, on the CPU"
    )
    parser.add_argument("--memory", type=int, default=80_000, metavar="MB", help="the device's")
    parser.add_argument("-m", action="store_true", dest="module", help="SCRIPT names a module")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS")
    return parser.parse_args()


def environment(build):
    """Builds the stubs for the PyTorch that Python would import, unless they are up to date."""
    needs = " ".join(importlib.metadata.requires("torch"))
    cudnn = re.search(r"nvidia-cudnn\S*? ?\(?==(\d+)\.(\d+)\.(\d+)", needs)
    if not cudnn:
        sys.exit("null device: the installed PyTorch is not one of its CUDA wheels")
    library = build / "test/devices/null/libnull-device.so"
    folder = library.parent / f"torch-{importlib.metadata.version('torch')}"
    done = folder / "done"
    inputs = [library, HERE / "stubs.py", stubs.RULES / "properties.cc"]
    with library.open() as lock:  # Tests start side by side.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists() or any(x.stat().st_mtime > done.stat().st_mtime for x in inputs):
            torch = Path(importlib.util.find_spec("torch").origin).parent
            nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
            stubs.build(torch, nvcc.parents[1], library, folder)
            done.touch()

    def before(name, *paths):
        return {name: os.pathsep.join(map(str, filter(None, [*paths, os.environ.get(name)])))}

    # The stubs are preloaded, so that PyTorch's run path cannot lead to NVIDIA's libraries.
    return {
        **os.environ,
        **before("LD_LIBRARY_PATH", folder),
        **before("LD_PRELOAD", library, *sorted(folder.glob("lib*.so*"), reverse=True)),
        **before("PYTHONPATH", build / "python", HERE),
        INSIDE: "{}{:0>2}{:0>2}".format(*cudnn.groups()),
        # A kernel that was compiled here has no code, and must not be kept for a real GPU.
        "USE_KERNEL_CACHE": "0",
        "USE_PYTORCH_KERNEL_CACHE": "0",
        # A few eager ops, such as an outer product by bmm, would go to Triton, which cannot launch.
        "TORCH_DISABLE_NATIVE_JIT": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
    }


def main():
    flags = arguments()
    if not flags.module and not Path(flags.script).is_file():
        sys.exit(f"null device: there is no script {flags.script}")
    if INSIDE not in os.environ:
        os.execve(sys.executable, sys.orig_argv, environment(flags.build.resolve()))

    import null_device
    import null_values
    import torch

    null_device.set_memory(flags.memory)
    torch.backends.cuda.enable_cudnn_sdp(False)  # The stubs have no plan for attention.
    sys.argv = [flags.script, *flags.arguments]
    sys.path[0] = str(Path.cwd() if flags.module else Path(flags.script).resolve().parent)
    with null_values.computed() if flags.values else contextlib.nullcontext():
        if flags.module:
            runpy.run_module(flags.script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(flags.script, run_name="__main__")


if __name__ == "__main__":
    main()
