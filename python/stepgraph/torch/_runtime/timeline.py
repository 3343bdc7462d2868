"""Lends PyTorch's events and profiler to the C++ timer."""

import torch

from ... import _core


class Timeline:
    """A `_core.GpuTimeline`. Its events are recorded on `stream`, which each call sets anew."""

    def __init__(self, device: torch.device, stream: torch.cuda.Stream) -> None:
        properties = torch.cuda.get_device_properties(device)
        major, minor = map(int, (torch.version.cuda or "0.0").split(".")[:2])
        self.name: str = properties.name
        self.compute_capability: int = properties.major * 10 + properties.minor
        self.cuda_version = major * 1000 + minor * 10
        self.stream = stream

    def new_event(self) -> object:
        return torch.cuda.Event(enable_timing=True)

    def set_profiling(self, on: bool) -> None:
        # The package may have been built without NVTX, so PyTorch opens the window's range too.
        if on:
            self._range = torch.cuda.nvtx.range_start(_core.WINDOW_RANGE)
            torch.cuda.profiler.start()
        else:
            torch.cuda.profiler.stop()
            torch.cuda.nvtx.range_end(self._range)
