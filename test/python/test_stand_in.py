"""The stand-in must offer no more than the real classes, and catch what a GPU would."""

import gc
import inspect
import unittest

import cuda_stand_in
import torch


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


class Signatures(unittest.TestCase):
    def assert_matches(self, ours, real):
        try:
            theirs = parameters(real)
        except ValueError:  # It is written in C++.
            return
        if theirs[:1] != ["args"]:
            self.assertEqual(parameters(ours), theirs[: len(parameters(ours))], ours)

    def test_each_function_and_method_takes_what_the_real_one_does(self):
        for ours in cuda_stand_in.REPLACED:
            real = getattr(torch.cuda, ours.__name__)
            if not inspect.isclass(ours):
                self.assert_matches(ours, real)
                continue
            self.assert_matches(ours.__init__, real.__new__)
            for name, method in inspect.getmembers(ours, inspect.isfunction):
                if not name.startswith("_") and (hasattr(real, name) or "generator" not in name):
                    self.assert_matches(method, getattr(real, name))


class PlantedFaults(unittest.TestCase):
    def setUp(self):
        installed = cuda_stand_in.installed()
        installed.__enter__()
        self.addCleanup(installed.__exit__, None, None, None)
        gc.disable()
        self.addCleanup(gc.enable)

    def capture(self, body, pool=None):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(pool, "thread_local")
            try:
                return graph, body()
            finally:
                graph.capture_end()

    def test_a_capture_runs_nothing_and_freezes_numbers(self):
        x, step = torch.zeros(1), [1]
        graph, _ = self.capture(lambda: x.add_(step[0]))
        self.assertEqual(x.item(), 0)
        step[0] = 100
        graph.replay()
        graph.replay()
        self.assertEqual(x.item(), 2)

    def test_a_replay_spoils_what_was_not_owned_when_its_capture_ended(self):
        x = torch.ones(1)
        first, kept = self.capture(lambda: [x * 2, x * 4])
        address = kept[1].data_ptr()
        unowned = torch._C._construct_storage_from_data_pointer(address, x.device, 4)
        kept[1] = torch.empty(0).set_(unowned)
        second, later = self.capture(lambda: x * 3, first.pool())
        first.replay()
        self.assertEqual([each.item() for each in kept], [2, 4])
        second.replay()
        self.assertEqual((kept[0].item(), later.item()), (2, 3))
        self.assertTrue(kept[1].isnan())
        first.replay()
        self.assertTrue(later.isnan())

    def test_what_is_written_to_a_fresh_allocation_is_there_in_a_replay(self):
        graph, (fed, result) = self.capture(lambda: (fed := torch.empty(1), fed + 1))
        fed.fill_(5)
        graph.replay()
        self.assertEqual(result.item(), 6)

    def test_a_read_breaks_the_capture(self):
        with self.assertRaisesRegex(RuntimeError, "during capture"):
            self.capture(lambda: torch.ones(1).item())
        self.assertTrue(cuda_stand_in.device.generator_stuck)
        self.capture(lambda: torch.ones(1))

    def test_a_freed_tensor_is_not_replayed(self):
        held = [torch.ones(1)]
        graph, _ = self.capture(lambda: held[0] * 2)
        held.clear()
        with self.assertRaisesRegex(RuntimeError, "freed"):
            graph.replay()
