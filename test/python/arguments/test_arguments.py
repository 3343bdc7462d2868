"""Arguments in the forms that people pass, and all that a step may do to them."""

import collections
import dataclasses
import io
import random
import types
import warnings

import numpy
import stepgraph
import torch
from stepgraph.torch import check, graphed
from support import DEVICE, OnGpu, marked_line, mlp, totals
from torch import nn
from torch.utils import _pytree
from wrapping import checked, imported


def noise(*shape):
    return torch.randn(shape).to(DEVICE)


@dataclasses.dataclass
class Pixels:
    x: torch.Tensor
    top: dataclasses.InitVar[float]
    mean: torch.Tensor = dataclasses.field(init=False)

    def __post_init__(self, top):
        self.x = self.x / top
        self.mean = self.x.mean()
        self.positive, self.scale = self.x > 0, top


@dataclasses.dataclass(frozen=True, slots=True)
class Halved:
    x: torch.Tensor

    def __post_init__(self):
        object.__setattr__(self, "x", self.x / 2)


class Doubled(collections.namedtuple("Doubled", "x")):
    def __new__(cls, x):
        return super().__new__(cls, 2 * x)


class Weighted:
    def __init__(self, x, options):
        self.x, self.options = x, options


_pytree.register_pytree_node(
    Weighted, lambda w: ([w.x], w.options), lambda children, options: Weighted(*children, options)
)


class Case(OnGpu):
    def assert_right(self, loop, replays=3, **options):
        """The loop gives the eager results when it is graphed, and `check` finds no fault."""
        steps = self.assert_equals_eager(loop, replays=replays, **options)
        report = checked(loop)
        self.assertTrue(report.ok, report)
        return steps


