"""Work that leaves the step's stream, and nodes of autograd's that remember another one."""

import contextlib
import ctypes
import functools
import sys
import threading
import types
import unittest
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

import stepgraph
import torch
from stepgraph.torch import check, graphed
from stepgraph.torch._torch_compat import PINNING_MODULE
from support import DEVICE, OnGpu, batches, marked_line, mlp, on_cuda, totals, training_step
from torch.nn.utils import prune

RUNTIME = ctypes.CDLL(None)


def extension_zeroes(address, stream):
    """As a kernel of the user's own would, past PyTorch."""
    RUNTIME.cudaMemsetAsync(*map(ctypes.c_void_p, (address, 0, 4, stream)))


@contextlib.contextmanager
def another_thread():
    with ThreadPoolExecutor(1) as executor:
        executor.submit(int).result()
        yield executor


@on_cuda
class OtherStreams(OnGpu):
    def run_often(self, step):
        return [step(torch.ones(1, device=DEVICE)) for _ in range(6)]

    def test_a_kernel_on_a_default_stream_is_refused(self):
        for stream in (0, 2):  # The legacy stream, and the thread's own.
            for company in (contextlib.nullcontext, another_thread):
                step = graphed(lambda x, on=stream: extension_zeroes(x.data_ptr(), on) or x + 1)
                with company(), self.assertRaisesRegex(stepgraph.Error, "current_stream"):
                    self.run_often(step)

    def test_even_if_the_step_never_shows_the_address(self):
        kept = torch.ones(1, device=DEVICE)
        address = kept.data_ptr()
        with another_thread(), self.assertRaisesRegex(stepgraph.Error, "current_stream"):
            self.run_often(graphed(lambda x: (x + 1, extension_zeroes(address, 0))))

    def test_or_launches_where_no_hook_sees_it(self):
        kept = torch.ones(1, device=DEVICE)
        address = kept.data_ptr()
        unseen = functools.partial(ctypes._CFuncPtr.__call__, RUNTIME.cudaMemsetAsync)

        def step(x):
            return x + 1, unseen(*map(ctypes.c_void_p, (address, 0, 4, 0)))

        alone = mock.patch.object(threading, "active_count", lambda: 1)
        with_cupy = mock.patch.dict(sys.modules, cupy=types.ModuleType("cupy"))
        for circumstance in (alone, with_cupy):
            with (
                another_thread(),
                circumstance,
                self.assertRaisesRegex(stepgraph.Error, "current_stream"),
            ):
                self.run_often(graphed(step))

    def test_a_kernel_on_the_current_stream_is_captured(self):
        def step(x):
            y = x + 1
            extension_zeroes(y.data_ptr(), torch.cuda.current_stream().cuda_stream)
            return y

        step = graphed(step)
        self.run_often(step)
        self.assertEqual(totals(step)["replays"], 3)

    def test_another_thread_may_upload_during_a_capture_and_the_report_says_what_that_costs(self):
        with another_thread() as other:

            @graphed(excuse=["other"])  # The step uses it only to time the upload.
            def step(x):
                return x + len(other.submit(lambda: torch.ones(2).cuda()).result())

            self.assertEqual([y.item() for y in self.run_often(step)], [3] * 6)
        self.assertEqual(totals(step)["replays"], 3)
        self.assertIn("did not forbid the default stream", str(step.report()))

    def test_a_loaders_thread_pins_no_batch_while_the_default_stream_is_guarded(self):
        events, pinned = [], []

        class Batch:
            def pin_memory(self):
                events.append("pinned")

        def pin_during_the_capture():
            if torch._C._cuda_isCurrentStreamCapturing():
                pinned.append(other.submit(lambda: PINNING_MODULE.pin_memory(Batch())))
                wait(pinned, timeout=0.1)
                events.append("captured")

        with another_thread() as other:
            self.run_often(graphed(lambda x: (x.data_ptr(), pin_during_the_capture(), x + 1)[2]))
        self.assertEqual(events, ["captured", "pinned"])

    def average_on_the_side(self, origin, **options):
        average, side = torch.zeros(1, device=DEVICE), torch.cuda.Stream()

        @graphed(**options)
        def step(x):
            side.wait_stream(main := origin())
            with torch.cuda.stream(side):
                average.add_(x)
            main.wait_stream(side)
            return x + 1

        return step, average

    def test_a_fork_from_the_current_stream_is_captured(self):
        step, average = self.average_on_the_side(torch.cuda.current_stream)
        self.run_often(step)
        self.assertEqual((average.item(), totals(step)["replays"]), (6, 3))

    def test_the_audit_makes_no_weak_reference_to_a_stream_or_an_event(self):
        """In PyTorch 2.11 it would outlive the object, and using it would crash."""

        def step(x):
            stream, event = torch.cuda.current_stream(), torch.cuda.Event()
            event.record(stream)
            stream.wait_event(event)
            return x * (weakref.getweakrefcount(stream) + weakref.getweakrefcount(event))

        self.assertEqual([y.item() for y in self.run_often(graphed(step))], [0] * 6)

    def test_a_fork_from_a_stream_that_was_saved_outside_is_never_left_out(self):
        for caller in (torch.cuda.current_stream(), torch.cuda.Stream()):
            with another_thread(), torch.cuda.stream(caller):
                step, average = self.average_on_the_side(lambda saved=caller: saved)
                with self.assertRaisesRegex(stepgraph.Error, "saved outside"):
                    self.run_often(step)
                self.assertEqual(average.item(), 3)
                step, average = self.average_on_the_side(lambda saved=caller: saved, fall_back=True)
                self.run_often(step)
                self.assertEqual(average.item(), 6)

    def test_so_is_work_on_that_saved_stream_itself(self):
        count, saved = torch.zeros(1, device=DEVICE), torch.cuda.current_stream()

        def step(x):
            with torch.cuda.stream(saved):
                count.add_(1)  # Blamed.
            return x + 1

        with another_thread(), self.assertRaisesRegex(stepgraph.Error, marked_line()):
            self.run_often(graphed(step))
        self.assertEqual(count.item(), 3)

    def test_no_stream_of_the_users_is_the_one_that_captures(self):
        seen = set()
        self.run_often(graphed(lambda x: seen.add(torch.cuda.current_stream().cuda_stream) or -x))
        self.assertEqual(len(seen), 2)
        self.assertFalse(seen & {torch.cuda.Stream().cuda_stream for _ in range(70)})

    def test_check_is_not_ok_if_a_replay_disagrees(self):
        def hidden(y):
            with torch.utils._python_dispatch._pop_mode_temporarily():
                y.mul_(2)

        report = check(lambda x: (y := x + 1, hidden(y)), [(torch.ones(4, device=DEVICE),)])
        self.assertFalse(report.ok)
        self.assertIn("gave other results", report.warnings[0])


