"""What a loop changes between calls must reach the graphs."""

import copy
import gc
import io
import pickle
import types
import weakref

import torch
from stepgraph.torch import graphed
from support import DEVICE, OnGpu, batches, mlp, out_of_sight, totals, training_step
from torch import nn


class Changes(OnGpu):
    def assert_noticed(self, change, captures=2, optimizer=torch.optim.SGD, exact=True):
        """`change(model, optimizer)` comes in the middle of a run."""

        def loop(wrap):
            model = mlp(nn.BatchNorm1d(8), nn.Dropout(0.3))
            own = optimizer(model.parameters(), lr=0.05)
            train = wrap(training_step(model, own), model=model, optimizer=own)
            losses, kept = [], None
            for i, (x, y) in enumerate(batches([8] * 16)):
                if i == 8:
                    kept = change(model, own)
                losses.append(train(x, y))
            del kept
            return losses, [*model[3:].parameters()]

        (train,) = self.assert_equals_eager(loop, exact=exact, replays=8)
        self.assertEqual(totals(train)["captures"], captures)

    def test_loading_in_place_needs_no_capture(self):
        def load(model, optimizer):
            model.load_state_dict({name: 2 * value for name, value in model.state_dict().items()})

        self.assert_noticed(load, captures=1)

    def test_saving_needs_no_capture(self):
        def save(model, optimizer):
            torch.save(model.state_dict(), io.BytesIO())
            gc.collect()  # Saving leaves garbage that holds each storage.

        self.assert_noticed(save, captures=1)

    def test_a_reloaded_optimizer(self):
        def reload(model, optimizer):
            old = copy.copy(optimizer.state)
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
            return old

        self.assert_noticed(reload, optimizer=lambda p, lr: torch.optim.SGD(p, lr, momentum=0.9))

    def test_optimizer_state_that_is_cleared_or_moved(self):
        def move(model, optimizer):
            for state in optimizer.state.values():
                state["momentum_buffer"].data = state["momentum_buffer"] / 2

        for change in (move, lambda model, optimizer: optimizer.state.clear()):
            self.assert_noticed(
                change, optimizer=lambda p, lr: torch.optim.SGD(p, lr, momentum=0.9)
            )

    def test_new_storage_while_the_old_is_kept(self):
        def swap(model, optimizer):
            old = model[0].weight.data
            model[0].weight.data = old * 2
            return old

        self.assert_noticed(swap)

    def test_a_replaced_layer(self):
        def replace(model, optimizer):
            model[4] = nn.Linear(8, 3).to(DEVICE)
            optimizer.add_param_group({"params": list(model[4].parameters())})

        self.assert_noticed(replace)

    def test_a_layers_setting(self):
        self.assert_noticed(lambda model, optimizer: setattr(model[2], "p", 0.6))

    def test_a_new_hook(self):
        self.assert_noticed(lambda model, _: model[0].register_forward_hook(lambda m, x, y: 2 * y))

    def test_one_layer_in_eval_mode(self):
        self.assert_noticed(lambda model, optimizer: model[1].eval())

    def test_freezing(self):
        self.assert_noticed(lambda model, optimizer: model[4].requires_grad_(False))

    def test_momentum_that_is_switched_on(self):
        self.assert_noticed(lambda model, optimizer: optimizer.param_groups[0].update(momentum=0.9))

    def test_an_equal_value_is_no_change(self):
        self.assert_noticed(lambda _, own: own.param_groups[0].update(lr=float("0.05")), captures=1)

    def test_evaluation_between_steps_changes_nothing(self):
        def loop(wrap):
            model = mlp(nn.BatchNorm1d(8), nn.Dropout(0.3))
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            train = wrap(training_step(model, optimizer), model=model, optimizer=optimizer)
            predict = wrap(torch.no_grad()(lambda x: model(x)), model=model)
            results = []
            for x, y in batches([8] * 8):
                model.train()
                results += [train(x, y), predict(x)]
                model.eval()
                results += [predict(x), predict(x)]
            return results, model.state_dict()

        self.assert_equals_eager(loop, exact=True, replays=4)

    def test_modes_that_the_step_sets_are_set_by_replays_too(self):
        model = mlp()

        def step(x):
            model.eval().requires_grad_(False)
            return model(x)

        step = graphed(step, model=model)
        for x, _ in batches([2] * 6):
            model.train().requires_grad_(True)
            step(x)
            self.assertEqual((model[0].training, model[0].bias.requires_grad), (False, False))
        self.assertEqual(totals(step)["replays"], 3)

    def test_variables_that_the_step_names(self):
        def loop(wrap):
            weight, config, table = 1.0, types.SimpleNamespace(offset=0), {"sign": 1}
            total = torch.zeros(1, device=DEVICE)
            step = wrap(lambda x: total.add_((x * weight + config.offset) * table["sign"]))
            results = []
            for i in range(30):
                weight = 1.0 if i < 6 else 0.5
                config.offset = i >= 12
                table["sign"] = -1 if i >= 18 else 1
                if i == 24:
                    results.append(total)
                    total = torch.zeros(1, device=DEVICE)
                results.append(step(torch.ones(1, device=DEVICE)).clone())
            return results

        self.assert_equals_eager(loop, exact=True, replays=15)

    def test_what_the_step_reaches_through_names(self):
        class Defaults:
            scale = 1

        def loop(wrap):
            trainer = Defaults()
            trainer.config = types.SimpleNamespace(offset=0)
            weights, criterion = [1.0], nn.CrossEntropyLoss()
            step = wrap(
                lambda x, y: criterion(x * weights[0], y) * trainer.scale + trainer.config.offset
            )
            changes = [
                lambda: setattr(trainer, "scale", 2),
                lambda: setattr(trainer.config, "offset", 1),
                lambda: setattr(criterion, "label_smoothing", 0.5),
                lambda: weights.__setitem__(0, 3.0),
            ]
            results = []
            for change in [int, *changes]:
                change()
                results += [step(x, y) for x, y in batches([4] * 5)]
            return results

        self.assert_equals_eager(loop, replays=10)

    def test_a_copy_of_a_model_that_holds_its_step_has_its_own(self):
        model = nn.Linear(6, 3).to(DEVICE).requires_grad_(False)
        model.step = graphed(model.forward, model=model)
        x, _ = batches([2])[0]
        model.step(x)
        twin = copy.deepcopy(model)
        twin.weight.zero_()
        torch.testing.assert_close([twin.step(x) for _ in range(5)], [twin(x)] * 5)
        self.assertEqual((totals(twin.step)["replays"], totals(model.step)["steps"]), (2, 1))

    def test_a_pickled_step_starts_afresh_with_its_options(self):
        model = nn.Linear(6, 3).to(DEVICE).requires_grad_(False)
        step = graphed(model.forward, model=model, key="Phase one".lower)
        x, _ = batches([2])[0]
        step(x)
        twin = pickle.loads(pickle.dumps(step))
        torch.testing.assert_close([twin(x) for _ in range(5)], [model(x)] * 5)
        self.assertEqual((totals(twin)["steps"], totals(twin)["replays"]), (5, 2))
        self.assertIn("phase one", str(twin.report().to_dict()))

    def test_a_step_that_the_first_release_pickled_still_runs(self):
        # graphed(operator.neg, key=os.getcwd, in_flight=7), as 0.1 wrote it.
        step = pickle.loads(
            b"\x80\x02cstepgraph.torch._graphed\nGraphed\nq\x00)\x81q\x01}q\x02(X\x07\x00\x00\x00"
            b"_recipeq\x03c_operator\nneg\nq\x04]q\x05]q\x06\x87q\x07X\x0e\x00\x00\x00"
            b"_circumstancesq\x08cstepgraph.torch._signature\nCircumstances\nq\t)\x81q\n}q\x0b("
            b"X\x03\x00\x00\x00keyq\x0ccposix\ngetcwd\nq\rX\x14\x00\x00\x00_key_takes_arguments"
            b"q\x0e\x89ubX\x07\x00\x00\x00_limitsq\x0fcstepgraph.torch._replayer\nLimits\n"
            b"q\x10K\x07K@\x89\x87q\x11\x81q\x12ub."
        )
        x, _ = batches([2])[0]
        torch.testing.assert_close([step(x) for _ in range(9)], [-x] * 9)
        report = step.report().to_dict()
        self.assertEqual(report["totals"]["replays"], 6)
        self.assertIn("key=", report["shapes"][0]["key"])

    def test_a_variable_that_changes_on_every_step_is_named(self):
        weight = 0
        step = graphed(lambda x: x * weight)
        for weight in range(12):
            self.assertEqual(step(torch.ones(1, device=DEVICE)).item(), weight)
        self.assertIn("because weight changed again and again", self.printed.getvalue())

    def test_a_hidden_tensor_that_is_replaced(self):
        held = out_of_sight(torch.ones(1, device=DEVICE))
        step = graphed(lambda x: x * held.value)
        for i in range(12):
            if i == 6:
                held.value = held.value * 5
            self.assertEqual(step(torch.ones(1, device=DEVICE)).item(), 1 if i < 6 else 5)
        self.assertEqual(totals(step)["captures"], 2)

    def test_a_hidden_tensor_whose_storage_the_step_has_looked_at(self):
        held = out_of_sight(torch.ones(1, device=DEVICE))

        @graphed
        def step(x):
            storage = held.value.untyped_storage()
            return x * held.value * (storage.nbytes() // 4)

        for i in range(12):
            if i == 6:
                held.value = held.value * 5
            self.assertEqual(step(torch.ones(1, device=DEVICE)).item(), 1 if i < 6 else 5)

    def test_invalidate_covers_what_is_out_of_sight(self):
        held = out_of_sight(1)
        step = graphed(lambda x: x * held.value)
        x = torch.ones(1, device=DEVICE)
        for _ in range(5):
            step(x)
        held.value = 2
        step.invalidate()
        self.assertEqual([step(x).item() for _ in range(5)], [2] * 5)

    def test_a_model_that_holds_its_step_is_collected(self):
        class Model(nn.Linear):
            def predict(self, x):
                return self(x).detach()

        model = Model(6, 3).to(DEVICE)
        model.step = graphed(model.predict, model=model)
        for x, _ in batches([2] * 5):
            model.step(x)
        weight = weakref.ref(model.weight)
        del model
        gc.collect()
        self.assertIsNone(weight())
