"""The same tokens, stored as each library stores them, must train alike."""

import random
import struct

from cli_testing import ProgramTest, once, safetensors
from test_data import npy

GPT = ["gpt", "--set", "layers=0", "--set", "width=8", "--set", "context=4", "--set", "vocab=300"]
TOKENS = random.Random(1).choices(range(300), k=25)
ROWS = [TOKENS[i : i + 5] for i in range(0, 24, 4)]
INPUTS, TARGETS = TOKENS[:-1], TOKENS[1:]


def rows(values, length=4):
    return ("I64", [len(values) // length, length], values)


def llm_c(magic, version, element, count=25):
    return struct.pack(f"<3i1012x25{element}", magic, version, count, *TOKENS)


@once
class Tokens(ProgramTest):
    def run_on(self, name, data, *flags):
        self.write(name, data)
        return self.losses(*GPT, "--batch", 2, "--data", name.partition("/")[0], *flags)

    def test_each_target_is_the_next_token(self):
        expected = self.run_on("plain", safetensors({"x": rows(INPUTS), "y": rows(TARGETS)}))
        whole = rows([token for row in ROWS for token in row], 5)
        for name, data in [
            ("train.bin", struct.pack("<25H", *TOKENS)),
            ("gpt2.bin", llm_c(20240520, 1, "H")),
            ("llama.bin", llm_c(20240801, 7, "I")),
            ("flat.npy", npy("<i2", [25], TOKENS)),
            ("transformers", safetensors({"input_ids": whole, "labels": whole})),
            ("alone", safetensors({"input_ids": whole})),
            ("arrays/train.npy", npy("<i2", [25], TOKENS)),
            ("folder/tiny_train.bin", llm_c(20240520, 1, "H")),
        ]:
            self.assertEqual(self.run_on(name, data), expected, name)
        self.write("folder/tiny_val.bin", llm_c(20240520, 1, "H"))
        self.assertIn("validation_loss", self.train(*GPT, "--data", "folder")[1]["metrics"])

    def test_targets_that_are_shifted_twice_or_not_at_all_get_a_warning(self):
        for arrays, words in [
            ({"x": rows(INPUTS), "labels": rows(INPUTS)}, "is its own token"),
            ({"input_ids": rows(INPUTS, 12), "labels": rows(TARGETS, 12)}, "after the next"),
            ({"input_ids": rows(INPUTS), "labels": rows(INPUTS)}, "^$"),
            ({"input_ids": rows(INPUTS), "attention_mask": rows([1] * 24)}, "padding is learnt"),
        ]:
            flags = ["--data", self.write("data", safetensors(arrays)), "--set", "context=12"]
            self.assertRegex(self.run_program("train", *GPT, *flags).stderr, words)

    def test_a_target_is_needed_for_each_token_but_training_needs_no_validation_set(self):
        x, short = rows(INPUTS), rows(TARGETS[:18], 3)
        flags = ["train", *GPT, "--data", "data"]
        self.write("data", safetensors({"x": x, "y": short}))
        self.assert_refused(flags, '"y" needs a target for each token of "x"')
        self.write("data", safetensors({"x": x, "y": rows(TARGETS), "x_val": x, "y_val": short}))
        self.assertIn("left out: x_val, y_val", self.run_program(*flags).stderr)

    def test_the_last_tokens_make_a_shorter_sample(self):
        padded = {"x": rows([*INPUTS[:6], 0, 0]), "y": rows([*TARGETS[:6], -100, -100])}
        self.assertEqual(
            self.run_on("train.bin", struct.pack("<7H", *TOKENS[:7])),
            self.run_on("padded", safetensors(padded)),
        )

    def test_damage_is_explained(self):
        for data, workload, message in [
            (llm_c(20240520, 1, "H", count=26), GPT, "not 26 tokens of 16 bits and a header"),
            (struct.pack("<25q", *TOKENS), GPT, "tokens of 32 or 64 bits"),
            (bytes(5), GPT, "is truncated, or no file of tokens"),
            (struct.pack("<3H", 1, 50256, 2), GPT, "token 50256"),
            (bytes(3074), ["mlp"], "--data takes safetensors"),
        ]:
            self.assert_refused(["train", *workload, "--data", self.write("a.bin", data)], message)


class IgnoredTargets(ProgramTest):
    """The second sample has no target, and the third has one."""

    def setUp(self):
        super().setUp()
        x, y = rows(INPUTS), rows([-100 if 4 <= i < 11 else t for i, t in enumerate(TARGETS)])
        self.write("data", safetensors({"x": x, "y": y, "x_test": x, "y_test": y}))

    def test_the_mean_losses_do_not_depend_on_the_batch(self):
        flags = [*GPT, "--data", "data", "--lr", 0, "--batch"]
        whole, *others = (self.train(*flags, batch)[1]["metrics"] for batch in (6, 4, 1))
        for metrics in others:
            for name in ("train_loss", "test_loss"):
                self.assertAlmostEqual(metrics[name], whole[name], places=5)

    def test_a_batch_without_a_target_is_no_cause_for_alarm(self):
        self.assertEqual(self.run_program("train", *GPT, "--data", "data", "--batch", 1).stderr, "")