class HeldNodes(OnGpu):
    def assert_trains(self, prepare):
        def loop(wrap):
            model = mlp()
            held = prepare(model)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            train = wrap(training_step(model, optimizer), model=model, optimizer=optimizer)
            losses = [train(x, y) for x, y in batches([8] * 8)]
            del held
            return losses, model.state_dict()

        self.assert_equals_eager(loop, replays=4)

    def test_an_output_from_before_the_wrapping(self):
        self.assert_trains(lambda model: model(batches([2])[0][0]))

    def test_pruning_and_weight_norm(self):
        self.assert_trains(lambda model: prune.l1_unstructured(model[0], "weight", 0.5))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.assert_trains(lambda model: torch.nn.utils.weight_norm(model[0]))

    @unittest.skipUnless(hasattr(torch.Tensor, "grad_dtype"), "needs a newer PyTorch")
    def test_gradients_of_another_dtype(self):
        weight = torch.ones(2, device=DEVICE, dtype=torch.bfloat16, requires_grad=True)
        weight.grad_dtype = torch.float32
        held = weight * 2
        step = graphed(lambda: weight.sum().backward(), optimizer=torch.optim.SGD([weight]))
        for _ in range(8):
            step()
        self.assertEqual((weight.grad.dtype, weight.grad.tolist()), (torch.float32, [8, 8]))
        self.assertEqual((totals(step)["replays"], held.requires_grad), (4, True))

    def test_every_kind_of_hook_is_in_the_graph(self):
        def hook_up(model):
            bias = model[0].bias
            node = torch.autograd.graph.get_gradient_edge(bias).node
            bias.register_hook(lambda gradient: gradient * 2)
            bias.register_post_accumulate_grad_hook(lambda p: p.grad.add_(1) is None or None)
            node.register_prehook(lambda gradients: (gradients[0] * 3,))
            node.register_hook(lambda *_: bias.grad.mul_(0.25) is None or None)
            return node

        self.assert_trains(hook_up)

    def test_the_held_node_is_the_parameters_again_afterwards(self):
        model, fired = mlp(), []
        node = torch.autograd.graph.get_gradient_edge(model[0].bias).node
        step = graphed(lambda x: model(x).sum().backward(), model=model)
        for x, _ in batches([4] * 6):
            step(x)
        node.register_hook(lambda *_: fired.append(True))
        model(x).sum().backward()
        self.assertEqual((fired, totals(step)["replays"]), ([True], 2))
