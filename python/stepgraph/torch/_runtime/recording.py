"""Records work as programs: CUDA graphs in one pool, with calls of Python between them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from ..._core import Error
from .. import _torch_compat as compat
from .._audit.op_recorder import tensors_in
from . import shared_gpu
from .shared_gpu import Gpu

T = TypeVar("T")
Memo = dict[object, Any]  # What a call's Python leaves for later in the same call.
RETAINED = "retained"  # In a Memo: whether another backward pass may follow this one.
Guard = Callable[[], contextlib.AbstractContextManager[None]]

# After 2.6, PyTorch's host allocator follows captures, and may still point at one that broke.
_BROKEN_GRAPHS: list[torch.cuda.CUDAGraph] = []


class Program:
    def __init__(self, first: torch.cuda.CUDAGraph) -> None:
        self.first = first
        self.rest: list[tuple[Callable[[Memo], None], torch.cuda.CUDAGraph]] = []

    def replay(self, memo: Memo) -> None:
        self.first.replay()
        for call, graph in self.rest:
            call(memo)
            graph.replay()


class _OnlyCapturedWork(compat.DispatchMode):
    """Refuses an op on a stream that is outside the capture, where it would run now, and once."""

    is_between_graphs = False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        devices = [x.device for x in tensors_in(args, list(kwargs.values()))]
        devices.append(torch.device(kwargs.get("device") or "cpu"))
        launches = isinstance(func, compat.OpOverload) and not func.is_view
        launches = launches and not func.__name__.startswith(("empty", "record_stream"))
        checked = launches and not self.is_between_graphs and any(map(shared_gpu.is_gpu, devices))
        if checked and not torch.cuda.is_current_stream_capturing():
            raise Error(f"{func.__name__} is on a stream that is not part of the capture")
        return func(*args, **kwargs)


class Recording:
    """Each graph may use what the earlier ones have left allocated."""

    def __init__(
        self,
        gpu: Gpu,
        pool: Any,
        generators: Sequence[torch.Generator] = (),
        guard: Guard = contextlib.nullcontext,
        checks_streams: bool = False,
    ) -> None:
        """`guard` is entered within each graph's capture."""
        self.graphs: list[torch.cuda.CUDAGraph] = []
        self._gpu = gpu
        self._pool = pool
        self._generators = generators
        self._guard = guard
        self._checks_streams = checks_streams
        self._streams_checked = _OnlyCapturedWork()  # type: ignore[no-untyped-call]
        self._capturing = contextlib.ExitStack()  # Closing it ends the graph under way.

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """Make the capture's stream the current one. If anything raises, no graph is left."""
        gpu = self._gpu
        # Beginning a capture resets the generator's tensors, which replays in flight are reading.
        stream = torch.cuda.current_stream(gpu.device)
        gpu.capture_stream.wait_stream(stream)
        try:
            with torch.cuda.stream(gpu.capture_stream):
                try:
                    yield
                except BaseException:
                    with contextlib.suppress(RuntimeError):
                        self._capturing.close()
                    while self.graphs:  # The traceback would keep them, and so their pool.
                        self.graphs.pop().reset()
                    raise
        finally:
            stream.wait_stream(gpu.capture_stream)

    def program(self, body: Callable[[], T]) -> tuple[Program, T]:
        self._program = Program(self._begin())
        with self._streams_checked if self._checks_streams else contextlib.nullcontext():
            result = body()
        self._capturing.close()
        return self._program, result

    def split(self, call: Callable[[Memo], None]) -> None:
        """Within a program's body: replays make this call here, between two graphs."""
        self.launch_something()
        self._streams_checked.is_between_graphs = True
        self._capturing.close()
        self._program.rest.append((call, self._begin()))
        self._streams_checked.is_between_graphs = False
        self.launch_something()

    def launch_something(self) -> None:
        """For a graph that may have no other work, of which PyTorch would warn."""
        torch.ones((), device=self._gpu.device)

    def _begin(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        if compat.BEFORE_2_16:  # 2.16 finds the generators itself, and warns if it is told of them.
            for generator in self._generators:
                graph.register_generator_state(generator)
        graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
        self.graphs.append(graph)
        self._capturing.push(self._end)
        self._capturing.enter_context(self._guard())
        return graph

    def _end(self, earlier_error: object, *_: object) -> None:
        try:
            self.graphs[-1].capture_end()
        except RuntimeError:
            compat.release_pool(self._gpu.device, self._pool)
            self.graphs[-1].reset()
            _BROKEN_GRAPHS.append(self.graphs.pop())
            if earlier_error is None:
                raise
