"""Other people's loops and models, as the real packages, with one line added."""

import contextlib
import io
import logging
import tempfile
import warnings
from functools import partial
from unittest import mock

import torch
from support import DEVICE
from wrapping import imported

from parts.modules import WithModules, passes, training
from parts.recipes import eager_model_of, model_of

TINY = {"vocab_size": 20, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


class Trainers(WithModules):
    def setUp(self):
        super().setUp()
        self.stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="lightning|torch.utils.data")
        self.stack.enter_context(mock.patch.dict("os.environ"))
        self.addCleanup(logging.disable, logging.NOTSET)
        logging.disable(logging.WARNING)
        state = imported("accelerate").state
        self.addCleanup(state.AcceleratorState._reset_state, True)
        self.addCleanup(state.GradientState._reset_state)

    def assert_trains_alike(self, name, *arguments, tolerance=1e-6):
        expected, model = eager_model_of(name, *arguments), model_of(name, *arguments)
        torch.testing.assert_close(
            model.state_dict(), expected.state_dict(), rtol=tolerance, atol=tolerance
        )
        self.assertNotIn("stepgraph", self.printed.getvalue())
        return passes(model)

    def test_lightning(self):
        imported("lightning")
        self.assertEqual(self.assert_trains_alike("with_lightning.py")[2], 97)

    def test_accelerate(self):
        self.assertEqual(self.assert_trains_alike("with_accelerate.py"), (97, 3, 97))

    def test_trainer_with_sentences_of_any_length(self):
        imported("transformers")
        for kind in ("bert", "gpt2"):
            with self.subTest(kind):
                self.assertGreater(
                    self.assert_trains_alike("with_trainer.py", kind, tolerance=1e-5)[2], 80
                )

    def test_trainer_with_dropout_accumulation_and_evaluation(self):
        transformers = imported("transformers")
        models = {
            "bert": transformers.AutoModelForMaskedLM,
            "gpt2": transformers.AutoModelForCausalLM,
        }

        def loop(wrap, kind):
            model = wrap(
                models[kind].from_config(
                    transformers.AutoConfig.for_model(kind, intermediate_size=16, **TINY)
                )
            )
            mask = torch.arange(8) < torch.randint(4, 9, (64, 1))
            rows = zip(torch.randint(20, (64, 8)), mask.long(), strict=True)
            data = [{"input_ids": x, "attention_mask": m, "labels": x} for x, m in rows]
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
                steps = {"max_steps": 50, "gradient_accumulation_steps": 2, "eval_steps": 25}
                options = {"eval_strategy": "steps", "disable_tqdm": True, "save_strategy": "no"}
                arguments = transformers.TrainingArguments(folder, **steps, **options)
                transformers.Trainer(model, arguments, None, data, data[:32]).train()
            return model.state_dict()

        for kind in models:
            with self.subTest(kind):
                self.assertEqual(
                    passes(self.assert_like_eager(partial(loop, kind=kind))), (102, 6, 97)
                )


class Models(WithModules):
    def test_a_language_model_that_returns_its_cache(self):
        transformers = imported("transformers")

        def make():
            config = transformers.AutoConfig.for_model("llama", intermediate_size=16, **TINY)
            return transformers.AutoModelForCausalLM.from_config(config).to(DEVICE)

        def loss_of(model, x):
            result = model(ids := (x.abs() * 3).long(), labels=ids)
            return result.loss + result.past_key_values.layers[1].keys.detach().mean()

        self.assert_like_eager(training(make, loss_of), replays=7)

    def test_a_language_model_with_checkpointing(self):
        transformers = imported("transformers")
        if DEVICE == "cuda" and torch.__version__ < "2.10":
            self.skipTest("this PyTorch cannot save a generator in a capture")

        def make():
            config = transformers.AutoConfig.for_model(
                "llama", intermediate_size=16, use_cache=False, **TINY
            )
            model = transformers.AutoModelForCausalLM.from_config(config).to(DEVICE)
            model.gradient_checkpointing_enable({"use_reentrant": False})
            return model

        loop = training(make, lambda m, x: m(ids := (x.abs() * 3).long(), labels=ids).loss)
        self.assert_like_eager(loop, replays=7)

    def test_adapters_that_are_switched_off_for_a_reference(self):
        peft, transformers = imported("peft"), imported("transformers")

        def make():
            config = transformers.AutoConfig.for_model("llama", intermediate_size=16, **TINY)
            model = transformers.AutoModelForCausalLM.from_config(config).to(DEVICE)
            return peft.get_peft_model(model, peft.LoraConfig(r=2, init_lora_weights=False))

        def loss_of(model, x):
            ids = (x.abs() * 3).long()
            logits = model(input_ids=ids).logits
            with torch.no_grad(), model.disable_adapter():
                reference = model(input_ids=ids).logits
            return (logits - reference).square().mean()

        self.assert_like_eager(training(make, loss_of, steps=14), replays=16)

    def test_vision_models(self):
        timm, torchvision = imported("timm"), imported("torchvision")
        options = {
            "img_size": 8,
            "patch_size": 4,
            "embed_dim": 12,
            "depth": 2,
            "drop_path_rate": 0.2,
        }
        for make in (
            lambda: timm.create_model("vit_tiny_patch16_224", num_classes=3, **options).to(DEVICE),
            lambda: torchvision.models.mobilenet_v3_small(num_classes=3, width_mult=0.1).to(DEVICE),
        ):
            loop = training(
                make, lambda m, x: m(torch.randn(2, 3, 8, 8).to(DEVICE)).square().mean(), steps=6
            )
            self.assert_like_eager(loop, replays=3)
