"""What all graphed functions on one GPU share: streams, an order among their calls, and memory."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator

import torch

from ..._core import Error
from .memory import Memory

# The values of cudaStreamNonBlocking, cudaStreamPerThread and cudaStreamCaptureModeRelaxed.
_NON_BLOCKING = 1
_PER_THREAD_STREAM = ctypes.c_void_p(2)
_RELAXED = 2


def is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def is_on_host(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu


@functools.cache
def _runtime() -> ctypes.CDLL:
    """The CUDA runtime, which PyTorch has loaded globally, for calls that it does not offer."""
    return ctypes.CDLL(None)


def own_stream(device: torch.device) -> torch.cuda.Stream:
    """A stream that nobody else has. `torch.cuda.Stream()` hands out the same 32 in turn."""
    handle = ctypes.c_void_p()
    with torch.cuda.device(device):
        if status := _runtime().cudaStreamCreateWithFlags(ctypes.byref(handle), _NON_BLOCKING):
            raise Error(f"cudaStreamCreateWithFlags failed with error {status}")
    return torch.cuda.ExternalStream(handle.value or 0, device)


@contextlib.contextmanager
def _relaxed() -> Iterator[None]:
    mode = ctypes.c_int(_RELAXED)
    _runtime().cudaThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        _runtime().cudaThreadExchangeStreamCaptureMode(ctypes.byref(mode))


@contextlib.contextmanager
def default_stream_guard(on_failure: Callable[[str], None]) -> Iterator[None]:
    """Within a capture: makes work on a default stream fail, where it would run and be left out.

    The guard is a second, empty capture on this thread's default stream. That is a blocking stream,
    so CUDA refuses any use of the legacy stream meanwhile, by any thread.
    """
    cuda = _runtime()
    if status := cuda.cudaStreamBeginCapture(_PER_THREAD_STREAM, _RELAXED):
        cuda.cudaGetLastError()
        on_failure(f"CUDA refused with error {status}")
        yield
        return
    graph, nodes = ctypes.c_void_p(), ctypes.c_size_t()
    try:
        yield
    finally:
        with _relaxed():  # The step's capture is still open, and would refuse these calls.
            if broken := cuda.cudaStreamEndCapture(_PER_THREAD_STREAM, ctypes.byref(graph)):
                cuda.cudaGetLastError()
            else:
                cuda.cudaGraphGetNodes(graph, None, ctypes.byref(nodes))
                cuda.cudaGraphDestroy(graph)
    if broken or nodes.value:
        raise Error("work went to the legacy stream, or to the thread's default stream")


class Gpu:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        # Held for each call, since any call may drop the graphs of any function to make room.
        self.lock = threading.RLock()
        self.memory = Memory(device, self.lock)
        # Used only for captures, so all that PyTorch allocates for it lies in graphs' pools.
        self.capture_stream = own_stream(device)
        self._uploads = own_stream(device)
        self._last_stream: torch.cuda.Stream | None = None

    def stream(self) -> torch.cuda.Stream:
        """The caller's stream, ordered after all graphed calls, whose graphs share memory."""
        stream, last = torch.cuda.current_stream(self.device), self._last_stream
        if last is not None and stream != last:
            stream.wait_stream(last)
        self._last_stream = stream
        return stream

    def upload(self, tensors: list[torch.Tensor], stream: torch.cuda.Stream) -> list[torch.Tensor]:
        """Copy host tensors to the GPU. It waits for the copies, but not for steps in flight."""
        with torch.cuda.stream(self._uploads):
            copies = [
                x.detach().to(self.device, non_blocking=True, copy=True) if is_on_host(x) else x
                for x in tensors
            ]
        self._uploads.synchronize()
        for x, copy in zip(tensors, copies, strict=True):
            if copy is not x:
                copy.record_stream(stream)
        return copies


gpu_of = functools.cache(Gpu)
