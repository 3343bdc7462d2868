"""Captures one call, and leaves PyTorch usable if that fails."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from .. import _torch_compat as compat
from .._audit import source_location
from .._audit.audit import Audit
from . import shared_gpu
from .memory import Pool
from .pinning import pinning_paused
from .recording import Recording
from .shared_gpu import Gpu

T = TypeVar("T")

_JOIN = (
    "Fork from torch.cuda.current_stream() as it is inside the step, with side.wait_stream(), and "
    "join it again; a stream that was saved outside is another one during a capture"
)
_DEFAULT_STREAM = (
    "Launch every kernel on torch.cuda.current_stream(), in CuPy, Numba and extensions too, and "
    "compute in the step all that gradients flow through. If another thread used the default "
    f"stream, give it one of its own. {_JOIN}"
)
_WAIT = (
    "Look there for a wait for the device, a copy from the host, or a stream that is not joined "
    "before the step returns"
)
_GENERATOR = (
    "This PyTorch cannot save or seed a generator in a capture. For checkpointing, use 2.10 or "
    "later, or preserve_rng_state=False if the block draws no random numbers"
)

_WORKSPACE_GRAPHS = weakref.WeakKeyDictionary[Gpu, torch.cuda.CUDAGraph]()  # Never launched.


def capture(
    gpu: Gpu,
    pool: Pool,
    body: Callable[[Recording], T],
    audit: Audit,
    leaves: contextlib.AbstractContextManager[None],
    unguarded: Callable[[str], None],
) -> T:
    """`body` records its programs. If it raises, nothing has run.

    `leaves` is entered on the capture's stream. `unguarded` hears why the default stream has no
    guard.
    """

    @contextlib.contextmanager
    def guard() -> Iterator[None]:
        # The guard makes other threads' uploads fail, which only foreign kernels justify.
        if audit.calls_foreign_code or threading.active_count() == 1:
            with pinning_paused(), shared_gpu.default_stream_guard(unguarded):
                yield
        else:
            unguarded("other threads were running")
            yield

    with contextlib.ExitStack() as paused:
        if gc.isenabled():  # Collecting an old graph would break the capture.
            paused.callback(gc.enable)
            gc.disable()
        _keep_workspace(gpu)
        recording = Recording(gpu, pool.handle, audit.generators, guard, audit.switches_streams)
        try:
            with recording.open(), leaves:
                return body(recording)
        except BaseException:
            _keep_workspace(gpu)  # A capture that ends well takes the generator out of capture.
            _discard_unfinished_backward()
            for scaler in audit.scalers:
                compat.scaler_states(scaler).clear()  # They are of an update that never ran.
            raise


def _discard_unfinished_backward() -> None:
    """A backward pass that raised leaves its tasks queued, with their tensors, until the next."""
    with torch.inference_mode(False):
        torch.zeros((), device="cpu", requires_grad=True).backward()


def explain(error: RuntimeError, audit: Audit) -> str:
    text = str(error)
    where = source_location.source_of(error) or "the step"
    remedy = _WAIT
    if "not part of the capture" in text:
        remedy = _JOIN
    elif audit.islands and audit.switches_streams:
        remedy = "An island ends a graph, so join every other stream before it"
    elif "legacy stream" in text:
        remedy = _DEFAULT_STREAM
    elif compat.GENERATOR_ERROR in text:
        remedy = _GENERATOR
    elif where in audit.waits_at:
        remedy = "An op there waits for the device. Use another, or move it out of the step"
    cause = text.strip().partition("\n")[0]
    return f"{where}: the capture failed, and nothing ran: {cause}. {remedy}"


# A device's first graph also makes the tensors of its generator, which later captures write to.
@torch.inference_mode(False)
def _keep_workspace(gpu: Gpu) -> None:
    """Make cuBLAS's handle, and put its workspace for the capture stream in a lasting pool.

    PyTorch 2.6 and 2.11 keep a stream's workspace until anyone clears it, as torch.compile does. In
    a lasting pool, its memory stays valid for the graphs that point to it, and keeps no step's pool
    alive. 2.16 keeps no workspace, so there each capture gets one in its own pool. Our graph is
    always replaced, for any version that frees a stream's workspace with one of its graphs.
    """
    with torch.autocast(gpu.device.type, enabled=False):
        x = torch.zeros(2, 2, device=gpu.device)

        def multiply() -> None:
            torch.addmm(x[0], torch.mm(x, x), x)  # By cuBLAS, and by cuBLASLt.

        def record(pool: Any) -> None:
            with (recording := Recording(gpu, pool)).open():
                recording.program(multiply)
            _WORKSPACE_GRAPHS[gpu] = recording.graphs[0]

        multiply()
        if gpu not in _WORKSPACE_GRAPHS:  # The first capture starts the pool.
            record(torch.cuda.graph_pool_handle())
        record(_WORKSPACE_GRAPHS[gpu].pool())