class Trees(Case):
    def test_no_constructor_runs_a_second_time(self):
        def step(pixels, halved, doubled):
            return Halved(
                pixels.x * pixels.positive * pixels.scale + pixels.mean + halved.x
            ), doubled

        def loop(wrap):
            wrapped, results = wrap(step), []
            for top in [2.0, 4.0] * 7:
                halved, doubled = wrapped(
                    Pixels(noise(3), top), Halved(noise(3)), Doubled(noise(3))
                )
                results += [halved.x, doubled.x]
            return results

        self.assert_right(loop, exact=True)

    def test_a_subclass_of_a_container_keeps_its_attributes(self):
        class Items(dict):
            def __init__(self, x, by):
                super().__init__(x=x / 2)
                self.x, self.by, self.bias = self["x"], by, -x

        class Row(list):
            by = 1

        class Wrapped(collections.UserDict):
            by = 1

        class Both(dict):
            def __init__(self, **items):
                super().__init__(items)
                self.__dict__ = self

        def step(items, row, wrapped, both, default):
            both.out = items.x * items.by + items.bias + row[0] * row.by + both.x
            items.bias = items["x"] + wrapped["x"] * wrapped.by + default["absent"]

        def loop(wrap):
            graph, results = wrap(step), []
            for by in [2, 3] * 7:
                row, wrapped, both = Row([noise(2)]), Wrapped(x=noise(2)), Both(x=noise(2))
                row.by = wrapped.by = by
                graph(
                    items := Items(noise(2), by),
                    row,
                    wrapped,
                    both,
                    collections.defaultdict(lambda: 5),
                )
                results += [both["out"], items.bias]
            return results

        self.assert_right(loop, exact=True)

    def test_what_a_registered_class_holds_besides_tensors_is_in_the_key(self):
        def loop(wrap):
            step = wrap(lambda w: Weighted(w.x * w.options["by"][0], w.options))
            results = [step(Weighted(noise(2), {"by": [i % 2]})) for i in range(12)]
            return [(each.x, each.options) for each in results]

        (step,) = self.assert_right(loop, exact=True)
        self.assertEqual(totals(step)["captures"], 2)

    def test_a_tensordict_keeps_its_batch_size_and_gets_what_the_step_stores(self):
        tensordict = imported("tensordict")
        modules = imported("tensordict.nn")

        def loop(wrap):
            critic = nn.Linear(3, 1).to(DEVICE)
            module = modules.TensorDictModule(critic, [("now", "seen")], ["value"])

            @torch.no_grad()
            def step(batch):
                return module(batch)[:2].clone().set("share", batch["gain"][:2] / batch.numel())

            wrapped, results = wrap(step, model=critic), []
            for sizes in [[4], [4, 2]] * 6:
                contents = {"now": {"seen": noise(4, 2, 3)}, "gain": noise(4, 2)}
                batch = tensordict.TensorDict(contents, batch_size=sizes)
                result = wrapped(batch)
                results += [result.to_dict(), list(result.batch_size), batch["value"]]
            return results

        (step,) = self.assert_right(loop)
        self.assertIn("batch.now.seen=float32[4,2,3]", str(step.report()).replace(", ", ","))

    def test_a_tensorclass(self):
        @imported("tensordict").tensorclass
        class Sample:
            x: torch.Tensor
            side: str

        def loop(wrap):
            step = wrap(lambda sample: -sample.x[0] if sample.side == "left" else sample[1].x * 2)
            return [step(Sample(noise(2), side, batch_size=[2])) for side in ["left", "right"] * 6]

        self.assert_right(loop, exact=True)

    def test_timed_takes_a_tensordict(self):
        batch = imported("tensordict").TensorDict({"x": noise(4)}, batch_size=[4])
        step = stepgraph.timed(lambda batch: batch["x"])
        step(batch)
        self.assertIn("batch.x=float32[4]", str(step.report()))

    def test_what_the_step_stores_in_a_container_reaches_the_callers(self):
        def step(batch, state, history):
            batch["twice"] = batch.pop("x") * 2
            state.hidden = state.hidden.tanh() + batch["twice"]
            history[:] = [history[1], state.hidden]

        def loop(wrap):
            wrapped, results = wrap(step), []
            state, history = types.SimpleNamespace(hidden=noise(2)), [noise(2), noise(2)]
            for _ in range(9):
                batch, kept = {"x": noise(2), "more": (more := [1])}, history[1]
                wrapped(batch, state, history)
                self.assertTrue(history[0] is kept and batch["more"] is more)
                results += [batch["twice"], state.hidden, *history]
            return results

        self.assert_right(loop, exact=True)

    def test_a_batch_that_the_step_takes_a_key_from_can_be_passed_again(self):
        step, batch = graphed(lambda batch: -batch.pop("x")), {"x": noise(2)}
        torch.testing.assert_close([step(batch) for _ in range(6)], [-batch["x"]] * 6)

    def test_a_stored_object_that_no_replay_can_make_earns_a_warning(self):
        report = check(lambda batch: batch.update(y=-batch["x"], z=object()), [({"x": noise(2)},)])
        self.assertIn("stores a object in an argument", str(report))

    def test_so_does_a_change_to_a_container_that_is_passed_twice(self):
        report = check(lambda a, b: a.update(y=-b["x"]), [(batch := {"x": noise(2)}, batch)])
        self.assertIn("passed twice", str(report))

    def test_a_mapping_that_cannot_be_made_again_is_named(self):
        class Pair(collections.UserDict):
            def __init__(self, x, y):
                super().__init__(x=x, y=y)

        with self.assertRaisesRegex(stepgraph.Error, "argument pair cannot be made again"):
            graphed(lambda pair: -pair["x"])(Pair(noise(1), noise(1)))

    def test_a_tensors_class_and_attributes_are_in_the_key(self):
        class Mask(torch.Tensor):
            pass

        def made(kind, by):
            x = noise(2).as_subclass(kind)
            x.by = by
            return x

        def loop(wrap):
            step = wrap(lambda x: (x * x.by + isinstance(x, Mask)).as_subclass(torch.Tensor))
            return [
                step(made(*how)) for how in [(Mask, 2), (torch.Tensor, 2), (torch.Tensor, 3)] * 5
            ]

        self.assert_right(loop, exact=True)


class Arrays(Case):
    def test_each_conversion_gives_the_calls_own_values(self):
        def step(a, rest):
            assert isinstance(a, numpy.ndarray)
            x = torch.as_tensor(a, dtype=torch.float32, device=DEVICE) / len(a) / a.shape[1]
            y = torch.tensor(rest["flipped"], device=DEVICE).add_(1)
            return x, y, torch.from_numpy(rest["fixed"]).to(DEVICE) * 2, x.new_tensor(a)

        def loop(wrap):
            wrapped, results = wrap(step, model=mlp()), []
            for _ in range(8):
                a, b, fixed = (torch.randn(2, 3).double().numpy() for _ in range(3))
                fixed = fixed.copy()
                fixed.flags.writeable = False
                with warnings.catch_warnings(record=True):  # Eagerly, of the last.
                    results += [wrapped(a, {"flipped": b[::-1].copy()[:, ::2], "fixed": fixed}), b]
            return results

        self.assert_right(loop, exact=True)

    def test_work_on_the_host_is_refused_with_its_line(self):
        uses = [lambda a: a / 2, lambda a: a.max(), numpy.asarray, numpy.sum, lambda a: a[0], list]
        for use in uses:

            def step(a, use=use):
                use(a)  # Blamed.
                return -torch.as_tensor(a, device=DEVICE)

            line = "" if use in uses[:2] + uses[4:5] else marked_line()
            with self.assertRaisesRegex(stepgraph.Error, line + ".*NumPy argument.*as_tensor"):
                check(step, [(numpy.ones(2),)], model=mlp())
            lenient = graphed(step, model=mlp(), fall_back=True)
            self.assertEqual(
                [lenient(numpy.full(1, i)).item() for i in range(5)], [0, -1, -2, -3, -4]
            )

    def test_an_array_of_objects_is_refused(self):
        with self.assertRaisesRegex(stepgraph.Error, "argument a is a ndarray"):
            graphed(lambda a: None, model=mlp())(numpy.array(["text"]))


