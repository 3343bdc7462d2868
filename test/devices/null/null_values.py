"""Gives the null device's tensors true values.

Its memory is the host's. So after each op has gone through PyTorch's real CUDA code, which computes
nothing, the op's CPU kernel runs on the same addresses. Under capture, a marker node goes into the
graph instead, and the CPU kernel runs whenever a replay reaches it. Nothing of stepgraph's is used.
"""

import contextlib
import ctypes
import struct
import unittest
from unittest import mock

import torch
from null_device import library
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

# An audit follows all Python that a step calls, except stepgraph's own. This is part of the device.
__name__ = "stepgraph.null_values"

aten = torch.ops.aten
CPU = torch.device("cpu")
# These write no values, or only move them to the host, which the device does itself.
NOTHING_TO_COMPUTE = (
    *("empty", "new_empty", "_local_scalar_dense", "record_stream", "set_"),
    *("is_pinned", "_pin_memory", "_unsafe_view", "is_same_size", "_has_compatible_shallow"),
)
_recorded = []  # By a marker's number: what to do when a replay reaches it.
_generators = {}  # The random generators that captures have drawn from.


class NoValues(unittest.SkipTest):
    """The script can run only without --values. A test that meets this is skipped."""


def on_gpu(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.is_cuda]


def host_alias(storage):
    return torch._C._construct_storage_from_data_pointer(storage.data_ptr(), CPU, storage.nbytes())


def on_cpu(value):
    """For a CUDA tensor, a CPU tensor at the same address, which keeps no memory alive."""
    if isinstance(value, torch.device):
        return CPU
    if not isinstance(value, torch.Tensor) or not value.is_cuda:
        return value
    alias = host_alias(value.untyped_storage())
    placed = (value.storage_offset(), value.shape, value.stride())
    with torch.inference_mode(False):
        return torch.empty(0, dtype=value.dtype).set_(alias, *placed)


def position_of(generator):
    """The generator's seed and offset. Under capture, the offset counts from the graph's start."""
    if torch.__version__ < "2.10" and torch._C._cuda_isCurrentStreamCapturing():
        raise NoValues("this PyTorch hides a generator's offset during a capture")
    return struct.unpack("Qq", bytes(generator.get_state().tolist()))


def cpu_arguments(func, args, kwargs):
    """A function that runs the op on the CPU, where a few kernels take other arguments."""
    args, kwargs = tree_map(on_cpu, (list(args), kwargs))
    kwargs |= dict.fromkeys(kwargs.keys() & {"generator", "pin_memory"})
    if func.overloadpacket in (aten._softmax, aten._log_softmax) and args[2]:
        return lambda: func(args[0].float(), args[1], False)
    if func.overloadpacket in (aten._softmax_backward_data, aten._log_softmax_backward_data):
        return lambda: func(*args[:3], args[0].dtype)
    if func.__name__.startswith("_fused_") and isinstance(kwargs.get("lr"), torch.Tensor):
        return lambda: func(*args, **kwargs | {"lr": kwargs["lr"].double()})
    return lambda: func(*args, **kwargs)


@contextlib.contextmanager
def contents_kept(storage):
    """Keeps the values across a resize, since the null device skips device-to-device copies."""
    contents = host_alias(storage).clone() if storage.is_cuda and storage.nbytes() else None
    yield
    if contents is not None and (kept := min(contents.nbytes(), storage.nbytes())):
        host_alias(storage)[:kept].copy_(contents[:kept])


def _resize_storage(storage, size):
    with _disable_current_modes(), contents_kept(storage):
        return torch._C.StorageBase.resize_(storage, size)


class Computation:
    """One op's work on the CPU."""

    def __init__(self, func, args, kwargs, results, draw):
        self.func, self.draw = func, draw
        self.call = cpu_arguments(func, args, kwargs)
        self.results = tree_map(on_cpu, results)

    def __call__(self, starts=None):
        """In a replay, `starts` has the offsets that the generators had before it."""
        with torch.no_grad(), torch._C._DisableAutocast(), torch.random.fork_rng([]):
            if self.draw:
                generator, offset = self.draw
                offset += starts[generator._cdata] if starts else 0
                torch.default_generator.manual_seed(
                    hash((generator.initial_seed(), offset)) % 2**32
                )
            try:
                values = self.call()
            except NotImplementedError:
                raise NoValues(f"{self.func} has no CPU kernel") from None
            for result, value in zip(tree_leaves(self.results), tree_leaves(values), strict=True):
                wanted = isinstance(result, torch.Tensor) and value is not None and value.numel()
                if wanted and result.numel() and result.data_ptr() != value.data_ptr():
                    result.copy_(value.reshape(result.shape))


