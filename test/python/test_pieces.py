"""Loops whose step is several functions, or partly eager."""

import functools

import torch
from stepgraph.torch import graphed
from support import DEVICE, OnGpu, batches, mlp, totals
from torch import nn


class Pieces(OnGpu):
    def test_a_flat_buffer_is_followed_wherever_the_user_moves_the_gradients(self):
        def loop(wrap, before_call, in_step):
            weight = torch.ones(2, device=DEVICE, requires_grad=True)
            flats = [torch.zeros(3, device=DEVICE) for _ in range(2)]

            def place(flat):
                weight.grad = None if flat is None else flat.zero_()[:2]

            def backward():
                in_step(place, flats)
                weight.square().sum().backward()

            backward = wrap(backward, optimizer=torch.optim.SGD([weight]))
            for i in range(16):
                before_call(i, place, flats)
                backward()
                for flat in flats:
                    flat.mul_(0.5)
                weight.detach().sub_(weight.grad, alpha=0.1)
            return weight, flats

        for name, (before_call, in_step) in {
            "to another": (lambda i, place, flats: place(flats[i // 8]), lambda *_: None),
            "in the step": (lambda *_: None, lambda place, flats: place(flats[0])),
            "out of it": (
                lambda i, place, flats: i or place(flats[0]),
                lambda place, _: place(None),
            ),
        }.items():
            with self.subTest(name):
                self.assert_equals_eager(
                    functools.partial(loop, before_call=before_call, in_step=in_step), replays=8
                )

    def test_a_step_may_put_its_gradients_in_a_new_flat_tensor_and_return_that(self):
        def loop(wrap):
            weight = torch.ones(2, device=DEVICE, requires_grad=True)
            optimizer = torch.optim.SGD([weight], lr=0.1)

            def train():
                flat = torch.cat(torch.autograd.grad(weight.square().sum(), weight) * 2)
                weight.grad = flat[:2]
                optimizer.step()
                return flat

            train = wrap(train, optimizer=optimizer)
            return [train() for _ in range(12)]

        self.assert_equals_eager(loop, replays=5)

    def test_a_large_gradient_that_the_step_still_holds_is_not_overwritten(self):
        def loop(wrap, keep):
            weight = torch.ones(1 << 20, device=DEVICE, requires_grad=True)
            optimizer = torch.optim.SGD([weight], lr=0.1)
            weight.grad = torch.ones_like(weight)

            def train():
                old = keep(weight.grad)
                optimizer.zero_grad()
                weight.square().sum().backward()
                optimizer.step()
                return (weight.grad - old)[0]

            train = wrap(train, optimizer=optimizer)
            return [train() for _ in range(8)]

        for keep in (lambda g: g, lambda g: g[:], lambda g: g.data, lambda g: 0):
            self.assert_equals_eager(lambda wrap, keep=keep: loop(wrap, keep), replays=4)

    def test_gradients_that_come_as_views_of_a_new_tensor_each_time(self):
        def loop(wrap):
            halves = [torch.ones(2, device=DEVICE, requires_grad=True) for _ in range(2)]
            optimizer = torch.optim.SGD(halves, lr=0.1)
            update = wrap(optimizer.step, optimizer=optimizer)
            for _ in range(8):
                optimizer.zero_grad()
                torch.cat(halves).square().sum().backward()
                update()
            return halves

        self.assert_equals_eager(loop, replays=5)

    def test_accumulated_gradients_are_summed_and_applied_once(self):
        weight = nn.Parameter(torch.zeros((), device=DEVICE))
        optimizer = torch.optim.SGD([weight], lr=0.1)
        micro = graphed(lambda x: (weight * x).sum().backward(), optimizer=optimizer)
        update = graphed(lambda: (optimizer.step(), optimizer.zero_grad()), optimizer=optimizer)
        for window in range(1, 7):
            for gradients in ([1, 0], [1, 1], [1, 2], [4]):
                micro(torch.tensor(gradients, dtype=torch.float32, device=DEVICE))
            self.assertEqual(weight.grad.item(), 10)
            update()
            self.assertIsNone(weight.grad)
            self.assertAlmostEqual(weight.item(), -window, places=5)
        self.assertEqual((totals(micro)["captures"], totals(update)["replays"]), (3, 3))

    def test_either_half_may_be_eager(self):
        def loop(wrap, graph_backward, set_to_none):
            model = mlp()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)

            def backward(x, y):
                nn.functional.cross_entropy(model(x), y).backward()

            update = optimizer.step
            if graph_backward:
                backward = wrap(backward, model=model)
            else:
                update = wrap(optimizer.step, optimizer=optimizer)
            gradients = []
            for x, y in batches([8, 4] * 6):
                optimizer.zero_grad(set_to_none)
                backward(x, y)
                update()
                gradients.append(model[0].weight.grad.clone())
            return gradients, model.state_dict()

        for options in ((True, True), (True, False), (False, True), (False, False)):
            with self.subTest(options):
                self.assert_equals_eager(lambda wrap, o=options: loop(wrap, *o), exact=True)

    def test_a_flat_buffer_of_the_users_stays_the_gradients(self):
        layer = nn.Linear(2, 1).to(DEVICE)
        flat = torch.zeros(3, device=DEVICE)
        layer.weight.grad, layer.bias.grad = flat[:2].view(1, 2), flat[2:]
        step = graphed(lambda x: layer(x).sum().backward(), model=layer)
        for _ in range(6):
            step(torch.ones(1, 2, device=DEVICE))
        self.assertEqual((flat.tolist(), totals(step)["replays"]), ([6, 6, 6], 3))

    def test_two_models_and_two_optimizers(self):
        def loop(wrap):
            maker, critic = mlp(), nn.Linear(3, 1).to(DEVICE)
            optimizers = [torch.optim.SGD(m.parameters(), lr=0.1) for m in (maker, critic)]

            def step(x):
                for sign, optimizer in zip((1, -1), optimizers, strict=True):
                    critic.requires_grad_(sign < 0)
                    optimizer.zero_grad()
                    (sign * critic(maker(x)).mean()).backward()
                    optimizer.step()

            step = wrap(step, model=[maker, critic], optimizer=optimizers)
            for x, _ in batches([8] * 8):
                step(x)
            return maker.state_dict(), critic.state_dict()

        self.assert_equals_eager(loop, exact=True)

    def test_an_eager_loss_from_before_does_no_harm_or_is_named(self):
        model = mlp()
        x, _ = batches([8])[0]
        earlier = model(x).sum()
        earlier.backward()
        step = graphed(lambda x: model(x).sum().backward(), model=model, fall_back=True)
        once = model[2].bias.grad.clone()
        for _ in range(6):
            step(x)
        torch.testing.assert_close(model[2].bias.grad, 7 * once)
        self.assertTrue(totals(step)["replays"] or "Delete or detach" in self.printed.getvalue())
