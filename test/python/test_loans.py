"""Large gradients lend their memory to a step, which must not change what it computes."""

import functools
import gc
from unittest import mock

import torch
from stepgraph.torch import graphed
from stepgraph.torch._runtime.gradient_buffers import holder_of
from support import DEVICE, OnGpu, on_cuda, out_of_sight
from torch import nn

SIZE = 1 << 20  # The fewest numbers that make a gradient large.


class Gates(nn.Module):
    def __init__(self):
        super().__init__()
        self.gates = nn.ParameterList(torch.rand(SIZE, device=DEVICE) + 1 for _ in range(3))

    def forward(self, x):
        for gate in self.gates:
            x = torch.tanh(x * gate)
        return x.sum()


def inputs(count):
    return [torch.full((SIZE,), 0.1 * (i + 1), device=DEVICE) for i in range(count)]


def fail_captures(*errors):
    """Returns a function that raises the next of these in each capture."""
    waiting = list(errors)

    def fail():
        # An audit only pretends to capture, on the default stream.
        if torch.cuda.current_stream() != outside and waiting:
            raise waiting.pop(0)

    outside = torch.cuda.current_stream()
    return fail


def has_lent(model):
    """Whether the first gate's buffer has given up its memory."""
    (buffer,) = holder_of(model.gates[0])
    return buffer is not None and not buffer.untyped_storage().nbytes()


@on_cuda
class Loans(OnGpu):
    def loans(self, begin, between=lambda model: None, errors=(), **options):
        """Holds a loop whose first capture runs out of memory against the eager one.

        Returns, for each time that the step's Python ran, whether a buffer was lent after `begin`.
        """
        lent = []

        def loop(wrap):
            lent.clear()
            model, total = Gates(), torch.zeros((), device=DEVICE)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            fail, spy = fail_captures(torch.OutOfMemoryError(), *errors), out_of_sight(lent)

            def train(x):
                kept = begin(model, total)
                spy.value.append(has_lent(model))
                model(x).backward()
                fail()
                optimizer.step()
                if kept is not None:
                    total.add_(kept.sum())

            step, gradients = wrap(train, model=model, optimizer=optimizer, **options), []
            for x in inputs(10):
                step(x)
                gradients += [gate.grad.clone() for gate in model.gates]
                between(model)
            return gradients, total, model.state_dict()

        self.assert_equals_eager(loop, replays=0 if errors else 2)
        return lent

    def test_dropped_gradients_are_lent_to_eager_steps_and_to_a_capture_that_needs_them(self):
        # The first step has no buffers yet. The capture that fails is followed by an eager step.
        lent = self.loans(lambda model, total: model.zero_grad())
        self.assertEqual(lent, [False, True, True, True, False, True, True])

    def test_so_are_those_that_were_dropped_before_the_call(self):
        lent = self.loans(lambda model, total: None, between=lambda model: model.zero_grad())
        self.assertEqual(lent, [False, True, True, False, True, True])

    def test_gradients_that_the_step_keeps_are_never_lent(self):
        def accumulate(model, total):
            if model.gates[0].grad is not None:
                model.gates[0].grad.mul_(0.5)

        self.assertNotIn(True, self.loans(accumulate, errors=[torch.OutOfMemoryError()]))

    def test_nor_is_one_that_it_still_has_an_alias_of(self):
        def keep(model, total):
            old = model.gates[0].grad
            model.gates[0].grad = None
            return None if old is None else old.detach()

        self.assertNotIn(True, self.loans(keep, errors=[torch.OutOfMemoryError()]))

    def test_a_capture_is_not_lent_a_gradient_that_the_step_reads_before_it_drops_it(self):
        def read_first(model, total):
            if model.gates[0].grad is not None:
                total.add_(model.gates[0].grad.sum())
            model.gates[0].grad = model.gates[1].grad = None

        self.assertEqual(self.loans(read_first)[-1], False)

    def test_the_collector_is_not_taken_for_the_step_dropping_a_gradient(self):
        def leave_in_a_cycle(model, total):
            cycle = [model.gates[0].grad]
            cycle.append(cycle)
            del cycle
            gc.collect()

        self.assertNotIn(True, self.loans(leave_in_a_cycle, errors=[torch.OutOfMemoryError()]))

    def test_a_step_may_assign_to_a_gradients_data(self):
        def loop(clears, wrap):
            model, gradients = Gates(), []

            def backward(x):
                if clears:
                    model.zero_grad()
                model(x).backward()
                model.gates[0].grad.data = model.gates[0].grad.data * 0.5

            step = wrap(backward, model=model)
            for x in inputs(8):
                step(x)
                gradients.append(model.gates[0].grad.clone())
            return gradients

        for clears in (False, True):
            self.assert_equals_eager(functools.partial(loop, clears), replays=3)

    def test_gradients_keep_their_values_when_they_leave_a_pool(self):
        def loop(wrap):
            model, fail = Gates(), fail_captures(torch.OutOfMemoryError())

            def backward(x):
                model.zero_grad()
                model(x).backward()
                fail()

            step = wrap(backward, model=model)
            for x in inputs(9):
                step(x)
            if hasattr(step, "invalidate"):
                address = model.gates[0].grad.data_ptr()
                step.invalidate()
                self.assertNotEqual(model.gates[0].grad.data_ptr(), address)
            return [gate.grad for gate in model.gates]

        self.assert_equals_eager(loop, replays=2)

    def test_a_buffer_that_went_to_the_cpu_with_its_model_is_left_alone(self):
        def loop(wrap):
            model = Gates()
            step = wrap(lambda x: model(x).backward(), model=model)
            for _ in range(2):
                model.zero_grad()
                model.cuda()
                for x in inputs(2):
                    step(x)
                gradient = model.cpu().gates[0].grad.numpy()
            return gradient

        self.assert_equals_eager(loop, replays=0)

    def test_an_interrupt_leaves_no_gradient_without_memory(self):
        model, fail = Gates(), fail_captures(torch.OutOfMemoryError())

        def backward(x):
            model.zero_grad()
            model(x).backward()
            fail()

        def interrupt_the_loan():
            if has_lent(model) and model.gates[0].grad is not None and not interrupted:
                interrupted.append(True)
                raise KeyboardInterrupt

        step, interrupted = graphed(backward, model=model), []
        with (
            mock.patch.object(torch.cuda, "empty_cache", interrupt_the_loan),
            self.assertRaises(KeyboardInterrupt),
        ):
            for x in inputs(8):
                step(x)
        self.assertEqual([gate.grad.abs().sum().item() for gate in model.gates], [0, 0, 0])

    def test_the_step_goes_on_eagerly_if_the_capture_with_a_loan_fails_too(self):
        def clear_if_any(model, total):
            total.add_(model.gates[0].grad is not None)
            model.zero_grad()

        for error in (torch.OutOfMemoryError(), RuntimeError("refused")):
            lent = self.loans(clear_if_any, errors=[error], fall_back=True)
            self.assertEqual(lent[-6:], [True] * 6)

    def test_nothing_is_lent_while_any_graph_may_point_to_it(self):
        model, lent = Gates(), []

        def backward(x):
            model.zero_grad()
            spy.value.append(has_lent(model))
            model(x).backward()

        spy = out_of_sight(lent)
        first, second = (graphed(backward, model=model) for _ in range(2))
        for x in inputs(6):
            first(x)
        lent.clear()
        for x in inputs(3):
            second(x)
        self.assertEqual(lent, [False] * 3)
