"""A strict stand-in for torch.cuda's graphs, streams and events, on CPU tensors.

A capture records ATen calls, and then takes back all that they did. A replay runs no Python of the
step's, spoils all memory of its pool that a real graph might have used, and completes only when
waited for. The clock is virtual.
"""

import contextlib
import gc
import itertools
import types
import weakref
from unittest import mock

import torch
from stepgraph.torch._audit.op_recorder import OpRecorder, tensors_in
from stepgraph.torch._runtime import capture, shared_gpu
from stepgraph.torch._torch_compat import DispatchMode
from stepgraph.torch._undo import Undo

REPLAY_MS = 2.0
ALLOCATIONS = ("empty", "new_empty")  # These ops launch nothing.


class Device:
    """All of the stand-in's state."""

    def __init__(self):
        self.default = self.current = Stream()
        self.capture = self.router = None
        self.generator_stuck = False
        self.pool_ids = itertools.count(1)
        self.used_pools, self.broken_pools = set(), set()
        self.seed = (
            None  # Like the generator's tensors: the first graph makes it, captures write it.
        )
        self.graphs = weakref.WeakSet()
        self.now_ms = 0.0
        self.recorded = self.completed = 0
        self.replays = self.waits = 0
        self.last_stream = {}  # By pool: where it was last used, and that stream's count then.
        self.calls = []  # To NVTX and the profiler.

    def forbid_in_capture(self, what):
        if self.capture is not None:
            self.capture.broken = True
            raise RuntimeError(f"CUDA error: {what} is not permitted when stream is capturing")


device = None


class Stream:
    def __init__(self, device=None):
        self.count = 0
        self.follows = {}  # By stream: how many of its replays this one has waited for.

    __hash__ = object.__hash__

    def __ne__(self, other):
        return other is not None and other is not self  # As in PyTorch 2.6.

    def wait_stream(self, stream):
        device.forbid_in_capture("waiting for another stream")
        for other, count in [*stream.follows.items(), (stream, stream.count)]:
            self.follows[other] = max(count, self.follows.get(other, 0))

    def synchronize(self):
        device.forbid_in_capture("synchronize")


class Event:
    def __init__(self, enable_timing=False):
        self.timing = enable_timing
        self.number = None

    def record(self, stream=None):
        device.forbid_in_capture("timing")
        device.recorded += 1
        self.number, self.at_ms = device.recorded, device.now_ms

    def query(self):
        device.forbid_in_capture("query")
        return self.number is None or self.number <= device.completed

    def synchronize(self):
        device.waits += not self.query()
        device.completed = max(device.completed, self.number or 0)

    def elapsed_time(self, end_event):
        for event in (self, end_event):
            if not event.timing or event.number is None or not event.query():
                raise RuntimeError("both events must time, and have completed")
        return end_event.at_ms - self.at_ms


class Router(DispatchMode):
    """Hands each op to the open capture. It lasts for as long as the capture's stream is current.

    A mode for each capture would not do, as autograd undoes a change of mode within a node.
    """

    def __init__(self):
        super().__init__()
        self.made = []

    def end(self):
        """Until now, a later capture may have computed with what an earlier one made."""
        self.__exit__(None, None, None)
        for storage in self.made:
            storage.fill_(255)
        self.made.clear()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if device.capture is None:
            return func(*args, **kwargs or {})
        recorder = device.capture.recorder
        recorded = len(recorder.ops)
        result = recorder.__torch_dispatch__(func, types, args, kwargs)
        blocks = {block for op in recorder.ops[recorded:] for _, block in op.made}
        fresh = (x for x in tensors_in(result) if getattr(recorder.view(x), "block", 0) in blocks)
        made = [x.untyped_storage() for x in fresh if x.is_cpu]
        self.made += made
        device.capture.memory += made
        if func.__name__.startswith(ALLOCATIONS):
            del recorder.ops[recorded:]
            result.zero_()  # The capture computes with it, and may take it for indices.
        return result


def _pools():
    """By pool: all that its captures have allocated, which stays until its last graph goes."""
    graphs = [*device.graphs, *[device.capture] * (device.capture is not None)]
    return {graph.pool_id: graph.memory for graph in graphs}


def _is_owned(storage):
    """Whether a tensor uses it, so that PyTorch's allocator would not hand it out again."""
    return torch._C._storage_Use_Count(storage._cdata) > 1


