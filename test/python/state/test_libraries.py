"""Libraries that keep a loop's state in Python, as the real packages."""

import contextlib
import io
import logging
import tempfile
import warnings
from pathlib import Path

import torch
from support import DEVICE, OnGpu, batches, mlp, on_stand_in, totals
from torch import nn
from wrapping import checked, imported


class Libraries(OnGpu):
    def accumulating(self, inside):
        accelerate = imported("accelerate")
        self.addCleanup(accelerate.state.AcceleratorState._reset_state, True)
        self.addCleanup(accelerate.state.GradientState._reset_state)

        def loop(wrap):
            accelerator = accelerate.Accelerator(cpu=DEVICE == "cpu", gradient_accumulation_steps=8)
            model = mlp()
            model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))

            def accumulation(here):
                return accelerator.accumulate(model) if here else contextlib.nullcontext()

            def train(x):
                with accumulation(inside):
                    accelerator.backward(model(x).square().mean())
                    optimizer.step()
                    optimizer.zero_grad()

            train = wrap(train, model=model, optimizer=optimizer)
            for x, _ in batches([4] * 64):
                with accumulation(not inside):
                    train(x)
            return model.state_dict()

        return loop

    def test_accelerate_accumulates_around_the_step(self):
        self.assert_equals_eager(self.accumulating(inside=False), replays=45)
        self.assertFalse(self.printed.getvalue())

    def test_accelerate_accumulates_within_it_eagerly_and_says_why(self):
        loop = self.accumulating(inside=True)
        self.assert_equals_eager(loop, replays=0)
        blame = r"test_libraries.py:\d+ \(in accelerate/.*accelerator.step changed again and again"
        self.assertRegex(self.printed.getvalue(), blame)
        self.assertRegex(checked(loop).warnings[0], blame)

    @on_stand_in
    def test_lightning_counts_steps_and_saves_checkpoints(self):
        lightning = imported("lightning")
        self.stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="lightning")
        self.addCleanup(logging.disable, logging.NOTSET)
        logging.disable(logging.INFO)

        def loop(wrap):
            class Task(lightning.LightningModule):
                def __init__(self):
                    super().__init__()
                    self.layers, self.automatic_optimization = mlp(), False

                def configure_optimizers(self):
                    return torch.optim.SGD(self.parameters(), 0.1)

                def on_train_start(self):
                    self.descend = wrap(self.descend, model=self, optimizer=self.optimizers())

                def descend(self, x, y):
                    self.optimizers().zero_grad()
                    self.manual_backward(nn.functional.cross_entropy(self.layers(x), y))
                    self.optimizers().step()

                def training_step(self, batch, _):
                    self.descend(*batch)

            folder, task = self.stack.enter_context(tempfile.TemporaryDirectory()), Task()
            trainer = lightning.Trainer(
                accelerator="cpu",
                max_steps=24,
                max_epochs=5,
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                callbacks=lightning.pytorch.callbacks.ModelCheckpoint(folder, save_top_k=-1),
            )
            trainer.fit(task, torch.utils.data.DataLoader(batches([4] * 8), batch_size=None))
            return trainer.global_step, len(list(Path(folder).iterdir())), task.state_dict()

        self.assert_equals_eager(loop, replays=20)

    def test_peft_switches_its_adapters(self):
        peft = imported("peft")

        def loop(wrap):
            config = peft.LoraConfig(r=2, target_modules=["0"], init_lora_weights=False)
            model = peft.get_peft_model(mlp(), config).requires_grad_(False)
            predict = wrap(torch.no_grad()(lambda x: model(x)), model=model)

            def five():
                return [predict(x) for x, _ in batches([4] * 5)]

            results = five()
            with model.disable_adapter():
                results += five()
            with peft.helpers.rescale_adapter_scale(model, 0.5):
                results += five()
            model.merge_adapter()
            return results + five()

        imported("peft.helpers")
        self.assert_equals_eager(loop, replays=8)

    def test_torchmetrics_forgets_its_last_result(self):
        torchmetrics = imported("torchmetrics")

        def loop(wrap):
            metric, readings = torchmetrics.MeanSquaredError().to(DEVICE), []
            track = wrap(lambda x: metric.update(x, 2 * x), model=metric)
            for i, (x, _) in enumerate(batches([4] * 24)):
                track(x)
                if i % 4 == 3:
                    readings += [metric.compute().clone(), metric.update_count]
                if i == 11:
                    metric.reset()
            return readings

        self.assert_equals_eager(loop, replays=16)

    def test_a_collection_of_metrics_that_share_their_state(self):
        torchmetrics = imported("torchmetrics")

        def loop(wrap):
            errors = {str(s): torchmetrics.MeanSquaredError(squared=s) for s in (True, False)}
            metrics, readings = torchmetrics.MetricCollection(errors).to(DEVICE), []
            track = wrap(lambda x: metrics.update(x, 2 * x), model=metrics)
            for i, (x, _) in enumerate(batches([4] * 16)):
                track(x)
                if i % 8 == 7:
                    readings += [value.clone() for value in metrics.compute().values()]
                    readings += [metric.update_count for metric in errors.values()]
            return readings

        self.assert_equals_eager(loop, replays=8)

    def test_loggers_bars_schedulers_and_scalers_are_harmless(self):
        tqdm, logger = imported("tqdm"), logging.getLogger("a loop")

        def loop(wrap):
            model, scaler = mlp(), torch.amp.GradScaler(DEVICE)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 200)
            bar = self.stack.enter_context(tqdm.tqdm(file=io.StringIO(), mininterval=0))

            def train(x):
                logger.debug("a batch of %d", len(x))
                bar.update()
                optimizer.zero_grad()
                scaler.scale(model(x).square().mean()).backward()
                scaler.step(optimizer)
                scaler.update()

            train = wrap(train, model=model, optimizer=optimizer)
            for x, _ in batches([4] * 200):
                train(x)
                scheduler.step()
            return model.state_dict()

        (train,) = self.assert_equals_eager(loop, replays=180, tolerance=2e-3)
        self.assertEqual((totals(train)["captures"], self.printed.getvalue()), (1, ""))
