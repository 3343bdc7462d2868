"""--init takes the same weights however PyTorch's wrappers and Hugging Face have saved them."""

import json

from cli_testing import REFERENCE, ProgramTest, case, once, read_safetensors, safetensors

MLP = case("mlp-adam", "--steps", 2)
WEIGHTS, _ = read_safetensors(REFERENCE / "mlp-adam" / "init.safetensors")
SHARD = "d/model-0000{}-of-00002.safetensors"


@once
class Weights(ProgramTest):
    def start_from(self, weights, metadata=None, flags=MLP):
        return self.losses(*flags, "--init", self.write("w", safetensors(weights, metadata)))

    def test_the_prefixes_of_wrappers(self):
        expected = self.start_from(WEIGHTS)
        for start in ("module.", "_orig_mod.", "module._orig_mod.", "model.", "net.module.body."):
            self.assertEqual(self.start_from({start + k: v for k, v in WEIGHTS.items()}), expected)
        beside = {"model." + k: v for k, v in WEIGHTS.items()} | {"loss.weight": ("F32", [], [1])}
        self.assertEqual(self.start_from(beside), expected)
        self.assertIn("left out", self.run_program("train", *MLP, "--init", "w").stderr)
        inner = {k.replace(".0.", ".0._orig_mod."): v for k, v in WEIGHTS.items()}
        self.assertEqual(self.start_from(inner), expected)

    def test_two_models_in_one_file_are_not_chosen_between(self):
        both = {start + k: v for k, v in WEIGHTS.items() for start in ("ema.", "model.")}
        self.assert_refused(
            ["train", *MLP, "--init", self.write("w", safetensors(both))], "under ema. and model."
        )

    def test_tied_weights(self):
        gpt = ["gpt", "--set", "layers=0", "--set", "width=8", "--set", "context=4", "--steps", 1]
        self.train(*gpt, "--save", "saved")
        weights, _ = read_safetensors(self.folder / "saved")
        expected = self.start_from(weights | {"tokens.weight": weights["head.weight"]}, flags=gpt)
        del weights["tokens.weight"]
        self.assertEqual(self.start_from(weights, {"tokens.weight": "head.weight"}, gpt), expected)
        self.assertIn("are trained apart", self.run_program("train", *gpt, "--init", "w").stderr)
        self.write(SHARD.format(1), safetensors(weights))
        self.write(SHARD.format(2), safetensors({}))
        index = {"metadata": {"tokens.weight": "head.weight"}, "weight_map": {"a": "unread"}}
        self.write("d/model.safetensors.index.json", json.dumps(index).encode())
        self.assertEqual(self.losses(*gpt, "--init", "d"), expected)

    def test_shards_by_their_folder_their_index_or_any_one(self):
        shard_of = {name: SHARD.format(1 + (".0." in name)) for name in WEIGHTS}
        for path in set(shard_of.values()):
            self.write(path, safetensors({k: v for k, v in WEIGHTS.items() if shard_of[k] == path}))
        index = {"weight_map": {name: path[2:] for name, path in shard_of.items()}}
        self.write("d/model.safetensors.index.json", json.dumps(index).encode())
        for path in ("d", "d/model.safetensors.index.json", SHARD.format(2)):
            self.assertEqual(self.losses(*MLP, "--init", path), self.start_from(WEIGHTS))
        flags = ["train", *MLP, "--init", SHARD.format(1)]
        self.assert_refused([*flags, "--save", SHARD.format(2)], "which is part of --init")
        (self.folder / SHARD.format(2)).unlink()
        self.assert_refused(flags, f"cannot read {SHARD.format(2)}")

    def test_what_is_not_read_has_a_remedy(self):
        legacy = self.write("old.pth", b"\x80\x02\x8a\x0a and so on")
        self.assert_refused(["train", *MLP, "--init", legacy], "safetensors.torch.save_file")
        self.assert_refused(["train", *MLP, "--init", self.folder], "has 0 .safetensors files")
        other = safetensors(WEIGHTS).replace(b'"F32"', b'"C32"', 1)
        self.assert_refused(
            ["train", *MLP, "--init", self.write("w", other)], "C32 is not supported"
        )
