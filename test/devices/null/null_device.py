"""What the null device was asked to do. A script that runs on it may import this."""

import ctypes
from typing import NamedTuple

import torch

library = ctypes.CDLL(None)
library.NullCalls.restype = library.NullNextMarker.restype = ctypes.c_int64
library.NullTakePeak.restype = ctypes.c_size_t
library.NullLastGraph.restype = ctypes.c_char_p


class Node(NamedTuple):
    name: str
    addresses: list[int]  # The device pointers that were found among its arguments.


def calls(*functions):
    """How often CUDA's functions of these names have been called."""
    return sum(library.NullCalls(function.encode()) for function in functions)


def launches():
    """How many kernels, copies and fills have been queued or recorded."""
    work = ("cudaLaunchKernel", "cuLaunchKernel", "cudaMemcpyAsync", "cudaMemsetAsync")
    return calls(*work, "cublasLtMatmul", "cudnnBackendExecute")


def waits():
    """How often the host has waited for a stream or for the device."""
    return calls("cudaStreamSynchronize", "cudaDeviceSynchronize")


def set_memory(megabytes):
    library.NullSetMemory(ctypes.c_size_t(megabytes << 20))


def take_peak():
    """The most megabytes that were allocated since the last call."""
    return library.NullTakePeak() >> 20


def _last_graph():
    rows = (line.split("\t") for line in library.NullLastGraph().decode().splitlines())
    return [Node(name, [int(word, 16) for word in words]) for name, *words in rows]


def nodes():
    """The nodes of the graph that was replayed last."""
    return [node for node in _last_graph() if node.name != "marker"]


def dangling():
    """The names of the last replay's nodes that point into blocks which PyTorch may reuse."""
    free = []
    for segment in torch.cuda.memory_snapshot():
        start = segment["address"]
        for block in segment["blocks"] if tuple(segment["segment_pool_id"]) == (0, 0) else ():
            free += [range(start, start + block["size"])] * (block["state"] == "inactive")
            start += block["size"]
    return [n.name for n in _last_graph() if any(a in block for a in n.addresses for block in free)]