class Values(TorchDispatchMode):
    supports_higher_order_operators = True  # So that they arrive here, and raise NoValues.

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if isinstance(func, torch._ops.HigherOrderOperator):
            raise NoValues(f"{func} takes functions")
        kwargs = kwargs or {}
        inputs = on_gpu((args, kwargs))
        device = torch.device(kwargs.get("device") or CPU)
        only_a_view = func.is_view or torch.Tag.inplace_view in func.tags
        if not inputs and device.type != "cuda":
            return func(*args, **kwargs)
        if torch.is_inference_mode_enabled():  # Composite ops arrive whole then.
            with self:
                if (results := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return results
        if func.__name__.startswith("resize_"):
            with contents_kept(args[0].untyped_storage()):
                return func(*args, **kwargs)
        if custom := torch._library.custom_ops.OPDEFS.get(func.name()):  # Its body calls ops.
            with self:
                return custom._init_fn(*args, **kwargs)
        if only_a_view or func.namespace != "aten" or func.__name__.startswith(NOTHING_TO_COMPUTE):
            return func(*args, **kwargs)
        if self.shape_or_result_is_read(func, args):
            torch.cuda.current_stream().synchronize()  # As its CUDA code would.
            results = cpu_arguments(func, args, kwargs)()
            return tree_map(lambda x: x.cuda() if torch.is_tensor(x) else x, results)

        draw = None
        if torch.Tag.nondeterministic_seeded in func.tags:
            generator = kwargs.get("generator") or torch.cuda.default_generators[0]
            draw = (generator, position_of(generator)[1])
        results = func(*args, **kwargs)
        computation = Computation(func, args, kwargs, results, draw)
        if not torch._C._cuda_isCurrentStreamCapturing():
            computation()
            return results
        addresses = [x.data_ptr() for x in inputs + on_gpu(results)]
        stream = ctypes.c_void_p(torch._C._cuda_getCurrentRawStream(0))
        array = (ctypes.c_void_p * len(addresses))(*addresses)
        library.NullMark(stream, ctypes.c_int64(len(_recorded)), array, ctypes.c_size_t(len(array)))
        _recorded.append(computation)
        _generators.update({draw[0]._cdata: draw[0]} if draw else {})
        return results

    @staticmethod
    def shape_or_result_is_read(func, args):
        if func.overloadpacket is aten.index:
            return any(index is not None and index.dtype == torch.bool for index in args[1])
        return bool(
            {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(func.tags)
        )


def _refuse_branches_and_loops():
    """PyTorch 2.6 does not show these ops to `Values`, so they raise NoValues by themselves."""
    for op in (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop):
        op.dispatch = mock.Mock(side_effect=NoValues(f"{op} takes functions"))


def _replay_with_values(replay):
    def replay_and_compute(graph):
        with _disable_current_modes():
            starts = {key: position_of(generator)[1] for key, generator in _generators.items()}
            replay(graph)
            for number in iter(library.NullNextMarker, -1):
                _recorded[number](starts)

    return replay_and_compute


@contextlib.contextmanager
def computed():
    """cuDNN and the fused attention kernels are off meanwhile, as the CPU has no such kernels."""
    if torch.__version__ < "2.7":
        _refuse_branches_and_loops()
    formatter = torch._tensor_str._Formatter
    replay = _replay_with_values(torch.cuda.CUDAGraph.replay)
    with (
        torch.backends.cudnn.flags(enabled=False),
        sdpa_kernel(SDPBackend.MATH),
        mock.patch.object(torch.cuda.CUDAGraph, "replay", replay),
        mock.patch.object(torch.UntypedStorage, "resize_", _resize_storage),
        # Printing turns all modes off, so its sums and counts are made on the CPU.
        mock.patch.object(torch._tensor_str, "_Formatter", lambda x: formatter(on_cpu(x))),
        Values(),
    ):
        library.NullKeepValues(True)
        try:
            yield
        finally:
            library.NullKeepValues(False)
