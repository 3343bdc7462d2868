"""Makes the libraries that one PyTorch wheel loads in place of NVIDIA's.

Each of NVIDIA's file names becomes an empty library that depends on two others: the null device,
and `libwheel.so`, which has a stub for every other function that the wheel may ask for.
"""

import collections
import re
import subprocess
from pathlib import Path

RULES = Path(__file__).resolve().parents[1] / "rules"
NVIDIA_FILE = re.compile(r"lib(cu|nv|nccl)")
NVIDIA_FUNCTION = re.compile(
    r"__cuda|cu[A-Z]|cu(da|blas|dnn|fft|pti|rand|sol|sparse)|nv|p?nccl|_Z\d+n[vc]"
)
WITH_HANDLES = ("cublas", "cudnn", "cusolver", "cusparse")
# The runtime's calls that can succeed without doing anything. Any other that is missing fails.
HARMLESS = re.compile(r"cuda(FuncSet|KernelSet|Host(Un)?[Rr]egister|\w*UserObject|MemcpyToSymbol)")


def output(*command):
    return subprocess.run(list(map(str, command)), check=True, text=True, stdout=-1).stdout


def symbols(library, which):
    lines = output("nm", "--dynamic", which, library).splitlines()
    return {line.split()[-1].partition("@")[0] for line in lines}


def size_queries(folders):
    """By function: the kinds of its integer and pointer parameters, if it answers with a size."""
    queries = {}
    headers = (header for folder in folders for header in sorted(folder.glob("*.h")))
    for header in (h for h in headers if h.name.startswith((*WITH_HANDLES, "nvrtc"))):
        text = re.sub(r"/\*.*?\*/", "", header.read_text("utf-8", "replace"), flags=re.DOTALL)
        for name, listed in re.findall(r"(\w+Sizes?(?:Ext)?)\s*\(([^()]*)\)\s*;", text):
            parameters = [p for p in listed.split(",") if not re.match(r"\s*(float|double) \w", p)]
            answers = (
                re.match(r"\s*(size_t|int)\s*\*\s*\w*(size|work)", p, re.I) for p in parameters
            )
            queries.setdefault(name, [answer and answer[1] for answer in answers])
    return queries


def stub(name, queries):
    if any(kinds := queries.get(name, [])):
        parameters = ", ".join(f"{kind or 'void'}* p{i}" for i, kind in enumerate(kinds))
        body = "".join(f"if (p{i}) *p{i} = 256; " for i, kind in enumerate(kinds) if kind)
        return f"long {name}({parameters}) {{ {body}return 0; }}"
    if name.startswith(WITH_HANDLES):
        return f'long {name}(void* a, void* b) {{ return NullLibraryCall("{name}", a, b); }}'
    if re.match("cuda[A-Z]", name) and not HARMLESS.match(name):
        return f'long {name}(void) {{ return NullMissingCall("{name}"); }}'
    return f"long {name}(void) {{ return 0; }}"


def build(torch, toolkit, null_device, folder):
    """`torch` is the package's folder, and `null_device` the library that Meson built."""
    versions = collections.defaultdict(set, {"libcuda.so.1": set()})  # By file.
    wanted = set()
    for library in (torch / "lib").glob("*.so*"):
        head = output("objdump", "--private-headers", library)
        for file in filter(NVIDIA_FILE.match, re.findall(r"NEEDED\s+(\S+)", head)):
            listed = re.search(rf"required from {re.escape(file)}:\n((?:\s+0x.*\n)+)", head)
            versions[file] |= (
                {line.split()[-1] for line in listed[1].splitlines()} if listed else set()
            )
        wanted |= set(filter(NVIDIA_FUNCTION.match, symbols(library, "--undefined-only")))

    # The wheel's own headers come first. PyTorch looks the functions of these three up by name.
    headers = [*sorted(torch.parent.glob("nvidia/*/include")), toolkit / "include"]
    for header in (f / name for f in headers for name in ("cuda.h", "nvrtc.h", "cudnn_graph.h")):
        text = header.read_text("utf-8", "replace") if header.exists() else ""
        wanted |= set(re.findall(r"\b((?:cu[A-Z]|nvrtc[A-Z]|cudnn[A-Z])\w+)(?=\(|$)", text, re.M))

    folder.mkdir(parents=True, exist_ok=True)
    own = folder / "properties.o"
    includes = [f"-isystem{each}" for each in headers] + [f"-I{RULES / 'include'}"]
    output("c++", "-std=c++20", "-fPIC", "-c", *includes, RULES / "properties.cc", "-o", own)
    defined = symbols(null_device, "--defined-only") | set(
        output("nm", "--defined-only", own).split()
    )
    queries = size_queries(headers)
    source = ["#include <stddef.h>", "int NullLibraryCall(const char*, void*, void*);"]
    source += ["int NullMissingCall(const char*);", *(stub(n, queries) for n in wanted - defined)]
    (folder / "stubs.c").write_text("\n".join(source))
    link = ["c++", "-shared", "-fPIC", "-Wl,--no-as-needed", null_device]
    output(*link, own, "-xc", folder / "stubs.c", "-o", folder / "libwheel.so")

    for file, names in versions.items():
        if not (torch / "lib" / file).exists():
            script = folder / "versions.map"
            script.write_text("".join(f"{name} {{}};\n" for name in names or ["NONE"]))
            flags = f"-Wl,-soname,{file},--version-script={script}"
            output(*link, folder / "libwheel.so", flags, "-o", folder / file)
