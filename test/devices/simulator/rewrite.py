#!/usr/bin/env python3
"""Make a .cu file fit for the host compiler: rewrite.py INPUT.cu OUTPUT.cc

It adds the simulator's prelude, and respells the two things that C++ has no syntax for: launches
and dynamic shared memory. Line numbers stay those of the input.
"""

import json
import re
import sys
from pathlib import Path

# Comments and literals come first, so that what they quote is left alone.
QUOTED = r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
LAUNCH = re.compile(rf"{QUOTED}|<<<(?P<configuration>.*?)>>>(?=[\s\\]*\()", re.DOTALL)
SHARED = re.compile(
    r"\bextern\s+(?P<type>(?:\w+\s+)*?__shared__[^;\[]*?)(?P<name>\w+)\s*(?P<sizes>\[\s*\][^;]*);"
)
QUALIFIERS = re.compile(r"\b(?:__shared__|__device__|(?:__align__|alignas)\((?:[^()]|\(.*?\))*\))")
OPENERS = {">": "<", ")": "(", "]": "["}


def start_of_kernel(text: str) -> int:
    """Where the expression that ends `text` begins, as in `ops::Scale<float, 4>` or `table[i]`."""
    at = len(text.rstrip(" \t\r\n\\"))
    while at > 0:
        closer = text[at - 1]
        if closer in OPENERS and not text.endswith("->", 0, at):
            depth, at = 1, at - 1
            while depth and at > 0:
                at -= 1
                depth += (text[at] == closer) - (text[at] == OPENERS[closer])
            if closer == ")":
                return at
        if name := re.search(r"\w+\Z", text[max(0, at - 256) : at]):
            at -= len(name[0])
        if joint := re.search(r"(\s*##\s*|::|\.|->)\Z", text[max(0, at - 16) : at]):
            at -= len(joint[0])
        elif name or text[at - 1] not in ">]":
            return at
    return at


def with_launches_respelled(source: str) -> str:
    done, rest = [], 0
    for found in LAUNCH.finditer(source):
        if found["configuration"] is None:
            continue
        before = source[rest : found.start()]
        start = start_of_kernel(before)
        written = before[start:]
        kernel = " ".join(written.replace("\\\n", " ").split())
        done += [
            before[:start],
            f"::cuda_sim::Chevrons({json.dumps(kernel)}, ",
            f"[&](auto sim_take) -> decltype(sim_take({kernel})) ",
            f"{{ return sim_take({kernel}); }}, ",
            f"[&](auto... sim_values) {{ {written}(sim_values...); }}, ",
            f"::cuda_sim::Configuration({found['configuration']}))",
        ]
        rest = found.end()
    return "".join([*done, source[rest:]])


def respell_shared(found: re.Match[str]) -> str:
    element = QUALIFIERS.sub("", found["type"])
    return f"static {element}(&{found['name']}){found['sizes']} = ::cuda_sim::DynamicShared();"


def respell(source: str) -> str:
    return SHARED.sub(respell_shared, with_launches_respelled(source))


def rewrite(source: str, name: str) -> str:
    line = f"#line 1 {json.dumps(name, ensure_ascii=False)}"
    return f'#include "cuda_sim/prelude.h"\n{line}\n{respell(source)}'


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    target.write_text(rewrite(source.read_text("utf-8"), str(source)), "utf-8")