class CUDAGraph:
    def __init__(self):
        self.recorded = None
        self.generators = []

    def register_generator_state(self, generator):
        self.generators.append(generator)

    def capture_begin(self, pool=None, capture_error_mode="global"):
        assert device.capture is None and self.recorded is None
        assert device.current is not device.default, "the default stream cannot be captured"
        assert capture_error_mode == "thread_local", "another thread could break this capture"
        assert not gc.isenabled(), "collecting a graph would break this capture"
        alive = {graph.pool_id for graph in device.graphs}
        assert pool in alive or pool not in device.used_pools, "the pool went with its last graph"
        assert pool not in device.broken_pools, "the pool is still marked as recording"
        device.seed = device.seed if alive else torch.zeros(1)
        device.seed.fill_(0)
        self.pool_id = pool or graph_pool_handle()
        device.used_pools.add(self.pool_id)
        self.stream, self.broken, self.undo = device.current, False, Undo()
        self.states = [(g, g.get_state()) for g in (torch.default_generator, *self.generators)]
        self.recorder = OpRecorder(observer=self._observe)
        self.recorder.before_write = self.undo.save
        self.memory = _pools().get(self.pool_id, [])
        if device.router is None:
            device.router = Router().__enter__()
        device.capture, device.generator_stuck = self, True

    def _observe(self, func, args, kwargs):
        name = func.overloadpacket.__name__
        if name in ("_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2"):
            device.forbid_in_capture(name)
        if (own := kwargs.get("generator")) is not None and not self.generators:
            if torch.__version__ < "2.16":
                raise RuntimeError("a generator that is not in capture mode was used")
            self.states.insert(0, (own, own.get_state()))

    def capture_end(self):
        assert device.capture is self and device.current is self.stream
        recorded, self.recorder = self.recorder, None
        recorded.observer = recorded.before_write = device.capture = None
        self.undo.restore()
        self.undo = None
        self.safe = {id(x) for x in self.memory if _is_owned(x)}
        for generator, state in self.states:
            generator.set_state(state)
        if self.broken:
            device.broken_pools.add(self.pool_id)
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )
        assert recorded.ops, "the graph is empty"
        self.recorded, device.generator_stuck = recorded, False
        device.graphs.add(self)

    def replay(self):
        device.forbid_in_capture("a replay")
        stream = device.current
        last, count = device.last_stream.get(self.pool_id, (stream, 0))
        assert last is stream or stream.follows.get(last, 0) >= count, "a pool's graphs overlap"
        stream.count += 1
        device.last_stream[self.pool_id] = (stream, stream.count)
        self.recorded.replay()
        for storage in self.memory:
            if id(storage) not in self.safe:
                storage.fill_(255)
        device.now_ms += REPLAY_MS
        device.replays += 1

    def pool(self):
        assert self.recorded is not None
        return self.pool_id

    def reset(self):
        device.forbid_in_capture("destroying a graph")
        device.graphs.discard(self)
        self.recorded, self.memory = None, []


@contextlib.contextmanager
def stream(stream):
    before, device.current, router = device.current, stream, device.router
    try:
        yield
    finally:
        device.current = before
        if device.router is not router:
            device.router.end()
            device.router = None


def current_stream(device=None):
    return globals()["device"].current


def is_current_stream_capturing():
    return device.capture is not None


def empty_cache():
    device.forbid_in_capture("cudaFree")


def graph_pool_handle():
    return (0, next(device.pool_ids))


def mem_get_info(device=None):
    return (1 << 40, 1 << 40)


def memory_allocated(device=None):
    return 0


def memory_snapshot():
    """Each storage of a pool is a segment of its own."""
    return [
        {
            "segment_pool_id": pool,
            "address": x.data_ptr(),
            "total_size": x.nbytes(),
            "blocks": [
                {"size": x.nbytes(), "state": "active_allocated" if _is_owned(x) else "inactive"}
            ],
        }
        for pool, memory in _pools().items()
        for x in memory
        if x.nbytes()
    ]


def memory_stats(device=None):
    return {"allocated_bytes.all.allocated": 0}


def memory_reserved(device=None):
    return 0


def get_device_properties(device=None):
    return types.SimpleNamespace(name="a stand-in for a GPU", major=0, minor=0)


REPLACED = [
    CUDAGraph,
    Event,
    Stream,
    current_stream,
    empty_cache,
    get_device_properties,
    graph_pool_handle,
    is_current_stream_capturing,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_snapshot,
    memory_stats,
    stream,
]


@contextlib.contextmanager
def _nvtx_range(msg):
    device.calls.append(msg)
    yield


@contextlib.contextmanager
def installed():
    """Patch torch.cuda, so that stepgraph takes the CPU for a GPU. Gives the Device."""
    global device
    device = Device()
    shared_gpu.gpu_of.cache_clear()
    capture._WORKSPACE_GRAPHS.clear()
    profiler = {name: lambda name=name: device.calls.append(name) for name in ("start", "stop")}
    with (
        mock.patch.multiple(torch.cuda, **{each.__name__: each for each in REPLACED}),
        mock.patch.multiple(torch.cuda.profiler, **profiler),
        mock.patch.object(torch.cuda, "get_per_process_memory_fraction", lambda _: 1, create=True),
        mock.patch.multiple(
            torch.cuda.nvtx,
            range=_nvtx_range,
            mark=device.calls.append,
            range_start=device.calls.append,
            range_end=lambda _: device.calls.append("end"),
        ),
        mock.patch.object(torch._C, "_cuda_releasePool", lambda *_: None, create=True),
        mock.patch.object(torch.Tensor, "record_stream", lambda self, stream: None),
        # A test gives a tensor the attribute `pinned` to have it treated as the host's.
        mock.patch.multiple(
            shared_gpu,
            is_gpu=lambda _: True,
            is_on_host=lambda x: hasattr(x, "pinned"),
            own_stream=Stream,
            default_stream_guard=contextlib.nullcontext,
        ),
    ):
        yield device
    assert device.capture is None and not device.generator_stuck, "a capture was left open"
    assert device.current is device.default, "another stream was left current"
