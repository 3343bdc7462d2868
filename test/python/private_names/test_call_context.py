"""The private names by which a call learns what it runs under, and what autograd is doing."""

import sys

import torch
from stepgraph.torch import _torch_compat as compat
from support import DEVICE, Quiet, on_stand_in
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode


class BackwardPasses(Quiet):
    def test_each_has_a_number_and_says_whether_it_retains_the_graph(self):
        x, seen = torch.ones(1, requires_grad=True), []
        x.register_hook(
            lambda _: seen.append((compat.backward_pass_number(), compat.backward_retains_graph()))
        )
        x.sum().backward(retain_graph=True)
        x.sum().backward()
        (first, retained), (second, freed) = seen
        self.assertEqual((compat.backward_pass_number(), retained, freed), (-1, True, False))
        self.assertEqual(len({first, second, -1}), 3)

    def test_what_one_is_bound_for(self):
        x, seen = torch.ones(2, device=DEVICE, requires_grad=True), []
        x.register_hook(
            lambda g: seen.append((list(map(id, compat.backward_targets())), compat.is_batched(g)))
        )
        x.sum().backward()
        torch.autograd.grad(x * 2, x, torch.ones_like(x))
        self.assertEqual(seen, [([], False), ([id(x)], False)])
        with self.assertRaisesRegex(RuntimeError, compat.UNUSED_ERROR):
            torch.autograd.grad(x.sum(), x * 2)

    @on_stand_in
    def test_a_batch_of_gradients(self):
        x, seen = torch.ones(2, requires_grad=True), []
        x.register_hook(lambda gradient: seen.append(compat.is_batched(gradient)))
        torch.autograd.grad(x * 2, x, torch.eye(2), is_grads_batched=True)
        self.assertEqual(seen, [True])

    def test_versions(self):
        with torch.inference_mode():
            uncounted = torch.ones(1).add_(1)
        self.assertEqual(compat.versions_of([torch.ones(1).add_(1), uncounted]), [1, 0])

    def test_the_hooks_of_tensors(self):
        x, calls = torch.ones(1, requires_grad=True), []
        table = compat.gradient_hooks_of(y := x * 2)
        self.assertFalse(table)
        y.register_hook(calls.append)
        y.backward()
        self.assertEqual((list(table.values()), len(calls)), ([calls.append], 1))
        self.assertIs(getattr(y, compat.GRADIENT_HOOKS), table)

    def test_the_hooks_of_modules(self):
        layer = nn.ReLU()
        layer.register_full_backward_hook(print)
        layer.register_full_backward_pre_hook(print)
        self.assertEqual([len(getattr(layer, name)) for name in compat.BACKWARD_HOOKS], [1, 1])


class Surroundings(Quiet):
    def test_a_checkpoint(self):
        seen = [compat.hooks_saved_tensors()]
        x = torch.ones(1, requires_grad=True)
        checkpoint(lambda x: seen.append(compat.hooks_saved_tensors()), x, use_reentrant=False)
        with torch.autograd.graph.disable_saved_tensors_hooks("off"):
            seen.append(compat.hooks_saved_tensors())
            with self.assertRaisesRegex(RuntimeError, "off"), torch.autograd.graph.save_on_cpu():
                pass
        self.assertEqual(seen, [False, True, False])

    def test_the_module_that_is_being_called(self):
        layer = nn.Identity()
        layer.forward = lambda: compat.module_calling(sys._getframe(1))
        self.assertEqual([layer(), layer.forward()], [layer, None])
        layer.register_forward_hook(lambda *_: None)
        self.assertIs(layer(), layer)

    def test_transforms(self):
        seen = [compat.is_under_transform()]
        torch.vmap(lambda x: seen.append(compat.is_under_transform()) or x)(torch.ones(1))
        with forward_ad.dual_level():
            seen.append(compat.is_under_transform())
        self.assertEqual(seen, [False, True, True])

    def test_tf32_is_turned_off_however_it_was_turned_on(self):
        matmul = torch.backends.cuda.matmul
        ways = [("allow_tf32", True, False)]
        ways += [("fp32_precision", "tf32", "ieee")] * hasattr(torch.backends.cudnn, "conv")
        for name, on, off in ways:
            setattr(matmul, name, on)
            try:
                with compat.full_precision():
                    self.assertEqual(getattr(matmul, name), off)
                self.assertEqual(getattr(matmul, name), on)
            finally:
                setattr(matmul, name, off)

    def test_dispatch_modes(self):
        before = compat.dispatch_mode_count()
        with FlopCounterMode(display=False):
            self.assertEqual(compat.dispatch_mode_count(), before + 1)

    @on_stand_in
    def test_the_compiler(self):
        def skipped(x):
            compat.set_compiler_callback(callback := compat.set_compiler_callback(None))
            return callback

        self.addCleanup(torch.compiler.reset)
        self.assertFalse(skipped(1))
        torch._dynamo.eval_frame.skip_code(skipped.__code__)
        self.assertTrue(torch.compile(skipped, backend="eager")(1))