class Gradients(Case):
    def test_an_argument_that_the_step_makes_differentiable(self):
        def loop(wrap, fresh):
            model = mlp()

            def step(x):
                (slope,) = torch.autograd.grad(
                    model(x.requires_grad_()).sum(), x, create_graph=True
                )
                slope.square().sum().backward()

            wrapped, x, results = wrap(step, model=model), noise(2, 6), []
            for _ in range(10):
                wrapped(x := noise(2, 6) if fresh else x)
                results += [x.grad.clone(), x.requires_grad]
            return results

        for fresh in (True, False):
            self.assert_right(lambda wrap, fresh=fresh: loop(wrap, fresh))

    def test_the_step_sees_and_may_clear_an_arguments_earlier_gradient(self):
        def loop(wrap, clear):
            def attack(delta, x):
                clear(delta)
                (delta + x).sin().sum().backward()
                delta.data.add_(delta.grad, alpha=0.1)

            step, delta, results = wrap(attack), noise(3).requires_grad_(), []
            for _ in range(9):
                step(delta, noise(3))
                results += [delta.detach().clone(), delta.grad.clone()]
            return results

        clears = [
            id,
            lambda x: setattr(x, "grad", None),
            lambda x: x.grad is None or x.grad.zero_(),
        ]
        for clear in clears:
            self.assert_right(lambda wrap, clear=clear: loop(wrap, clear), exact=True)

    def test_an_argument_whose_data_the_step_replaces(self):
        def attack(delta, x):
            (delta + x.squeeze_(0)).sin().sum().backward()
            delta.data = (delta + 0.1 * delta.grad.sign()).clamp(-1, 1)
            delta.grad.zero_()

        def loop(wrap):
            step, delta, results = wrap(attack), noise(3).requires_grad_(), []
            for _ in range(9):
                step(delta, x := noise(1, 3))
                results += [delta.detach().clone(), x]
            return results

        self.assert_right(loop, exact=True)

    def test_weights_that_are_passed_as_arguments_are_trained(self):
        def loop(wrap):
            weights = {"w": noise(3).requires_grad_(), "b": nn.Parameter(noise(1))}
            optimizer = torch.optim.SGD(weights.values(), lr=0.1)

            def train(weights, x):
                optimizer.zero_grad()
                (x @ weights["w"] + weights["b"]).square().mean().backward()
                optimizer.step()
                return weights["w"].detach().norm()

            step = wrap(train, optimizer=optimizer)
            return [step(weights, noise(4, 3)) for _ in range(9)], weights

        self.assert_right(loop)

    def test_a_gradient_that_would_come_after_its_update_is_refused(self):
        def loop(wrap):
            model = mlp()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

            def finish(hidden):
                optimizer.zero_grad()
                model[1:](hidden).sum().backward()
                optimizer.step()

            step = wrap(finish, model=model, optimizer=optimizer)
            for _ in range(6):
                step(model[0](noise(2, 6)))

        for run in (lambda: loop(graphed), lambda: checked(loop)):
            self.assertRaisesRegex(stepgraph.Error, "Compute it inside the step", run)


