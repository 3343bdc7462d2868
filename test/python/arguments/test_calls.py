"""Arguments, keys and results of a graphed function."""

import collections
import dataclasses

import stepgraph
import torch
from stepgraph.torch import graphed
from support import DEVICE, OnGpu, batches, mlp, totals, training_step
from torch import nn


def values(*numbers):
    return torch.tensor(numbers, dtype=torch.float32, device=DEVICE)


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    scale: float


Pair = collections.namedtuple("Pair", "low high")


class Calls(OnGpu):
    def test_large_arguments_and_results_of_several_shapes_stay_apart(self):
        def loop(wrap):
            step = wrap(lambda x, y: (x + y, x.t()))
            results = []
            for rows in [1100, 1024, 1200] * 6:
                x = torch.randn(1024, rows).to(DEVICE).t()
                results += [each[::100, ::100] for each in step(x, x * 2)]
            return results

        self.assert_equals_eager(loop, replays=9)

    def test_each_call_makes_one_update_and_the_last_batch_may_be_short(self):
        def loop(wrap):
            model = mlp(nn.BatchNorm1d(8), nn.Dropout(0.3))
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
            train = wrap(training_step(model, optimizer), model=model, optimizer=optimizer)
            losses = [train(x, y) for x, y in batches([8, 8, 8, 2] * 6)]
            self.assertEqual(model[1].num_batches_tracked.item(), 24)
            return losses, model.state_dict(), [p.grad for p in model.parameters()]

        (train,) = self.assert_equals_eager(loop, exact=True, replays=17)
        self.assertEqual(totals(train)["captures"], 2)
        self.assertEqual(self.printed.getvalue(), "")

    def test_results_stay_valid_across_calls_and_shapes(self):
        double = graphed(lambda x: 2 * x)
        inputs = [values(*[i] * (1 + i % 2)) for i in range(14)]
        torch.testing.assert_close([double(x) for x in inputs], [2 * x for x in inputs])
        self.assertEqual(totals(double)["replays"], 8)

    def test_shape_dtype_strides_and_plain_values_are_all_in_the_key(self):
        square = torch.arange(4.0, device=DEVICE).view(2, 2)
        variants = [
            ((square,), {}),
            ((square.t(),), {}),
            ((square.double(),), {}),
            ((square[:1],), {}),
            ((square[:1].expand(2, 2),), {}),
            ((square, 2), {}),
            ((square, 2.5), {}),
            ((square,), {"mask": square}),
        ]

        def loop(wrap):
            step = wrap(lambda x, n=1, mask=None: x * n if mask is None else x * mask)
            return [step(*args, **kwargs) for _ in range(5) for args, kwargs in variants]

        (step,) = self.assert_equals_eager(loop, exact=True)
        self.assertEqual(totals(step)["captures"], len(variants))

    def test_nested_arguments_and_results(self):
        def step(batch, extra):
            return {
                "pair": Pair(batch.x.min(), batch.x.max() * batch.scale),
                "rest": [extra["b"][0] + 1, None],
            }

        def loop(wrap):
            wrapped = wrap(step)
            results = [wrapped(Batch(values(i, 9), 2.0), {"b": [values(i)]}) for i in range(6)]
            self.assertIsInstance(results[-1]["pair"], Pair)
            return results

        (wrapped,) = self.assert_equals_eager(loop, exact=True)
        self.assertIn("batch.x=float32[2], batch.scale=2.0", str(wrapped.report()))

    def test_the_users_key_selects_a_graph(self):
        class Phase:
            sign = 1

        def sign():
            return Phase.sign

        step = graphed(lambda x: x * sign(), key=sign)
        for Phase.sign in [1, -1] * 6:
            self.assertEqual(step(values(3)).item(), 3 * Phase.sign)
        self.assertEqual(totals(step)["captures"], 2)

    def test_an_argument_that_the_step_changes_is_changed_for_the_caller(self):
        def loop(wrap):
            state = values(0, 0)
            step = wrap(lambda state, x: state.add_(x) * 2)
            return [step(state, values(i).expand(2)) for i in range(7)], state

        self.assert_equals_eager(loop, exact=True)
        self.assert_equals_eager(torch.inference_mode()(loop), exact=True)

    def test_gradients_reach_arguments(self):
        def loop(wrap):
            step = wrap(lambda x: (x * x).sum().backward())
            leaf = values(1, 2).requires_grad_()
            for i in range(6):
                step(leaf * i)
            return leaf.grad

        self.assert_equals_eager(loop, exact=True)

    def test_one_host_buffer_may_be_refilled_at_once(self):
        model = mlp()
        total = values(0)
        step = graphed(lambda x: total.add_(x), model=model)
        buffer = torch.zeros(1, pin_memory=DEVICE == "cuda")
        buffer.pinned = True
        for i in range(100):
            step(buffer.fill_(i))
        self.assertEqual(total.item(), 4950)

    def test_random_draws_are_those_of_the_eager_loop(self):
        def loop(wrap):
            own = torch.Generator(DEVICE).manual_seed(5)

            def draw(x):
                return nn.functional.dropout(x), torch.rand(3, generator=own, device=DEVICE)

            step = wrap(draw)
            draws = [step(torch.ones(64 + i % 2, device=DEVICE)) for i in range(12)]
            self.assertFalse(torch.equal(draws[-1][0], draws[-3][0]))
            torch.manual_seed(3)
            return [*draws, step(torch.ones(64, device=DEVICE))]

        self.assert_equals_eager(loop, exact=True)

    def test_autocast_inside_or_around_the_call(self):
        def loop(wrap, around):
            model = mlp()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
            plain = training_step(model, optimizer)
            # The twin's cache would go stale too.
            cast = torch.autocast(DEVICE, torch.bfloat16, cache_enabled=wrap(len) is not len)
            step = wrap(plain if around else cast(plain), model=model, optimizer=optimizer)
            with cast if around else torch.enable_grad():
                return [step(x, y) for x, y in batches([8] * 10)]

        for around in (False, True):
            steps = self.assert_equals_eager(
                lambda wrap, a=around: loop(wrap, a), exact=True, replays=0
            )
            self.assertEqual(totals(steps[-1])["replays"], 6)

    def test_evaluation_under_inference_mode(self):
        def loop(wrap):
            model = mlp(nn.BatchNorm1d(8)).eval()
            step = wrap(lambda x: model(x.t().contiguous().t()).flatten(), model=model)
            with torch.inference_mode():
                return [step(x) for x, _ in batches([4] * 6)]

        self.assert_equals_eager(loop)

    def test_training_after_a_first_capture_under_inference_mode(self):
        model = mlp()
        predict = graphed(lambda x: model(x), model=model)
        train = graphed(lambda x: model(x).sum().backward(), model=model)
        with torch.inference_mode():
            for x, _ in batches([4] * 5):
                predict(x)
        for x, _ in batches([4] * 6):
            train(x)
        self.assertEqual(totals(train)["replays"], 2)

    def test_a_method_is_graphed_in_the_constructor(self):
        class Trainer:
            @graphed
            def step(self, x):
                return x

        with self.assertRaisesRegex(stepgraph.Error, "In __init__"):
            Trainer().step(values(1))

    def test_the_callers_stream_may_change(self):
        step = graphed(lambda x: x + 1)
        x = values(0)
        streams = [torch.cuda.Stream(), torch.cuda.Stream()]
        for i in range(8):
            with torch.cuda.stream(streams[i % 2]):
                result = step(x)
        self.assertEqual(totals(step)["replays"], 5)
        self.assertEqual(result.item(), 1)

    def test_one_off_shapes_leave_the_cache_to_the_common_one(self):
        step = graphed(lambda x: x.sum(), max_graphs=4)
        for size in [*range(100, 200), *[32] * 20]:
            self.assertEqual(step(torch.ones(size, device=DEVICE)).item(), size)
        self.assertEqual((totals(step)["captures"], totals(step)["replays"]), (1, 17))
        self.assertEqual(self.printed.getvalue().count("x: dimension 0 takes too many values"), 1)

    def test_an_evicted_graph_comes_back(self):
        step = graphed(lambda x: x.sum(), max_graphs=1)
        for size in [2] * 40 + [3] * 40 + [2] * 40:
            self.assertEqual(step(torch.ones(size, device=DEVICE)).item(), size)
        self.assertEqual((totals(step)["captures"], totals(step)["evictions"]), (3, 2))

    def test_what_cannot_be_keyed_or_owned_is_named(self):
        with self.assertRaisesRegex(stepgraph.Error, r"argument extra\[0\] is a object"):
            graphed(lambda x, extra: x)(values(1), [object()])
        with self.assertRaisesRegex(stepgraph.Error, r"result\[1\] is a object"):
            list(map(graphed(lambda x: (-x, object())), [values(1)] * 2))
        lenient = graphed(lambda x, extra: (-x, extra), fall_back=True)
        self.assertEqual([lenient(values(1), len)[0].item() for _ in range(5)], [-1] * 5)
        with self.assertRaisesRegex(stepgraph.Error, "key= returned a Tensor"):
            graphed(lambda x: x, key=lambda x: x)(values(1))