class SharedMemory(Case):
    def test_random_views_of_one_tensor_that_the_step_writes(self):
        def step(a, b, c):
            a.mul_(2)
            total = a.sum() + b.sum() * 3 + c.sum() * 5
            b.add_(1)
            return total + c.sum()

        def loop(wrap, seed):
            choose = random.Random(seed)

            def view():
                row, column = choose.randrange(3), choose.randrange(3)
                index = slice(row, None, choose.randint(1, 2)), slice(column, column + 3)
                return choose.choice([lambda x: x[index], lambda x: x[index].t(), lambda x: x])

            wrapped, results = wrap(step), []
            layouts = [[view(), view(), view()] for _ in range(2)]
            for layout in layouts * 6:
                whole = noise(5, 6)
                results += [wrapped(*(part(whole) for part in layout)), whole]
            return results

        for seed in range(4):
            with self.subTest(seed):
                self.assert_right(lambda wrap, seed=seed: loop(wrap, seed))

    def test_arguments_may_begin_to_overlap_after_the_capture(self):
        def loop(wrap):
            step = wrap(lambda a, b: a.add_(1).sum() + b.view(torch.float32).sum())
            results = []
            for i in range(14):
                a = noise(8)
                results += [
                    step(a, (a if i > 6 else noise(8))[2:].view(torch.uint8)),
                    a._version > 0,
                ]
            return results

        self.assert_right(loop, replays=8)

    def test_one_tensor_passed_twice_is_one_in_the_step(self):
        def loop(wrap):
            step = wrap(lambda x, y: x * (x is y) + y)
            return [step(x := noise(2), x if i > 5 else noise(2)) for i in range(12)]

        self.assert_right(loop, exact=True, replays=6)

    def test_views_that_are_only_read_share_one_graph_wherever_they_lie(self):
        series, step = noise(40), graphed(lambda past, future: past - future)
        for shift in range(20):
            past, future = series[:20], series[shift : shift + 20]
            torch.testing.assert_close(step(past, future), past - future)
        self.assertEqual((totals(step)["captures"], totals(step)["replays"]), (1, 16))

    def test_calls_that_ran_on_a_copy_of_outside_memory_are_owned_up_to(self):
        memory = noise(8)
        step = graphed(lambda x: x + memory.add_(1)[::2])
        with self.assertWarnsRegex(stepgraph.Warning, "the step got a copy of it"):
            results = [step(memory[::2]) for _ in range(7)]
        torch.testing.assert_close(results[-1], 2 * memory[::2])

    def test_an_argument_that_the_step_also_reaches_from_outside(self):
        def loop(wrap, writes_argument, since):
            memory = noise(4)

            def step(x):
                (x if writes_argument else memory).mul_(0.5).add_(1)
                return memory + x

            wrapped = wrap(step)
            return [wrapped(memory if i >= since else noise(4)) for i in range(14)]

        for case in [(True, 0), (False, 0), (True, 6), (False, 6)]:
            with self.subTest(case):
                self.assert_right(lambda wrap, case=case: loop(wrap, *case), exact=True)


class Versions(Case):
    def test_counters_advance_in_the_calls_and_tensors_where_they_do_eagerly(self):
        def loop(wrap):
            model, average, unseen = mlp(nn.BatchNorm1d(8)), noise(8), noise(8)
            model[0].bias.requires_grad_(False)
            optimizer = torch.optim.AdamW(model.parameters())

            def train(x):
                optimizer.zero_grad()
                model(x).sum().backward()
                optimizer.step()
                average.detach()[:4].add_(1)
                unseen.data.add_(unseen)

            step, results = wrap(train, model=model, optimizer=optimizer), []
            tensors = [*model.parameters(), model[1].num_batches_tracked, average, unseen]
            for _ in range(9):
                before = [x._version for x in tensors]
                step(noise(4, 6))
                results.append([x._version > old for x, old in zip(tensors, before, strict=True)])
            return results

        self.assert_equals_eager(loop, replays=4)

    def test_a_replay_advances_each_by_one(self):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters())

        def train(x):
            (loss := model(x).sum()).backward(retain_graph=True)  # It keeps views of the weights.
            optimizer.step()
            return loss

        step = graphed(train, model=model, optimizer=optimizer)
        for _ in range(7):
            before = model[2].weight._version
            step(noise(4, 6))
        self.assertEqual((model[2].weight._version - before, totals(step)["replays"]), (1, 3))


class ForwardAlone(Case):
    def setUp(self):
        super().setUp()
        self.model = mlp()
        self.predict = graphed(lambda x: self.model(x), model=self.model)

    def test_backward_on_its_result_is_explained_in_every_call(self):
        target = torch.zeros(2, dtype=torch.long, device=DEVICE)
        for _ in range(6):
            loss = nn.functional.cross_entropy(self.predict(noise(2, 6)), target) / 4
            for backward in (loss.backward, lambda x=loss: torch.autograd.grad(x, x)):
                self.assertRaisesRegex(stepgraph.Error, "backward inside the graphed", backward)
        self.assertEqual(totals(self.predict)["replays"], 3)
        report = check(self.predict, [(noise(2, 6),)])
        self.assertTrue(report.ok and "detached" in report.warnings[0], report)

    def test_its_result_serves_as_any_detached_tensor(self):
        student, negate = mlp(), graphed(torch.neg)
        for _ in range(6):
            x, file = noise(2, 6), io.BytesIO()
            result, expected = self.predict(x), self.model(x).detach()
            (student(x) - result).square().sum().backward()
            torch.save(result, file)
            loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
            same = [torch.from_numpy(result.cpu().numpy()).to(x), loaded, -negate(result)]
            torch.testing.assert_close([*same, nn.Parameter(result)], [expected] * 4)
            self.assertTrue(repr(result).startswith("tensor(") and not result.requires_grad)

    def test_other_results_are_plain_tensors(self):
        def train(x):
            (loss := self.model(x).sum()).backward()
            return loss

        for step in (graphed(train, model=self.model), torch.no_grad()(self.predict)):
            self.assertEqual({type(step(noise(2, 6))) for _ in range(6)}, {torch.Tensor})
